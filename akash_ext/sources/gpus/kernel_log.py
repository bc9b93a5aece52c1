"""Parses one line of a kernel log, in any format, into its origin, time and message."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import Struct, field

from akash_ext.api.agent_facts import GpuCard, GpuEvent
from akash_ext.clock import real_time
from akash_ext.sources.log_prefix import KERNEL_PREFIX

MAX_LINE_BYTES = 64 * 2**10

_RAW = re.compile(r"(\d{1,4}),(\d{1,20}),(\d{1,18}),([-+a-z])[^;]*;", re.ASCII)
_PREFIX = re.compile(KERNEL_PREFIX, re.VERBOSE | re.ASCII)
# dmesg and journalctl indent a message's later lines by their prefix, which is wider than this.
_MAX_PASTE_INDENT = 8


class Record(Struct, gc=False):
    text: str
    starts_message: bool = True
    """False for a continuation line, where a tenant's file name can inject any text."""
    from_kernel: bool = True
    prefixed: bool = True
    """Whether the line has a prefix that only kernel logs have."""
    persistent: bool = False
    """Whether the line is in the format of a log that outlives a boot: syslog or the journal."""
    sequence: int | None = None
    uptime: float | None = None
    date: str | None = None
    boot_id: str | None = None

    def time(self) -> datetime | None:
        """Returns the line's time, if it has a year and a zone."""
        if self.date and self.date[0].isdigit():
            with suppress(ValueError):
                parsed = datetime.fromisoformat(self.date)
                return real_time(parsed) if parsed.tzinfo else None
        return None


class _JournalEntry(Struct):
    message: str | list[int] | None = field(default=None, name="MESSAGE")
    transport: str = field(default="", name="_TRANSPORT")
    facility: int = field(default=0, name="SYSLOG_FACILITY")
    boot_id: str | None = field(default=None, name="_BOOT_ID")
    realtime: int | None = field(default=None, name="__REALTIME_TIMESTAMP")
    monotonic: int | None = field(default=None, name="__MONOTONIC_TIMESTAMP")


_JOURNAL = msgspec.json.Decoder(_JournalEntry, strict=False)


def parse_line(line: bytes) -> Record:
    """Parses a line, and never fails: a line without a known prefix is a bare message."""
    text = line[:MAX_LINE_BYTES].decode(errors="replace").rstrip()
    if text.startswith("{"):
        return _parse_journal(text)
    if raw := _RAW.match(text):
        # Userspace can write to /dev/kmsg, but not as facility 0.
        return Record(
            text[raw.end() :],
            starts_message=raw[4] != "+",
            from_kernel=int(raw[1]) >> 3 == 0,
            sequence=int(raw[2]),
            uptime=int(raw[3]) / 1e6,
        )
    return _parse_text(text)


def _parse_text(text: str) -> Record:
    found = _PREFIX.match(text)
    assert found  # every part is optional
    indent = len(found["indent"])
    prefixed = found.end() > indent
    facility = found["talos"] or found["facility"] or "kern"
    uptime = found["uptime"] or found["tag_uptime"]
    return Record(
        text[found.end() :],
        starts_message=indent <= (_MAX_PASTE_INDENT if prefixed else 0),
        from_kernel=facility == "kern" and int(found["priority"] or 0) >> 3 == 0,
        prefixed=prefixed,
        persistent=bool(found["tag"]),
        uptime=float(uptime) if uptime else None,
        date=found["tag_date"] or found["iso"] or found["talos_date"] or found["ctime"],
    )


def _parse_journal(text: str) -> Record:
    try:
        entry = _JOURNAL.decode(text)
        message = entry.message or ""
        written = entry.realtime and datetime.fromtimestamp(entry.realtime / 1e6, UTC)
        return Record(
            message if isinstance(message, str) else bytes(message).decode(errors="replace"),
            from_kernel=entry.transport == "kernel" and entry.facility == 0,
            prefixed=entry.transport == "kernel",
            persistent=True,
            uptime=entry.monotonic / 1e6 if entry.monotonic else None,
            date=written.isoformat() if written else None,
            boot_id=entry.boot_id,
        )
    except (msgspec.DecodeError, RecursionError, ValueError, OverflowError, OSError):
        return Record("", from_kernel=False, prefixed=False)


class Driver(Struct, frozen=True):
    version: str


class Resolved(Struct, frozen=True):
    """A retry has succeeded, so the event of the earlier failure no longer applies."""

    event: GpuEvent


Sighting = GpuEvent | GpuCard | Driver | Resolved
"""The information that one log line can carry."""
