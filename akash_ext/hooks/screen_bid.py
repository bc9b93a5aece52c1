"""Asking the plugins about the price script's order. Whatever goes wrong, the provider bids."""

import threading
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from akash_ext.api.facts import Order
from akash_ext.api.hookspecs import hooks_about
from akash_ext.hooks.memory import Memories
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.timed_calls import TimedCalls
from akash_ext.hooks.tracker import Origin, Tracker
from akash_ext.log import log
from akash_ext.sources.world import World
from akash_ext.text import clip, printable

# Together they stay under the second that the price script's wrapper waits.
_PATIENCE_SECONDS, _QUEUE_SECONDS = 0.5, 0.4
_HOOKS_SEEN = hooks_about("node", "cluster")


class BidScreen:
    def __init__(
        self, plugins: Iterable[Plugin], world: World, tracker: Tracker, memories: Memories
    ) -> None:
        self.failures: dict[str, str] = {}
        """By plugin, until its next good answer."""
        self._plugins = [plugin for plugin in plugins if plugin.implements("screen_bid")]
        self._world = world
        self._tracker = tracker
        self._memories = memories
        self._calls: dict[str, TimedCalls[str | None]] = {}
        self._turn = threading.Lock()

    def refusal(self, order: Order) -> str | None:
        """A reason not to bid, or `None`. The answer is kept as a fact. Safe on any thread."""
        if self._world.control.paused:
            return None
        # One at a time, so that a cap on open bids counts the one before.
        if not self._turn.acquire(timeout=_QUEUE_SECONDS):
            self._world.add_bid(order, None)
            return None
        try:
            self._world.add_bid(order, reason := self._ask(order))
            return reason
        finally:
            self._turn.release()

    def _ask(self, order: Order) -> str | None:
        now, findings = self._world.clock(), self._tracker.open_findings(*_HOOKS_SEEN)
        shared = {"order": order, "cluster": replace(self._world.cluster, findings=findings)}
        # One that still hangs on an earlier order is left out.
        busy = {name for name, calls in self._calls.items() if not calls.done.is_set()}
        free = [plugin for plugin in self._plugins if plugin.name not in busy]
        for plugin in free:
            memory = self._memories.recall(Origin(plugin.name, "screen_bid", ""), now)
            own = {"memory": memory, "readings": self._world.readings.of(plugin.name)}
            call = partial(plugin.ask_reason, "screen_bid", **shared, **own, now=now)
            self._calls[plugin.name] = TimedCalls(plugin.name, [call], _PATIENCE_SECONDS)
        return next(filter(None, [self._reason(plugin) for plugin in free]), None)

    def _reason(self, plugin: Plugin) -> str | None:
        reply = self._calls[plugin.name].reply()
        if not isinstance(reply, BaseException):
            self.failures.pop(plugin.name, None)
            return clip(printable(reply), 500) if reply else None
        if (cause := plugin.describe(reply)) != self.failures.get(plugin.name):
            log().error("plugin failed", plugin=plugin.name, hook="screen_bid", error=cause)
        self.failures[plugin.name] = cause
        return None
