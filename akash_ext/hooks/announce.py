"""Handing the outbox's notices to the plugins' `announce`: off the loop, in order, with retries."""

import threading
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from akash_ext.alerts.outbox import Outbox
from akash_ext.api.findings import Notice
from akash_ext.clock import Clock
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.timed_calls import TimedCalls
from akash_ext.log import log
from akash_ext.rates import backoff

_HUNG_SECONDS = 120


class Announcer:
    def __init__(self, plugins: Sequence[Plugin], outbox: Outbox, clock: Clock) -> None:
        self.failures: dict[str, str] = {}
        """By plugin. Safe to read from any thread."""
        self._plugins = [plugin for plugin in plugins if plugin.implements("announce")]
        self._outbox = outbox
        self._clock = clock

    def run(self, stop: threading.Event) -> None:
        attempts, wait = 0, 0.0
        while not stop.is_set():
            if self._outbox.posted.wait(min(wait, 1)) or (wait := wait - 1) <= 0:
                self._outbox.posted.clear()
                self.deliver()
                attempts = attempts + 1 if self.failures else 0
                wait = backoff(attempts, first=1, longest=30) if attempts else 1

    def deliver(self) -> None:
        """Offer each waiting notice once."""
        failures: dict[str, str] = {}
        for notice in self._outbox.waiting(self._clock()):
            reached: list[str] = []
            failed = {
                p.name: why for p in self._plugins if (why := self._offer(p, notice, reached))
            }
            self._outbox.note_attempt(notice, reached, complete=not failed)
            failures = failed | failures
        for name, cause in failures.items() - self.failures.items():
            log().error("plugin failed", plugin=name, hook="announce", error=cause)
        self.failures = failures

    def _offer(self, plugin: Plugin, notice: Notice, reached: list[str]) -> str | None:
        """Gives why the plugin is not done with it. It sees only the names that it has given."""
        if plugin.name in notice.reached:
            return None
        prefix = f"{plugin.name}/"
        own = tuple(name.removeprefix(prefix) for name in notice.reached if name.startswith(prefix))

        def call(notice: Notice) -> None:
            for names in plugin.call("announce", notice=notice):
                reached.extend(f"{prefix}{name}" for name in names)

        calls = TimedCalls(
            plugin.name, [partial(call, replace(notice, reached=own))], _HUNG_SECONDS
        )
        if isinstance(error := calls.reply(), BaseException):
            # The hook is never called twice at once.
            calls.done.wait()
            return plugin.describe(error)
        reached.append(plugin.name)
        return None
