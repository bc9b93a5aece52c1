"""Handing changes to a plugin's `notify` hook: off the loop, in order, with retries."""

import queue
import threading
import time

from akash_ext.backoff import backoff
from akash_ext.contract.findings import Change
from akash_ext.hooks.plugin import Plugin
from akash_ext.log import log
from akash_ext.text import describe_crash

MAX_WAITING = 20_000
# About a quarter of an hour of trying.
ATTEMPTS = 20
_HUNG_SECONDS = 120


class Notifier:
    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        self._waiting: queue.Queue[Change] = queue.Queue(MAX_WAITING)
        self._error: str | None = None
        self._call_began: float | None = None

    @property
    def failure(self) -> str | None:
        began = self._call_began
        if began is not None and time.monotonic() - began > _HUNG_SECONDS:
            return f"it did not answer within {_HUNG_SECONDS} s"
        return self._error

    def tell(self, change: Change) -> None:
        try:
            self._waiting.put_nowait(change)
        except queue.Full:
            self._give_up(change, "too many are waiting")

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._deliver(self._waiting.get(timeout=1), stop)
            except queue.Empty:
                continue

    def _deliver(self, change: Change, stop: threading.Event) -> None:
        for failures in range(1, ATTEMPTS + 1):
            self._call_began = time.monotonic()
            try:
                self.plugin.call("notify", change=change)
            except BaseException as error:
                cause = describe_crash(error)
            else:
                self._error = None
                return
            finally:
                self._call_began = None
            if cause != self._error:
                log().error("plugin failed", plugin=self.plugin.name, hook="notify", error=cause)
            self._error = cause
            if stop.wait(backoff(failures, first=1, longest=60)):
                return
        self._give_up(change, f"it failed {ATTEMPTS} times")

    def _give_up(self, change: Change, cause: str) -> None:
        log().error(
            "notification dropped", plugin=self.plugin.name, finding=change.finding.id, error=cause
        )
