"""Wait on conditions, never on sleeps.

    pod = eventually(lambda: api.find("pods", "web-0", namespace))     # until truthy
    eventually(lambda: provider.available("gpu"), equals=8)            # until equal
    consistently(lambda: provider.available("gpu"), equals=0)          # for controls

A condition may also assert. A failure says what was last seen.
"""

import inspect
import time

# Generous, because a test that passes never waits this long and CI machines are busy.
TIMEOUT = 60
_TRUTHY = object()


def eventually(condition, timeout=TIMEOUT, *, equals=_TRUTHY, interval=0.05):
    """Call `condition` until it holds, and return its value."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        holds, seen = _look(condition, equals)
        if holds:
            return seen
        if time.monotonic() > deadline:
            raise AssertionError(_failure(f"not so after {timeout} s", condition, equals, seen))
        time.sleep(interval)


def consistently(condition, seconds=1.0, *, equals=_TRUTHY, interval=0.05):
    """Fail if `condition` stops holding within `seconds`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while True:
        holds, seen = _look(condition, equals)
        if not holds:
            raise AssertionError(_failure(f"not so for {seconds} s", condition, equals, seen))
        if time.monotonic() > deadline:
            return seen
        time.sleep(interval)


def _look(condition, equals):
    try:
        seen = condition()
    except (AssertionError, LookupError, OSError) as error:  # all of these mean "not yet"
        return False, error
    return (bool(seen) if equals is _TRUTHY else seen == equals), seen


def _failure(problem, condition, equals, seen):
    try:
        source = inspect.getsource(condition).strip()
    except (OSError, TypeError):
        source = repr(condition)
    wanted = "" if equals is _TRUTHY else f"\nwanted: {equals!r}"
    return f"{problem}: {source}{wanted}\nlast seen: {seen!r:.2000}"
