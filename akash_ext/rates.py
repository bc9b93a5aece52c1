"""The one back-off and the one token bucket. Stored limits on actions are in `actions/budgets`."""

import random
import time
from collections.abc import Callable


def backoff(failures: int, *, first: float, longest: float, jitter: bool = False) -> float:
    """Seconds to wait after so many failures in a row. `jitter` keeps many clients apart."""
    seconds = min(longest, first * 2.0 ** min(failures - 1, 30))
    return seconds * random.uniform(0.8, 1) if jitter else seconds


class TokenBucket:
    """Allows `burst` at once, and `per_second` in the long run. It is not thread-safe."""

    def __init__(
        self, per_second: float, burst: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._per_second, self._burst, self._clock = per_second, burst, clock
        self._tokens, self._filled_at = burst, clock()

    def take(self, amount: float = 1) -> bool:
        """Take tokens if there are enough, and return whether there were."""
        if self.seconds_until(amount):
            return False
        self._tokens -= amount
        return True

    def charge(self, amount: float) -> None:
        """Pay for work that is already done, going into debt if necessary."""
        self._refill()
        self._tokens -= amount

    def seconds_until(self, amount: float = 1) -> float:
        """How long it is until that many tokens are there."""
        self._refill()
        return max(0.0, amount - self._tokens) / self._per_second

    def _refill(self) -> None:
        before, self._filled_at = self._filled_at, self._clock()
        earned = max(0.0, self._filled_at - before) * self._per_second
        self._tokens = min(self._burst, self._tokens + earned)
