"""Waiting longer after each failure."""

import random


def backoff(failures: int, *, first: float = 0.25, longest: float = 10) -> float:
    """Seconds to wait, jittered so that clients do not all return at once."""
    return min(longest, first * 2.0 ** min(failures - 1, 30)) * random.uniform(0.8, 1)
