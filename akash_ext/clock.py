"""Time, as everything but the outermost layer receives it."""

from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], datetime]


def system_time() -> datetime:
    return datetime.now(UTC)


def micro_time(time: datetime) -> str:
    """Kubernetes refuses a MicroTime that does not have exactly six fractional digits."""
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def whole_time(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
