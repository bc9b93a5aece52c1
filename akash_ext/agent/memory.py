"""State stored beside the report, so that an agent restart neither loses nor repeats events."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from akash_ext.labels import PREFIX
from akash_ext.sources.decoding import Time

MEMORY = PREFIX + "agent-memory"
MEMORY_FORMAT = 1

Vendor = Literal["nvidia", "amd"]


class FilePlace(Struct, frozen=True):
    """A position in a file, verified by content: inode and device numbers change on reboot."""

    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0
    checksum: int = 0
    """CRC-32 of the bytes just before `offset`."""


class Cursor(Struct, kw_only=True, omit_defaults=True):
    """The read position in the kernel log. Every field but `place` is reset on reboot."""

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
    """Whether sysfs has listed the card. One known only from logs or probes is never absent."""
    absent_since: Time | None = None
    affected_pods: tuple[str, ...] = field(default=(), name="witnesses")
    """UIDs of the pods that were using the card at an event or fault during this boot."""


class Memory(Struct, kw_only=True):
    format: int = MEMORY_FORMAT
    cursor: Cursor = field(default_factory=Cursor)
    cards: dict[str, KnownCard] = {}
