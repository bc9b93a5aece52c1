"""Placing the kernel's stamps on the wall clock."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from akash_ext.sources.gpus.kernel_log import Record

# A date without a zone is in the host's local time, which a container does not know.
ZONE_DOUBT = timedelta(hours=14)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def now() -> datetime:
    return datetime.now(UTC)


def booted_at() -> datetime:
    return now() - timedelta(seconds=time.clock_gettime(time.CLOCK_BOOTTIME))


def at_uptime(seconds: float) -> datetime | None:
    """`None` if this boot has not lasted that long."""
    ago = time.monotonic() - seconds
    return now() - timedelta(seconds=ago) if ago >= 0 else None


def rough_date(record: Record) -> datetime | None:
    """The line's date, read as UTC if it names no zone and as the latest such day if no year."""
    if not record.date:
        return None
    # A month in another language, for one, has no date.
    with suppress(ValueError, TypeError):
        if record.date[0].isdigit():
            return record.time() or datetime.fromisoformat(record.date).replace(tzinfo=UTC)
        words = record.date.split()
        if len(words) > 3:
            return _date(words[-1], *words[1:-1])
        latest = now() + ZONE_DOUBT
        date = _date(str(latest.year), *words)
        return date if date <= latest else date.replace(year=date.year - 1)
    return None


def _date(year: str, month: str, day: str, clock: str) -> datetime:
    return datetime.fromisoformat(f"{year}-{_MONTHS.index(month) + 1:02}-{int(day):02}T{clock}Z")
