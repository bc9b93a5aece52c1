"""Handing changes to a plugin's `notify` hook: off the loop, with retries.

A change that fails waits aside, so that one dead webhook delays no other news. One finding's
changes never arrive out of order: the next one gives its forerunner a last try, and replaces it.
"""

import queue
import threading
import time
from dataclasses import dataclass
from functools import partial

from akash_ext.api.findings import Change
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.timed_calls import TimedCalls
from akash_ext.log import log
from akash_ext.rates import backoff

MAX_WAITING = 20_000
MAX_RETRYING = 1000
# About a quarter of an hour of trying.
ATTEMPTS = 20
_HUNG_SECONDS = 120


@dataclass(frozen=True)
class _Retry:
    change: Change
    failures: int
    due: float


class Notifier:
    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        self._waiting: queue.Queue[Change] = queue.Queue(MAX_WAITING)
        self._retries: dict[str, _Retry] = {}
        self.failure: str | None = None

    def tell(self, change: Change) -> None:
        try:
            self._waiting.put_nowait(change)
        except queue.Full:
            self._give_up(change, "too many are waiting")

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            retry = min(self._retries.values(), key=lambda each: each.due, default=None)
            wait = min(1, max(0, retry.due - time.monotonic())) if retry else 1
            try:
                change = self._waiting.get(timeout=wait)
            except queue.Empty:
                if retry and retry.due <= time.monotonic():
                    del self._retries[retry.change.finding.id]
                    self._attempt(retry.change, retry.failures)
                continue
            if forerunner := self._retries.pop(change.finding.id, None):
                self._call(forerunner.change)
            self._attempt(change, 0)

    def _attempt(self, change: Change, failures: int) -> None:
        if self._call(change):
            if not self._retries:
                self.failure = None
        elif (failures := failures + 1) >= ATTEMPTS:
            self._give_up(change, f"it failed {ATTEMPTS} times")
        elif len(self._retries) >= MAX_RETRYING:
            self._give_up(change, "too many have failed")
        else:
            due = time.monotonic() + backoff(failures, first=1, longest=60)
            self._retries[change.finding.id] = _Retry(change, failures, due)

    def _call(self, change: Change) -> bool:
        call = partial(self.plugin.call, "notify", change=change)
        calls = TimedCalls(self.plugin.name, [call], _HUNG_SECONDS)
        if not isinstance(error := calls.reply(), BaseException):
            return True
        if (cause := self.plugin.describe(error)) != self.failure:
            log().error("plugin failed", plugin=self.plugin.name, hook="notify", error=cause)
        self.failure = cause
        # The hook is never called twice at once.
        calls.done.wait()
        return False

    def _give_up(self, change: Change, cause: str) -> None:
        log().error(
            "notification dropped", plugin=self.plugin.name, finding=change.finding.id, error=cause
        )
