"""How many requests a client of the tenants' listener may make."""

import time
from collections.abc import Callable

_BUCKETS_BEFORE_SWEEPING = 1024


class RateLimit:
    """So many requests a second for each key, with a burst of one second's worth."""

    def __init__(self, per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate = per_second
        self._clock = clock
        self._buckets: dict[str, tuple[float, float]] = {}

    def admits(self, key: str) -> bool:
        now = self._clock()
        if key not in self._buckets and len(self._buckets) >= _BUCKETS_BEFORE_SWEEPING:
            self._buckets = {k: kept for k, kept in self._buckets.items() if now - kept[1] < 1}
        left, then = self._buckets.get(key, (self._rate, now))
        left = min(self._rate, left + (now - then) * self._rate)
        self._buckets[key] = (left - 1 if left >= 1 else left), now
        return left >= 1
