"""Calls a plugin's code with a deadline. A thread cannot be killed, so a hung one is abandoned."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from akash_ext.threads import spawn

T = TypeVar("T")
PATIENCE_SECONDS = 0.1
"""How long the loop waits for a plugin before it goes on without it."""


class Late(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"it did not answer within {seconds:g} s")


class TimedCalls(Generic[T]):
    """Calls that are made in turn on a thread of their own, each with `seconds` to finish."""

    def __init__(
        self,
        name: str,
        calls: Sequence[Callable[[], T]],
        seconds: float,
        on_done: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_done` is called only if the caller has stopped waiting."""
        self.replies: list[T | BaseException] = []
        """Each call's result or error. A late call gives `Late`, and the rest are skipped."""
        self.done = threading.Event()
        self.took = 0.0
        self.lateness = Late(seconds)
        self._seconds = seconds
        self._awaited = True
        self._deadline = time.monotonic() + seconds
        spawn(name, lambda: self._run(calls, on_done))

    @property
    def hung(self) -> bool:
        return not self.done.is_set() and time.monotonic() > self._deadline

    def wait(self, until: float = float("inf")) -> None:
        """Return once all are done, one hangs, or the monotonic clock has reached `until`."""
        while (
            not self.done.is_set() and (left := min(until, self._deadline) - time.monotonic()) >= 0
        ):
            self.done.wait(left)
        self._awaited = False

    def reply(self) -> T | BaseException:
        """Wait for a single call."""
        self.wait()
        return self.replies[0] if self.done.is_set() else self.lateness

    def _run(self, calls: Sequence[Callable[[], T]], on_done: Callable[[], None]) -> None:
        began = time.monotonic()
        for call in calls:
            self._deadline = time.monotonic() + self._seconds
            reply: T | BaseException
            try:
                reply = call()
            except BaseException as error:
                reply = error
            if self.hung:
                # The arguments of this call and the remaining ones are out of date by now.
                self.replies.append(self.lateness)
                break
            self.replies.append(reply)
        self.took = time.monotonic() - began
        self.done.set()
        if not self._awaited:
            on_done()
