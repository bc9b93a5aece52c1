"""Clocks, time formats and timers."""

import heapq
import re
from collections.abc import Callable, Hashable
from datetime import UTC, datetime, timedelta
from itertools import count
from time import monotonic
from typing import Generic, TypeVar

Clock = Callable[[], datetime]
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d)(?::\d\d)?Z")
_SMALLEST_STEP = timedelta(seconds=2)


def system_time() -> datetime:
    return datetime.now(UTC)


class SteadyClock:
    """The wall clock, except that a step does not show until `follow` is called.

    So no thread sees the time jump before the stored times have been moved with it.
    """

    def __init__(self, wall: Clock) -> None:
        self._wall = wall
        self.follow()

    def __call__(self) -> datetime:
        wall, expected = self._read()
        return wall if abs(wall - expected) < _SMALLEST_STEP else expected

    def pending_step(self) -> timedelta | None:
        """How far the wall clock has been stepped, if it has. Slow drift is followed at once."""
        wall, expected = self._read()
        if abs(wall - expected) >= _SMALLEST_STEP:
            return wall - expected
        self._origin += wall - expected
        return None

    def follow(self) -> None:
        self._origin = self._wall() - timedelta(seconds=monotonic())

    def _read(self) -> tuple[datetime, datetime]:
        return self._wall(), self._origin + timedelta(seconds=monotonic())


def real_time(time: datetime | None) -> datetime | None:
    """Returns `None` for a placeholder such as 1970, or a time so late that it could overflow."""
    return time.astimezone(UTC) if time and 1970 < time.year < 9000 else None


def micro_time(time: datetime) -> str:
    """Kubernetes refuses a MicroTime that does not have exactly six fractional digits."""
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def minute_time(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def with_minute_times(text: str) -> str:
    """Returns the text with Kubernetes' timestamps written as `minute_time` writes them."""
    return _TIMESTAMP.sub(r"\1 \2 UTC", text)


K = TypeVar("K", bound=Hashable)


class Timers(Generic[K]):
    """At most one time for each key, kept in order so that the loop never scans for them."""

    def __init__(self) -> None:
        self._times: dict[K, datetime] = {}
        self._heap: list[tuple[datetime, int, K]] = []
        self._order = count()

    def set(self, key: K, at: datetime | None) -> None:
        if at is None:
            self._times.pop(key, None)
        elif self._times.get(key) != at:
            self._times[key] = at
            heapq.heappush(self._heap, (at, next(self._order), key))
            # Replaced entries stay in the heap until they come up, which may be days away.
            if len(self._heap) > 2 * len(self._times) + 64:
                self._heap = sorted((t, next(self._order), k) for k, t in self._times.items())

    @property
    def next(self) -> datetime | None:
        while self._heap and self._times.get(self._heap[0][2]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def take_due(self, now: datetime) -> list[K]:
        due = []
        while (at := self.next) and at <= now:
            key = heapq.heappop(self._heap)[2]
            del self._times[key]
            due.append(key)
        return due


def earliest(*times: datetime | None) -> datetime | None:
    return min(filter(None, times), default=None)
