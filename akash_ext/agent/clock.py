"""Conversions between kernel timestamps, the wall clock and the monotonic clock."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from akash_ext.clock import system_time
from akash_ext.sources.gpus.kernel_log import Record

# A date without a zone is in the host's local time, which a container does not know.
MAX_UTC_OFFSET = timedelta(hours=14)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def to_monotonic(stored: datetime) -> float:
    """Converts a stored time to the monotonic clock, so that deadlines ignore clock steps.

    A time in the future was stored before the clock was stepped back, and counts as now.
    """
    return time.monotonic() - max(0.0, (system_time() - stored).total_seconds())


def booted_at() -> datetime:
    return system_time() - timedelta(seconds=time.clock_gettime(time.CLOCK_BOOTTIME))


def at_uptime(seconds: float) -> datetime | None:
    """Returns the wall-clock time at an uptime, or `None` if that is in the future."""
    ago = time.monotonic() - seconds
    return system_time() - timedelta(seconds=ago) if ago >= 0 else None


def approximate_date(record: Record) -> datetime | None:
    """Returns the line's date, assuming UTC without a zone and the latest year without a year."""
    if not record.date:
        return None
    # Some dates cannot be parsed, such as those with a non-English month.
    with suppress(ValueError, TypeError):
        if record.date[0].isdigit():
            return record.time() or datetime.fromisoformat(record.date).replace(tzinfo=UTC)
        words = record.date.split()
        if len(words) > 3:
            return _date(words[-1], *words[1:-1])
        latest = system_time() + MAX_UTC_OFFSET
        date = _date(str(latest.year), *words)
        return date if date <= latest else date.replace(year=date.year - 1)
    return None


def _date(year: str, month: str, day: str, clock: str) -> datetime:
    return datetime.fromisoformat(f"{year}-{_MONTHS.index(month) + 1:02}-{int(day):02}T{clock}Z")
