"""How often `/status` may be read, whoever wants it and however many orders come."""

import time
from collections.abc import Callable

# With the default of 30 s, 8,660 reads a day at most.
_READS_PER_PERIOD, _BURST = 3, 20


class ReadAllowance:
    def __init__(self, period: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._spacing = period / _READS_PER_PERIOD
        self._clock = clock
        self._paid_until = clock()

    @property
    def seconds_to_next(self) -> float:
        return max(0, self._paid_until - (_BURST - 1) * self._spacing - self._clock())

    def take(self) -> bool:
        """Spend one read, if there is one."""
        if self.seconds_to_next:
            return False
        self._paid_until = max(self._paid_until, self._clock()) + self._spacing
        return True
