"""What the agent stores beside its report, so that a restart loses nothing and repeats nothing."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from akash_ext.labels import PREFIX
from akash_ext.sources.decoding import Time

MEMORY = PREFIX + "agent-memory"
MEMORY_FORMAT = 1

Vendor = Literal["nvidia", "amd"]


class FilePlace(Struct, frozen=True):
    """A place in a file. Inode and device numbers do not survive a reboot; the content does."""

    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0
    checksum: int = 0
    """Of the bytes just before `offset`."""


class Cursor(Struct, kw_only=True, omit_defaults=True):
    """How far the kernel log has been read. All but `place` starts afresh with each boot."""

    place: FilePlace = field(default_factory=FilePlace)
    sequence: int | None = None
    stamp: float | None = None
    """The latest line's uptime, or else its date."""
    read_at: Time | None = None


class KnownCard(Struct, kw_only=True, omit_defaults=True):
    vendor: Vendor = "nvidia"
    uuid: str | None = None
    model: str | None = None
    serial: str | None = None
    listed: bool = False
    """sysfs has listed it. A card known only from a log line or a probe is never called absent."""
    absent_since: Time | None = None
    witnesses: tuple[str, ...] = ()
    """The pods that had it when something happened to it during this boot."""


class Memory(Struct, kw_only=True):
    format: int = MEMORY_FORMAT
    cursor: Cursor = field(default_factory=Cursor)
    cards: dict[str, KnownCard] = {}
