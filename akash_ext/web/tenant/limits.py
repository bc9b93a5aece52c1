"""What a client of the tenants' listener may use up."""

import asyncio
import time
from collections.abc import Callable

from uvicorn.protocols.http.h11_impl import H11Protocol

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


class ImpatientProtocol(H11Protocol):
    """Drops a client that does not finish its request. uvicorn would keep its slot for ever."""

    seconds_per_request: float = 10
    _deadline: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(self.seconds_per_request, transport.abort)

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._deadline = self.loop.call_later(self.seconds_per_request, self.transport.abort)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)
