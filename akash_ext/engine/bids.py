"""Answering the price script, and keeping the answers as facts."""

import threading
from collections.abc import Iterable
from datetime import datetime, timedelta

from akash_ext.engine.engine import Engine
from akash_ext.engine.judge import LEASE_HOOK
from akash_ext.facts.orders import Bid, Order
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.screen import Screen
from akash_ext.sources.world import World
from akash_ext.state.records import Origin

_KEEP = timedelta(minutes=30)
# Counted apart, so that a flood of refused orders cannot push out the bids that are open.
_MOST_OPEN, _MOST_OTHERS = 1000, 200
# With the screen's own patience, this stays under the second that the wrapper waits.
_QUEUE_SECONDS = 0.4


class Bids:
    def __init__(self, plugins: Iterable[Plugin], world: World) -> None:
        self.screen = Screen(plugins)
        self._world = world
        self._turn = threading.Lock()

    def answer(self, order: Order, engine: Engine) -> str | None:
        """A reason not to bid, or `None`."""
        # One at a time, so that a cap on open bids counts the one before.
        if not self._turn.acquire(timeout=_QUEUE_SECONDS):
            return self._record(order, None)
        try:
            return self._record(order, self._ask(order, engine))
        finally:
            self._turn.release()

    def _ask(self, order: Order, engine: Engine) -> str | None:
        now, cluster = self._world.clock(), engine.judge.cluster_for(LEASE_HOOK)

        def arguments(plugin: str) -> dict[str, object]:
            memory = engine.memories.recall(Origin(plugin, "screen_bid", ""), now)
            return {"order": order, "cluster": cluster, "memory": memory, "now": now}

        return self.screen.refusal(arguments)

    def _record(self, order: Order, refusal: str | None) -> str | None:
        with self._world.lock:
            now = self._world.clock()
            bid = Bid(order=order, at=now, refusal=refusal, open=refusal is None)
            self._world.set_bids(_recent((*self._world.cluster.bids, bid), now))
        return refusal


def _recent(bids: tuple[Bid, ...], now: datetime) -> tuple[Bid, ...]:
    room, horizon, kept = {True: _MOST_OPEN, False: _MOST_OTHERS}, now - _KEEP, []
    for bid in reversed(bids):
        if room[bid.open] and (bid.open or bid.at > horizon):
            room[bid.open] -= 1
            kept.append(bid)
    return tuple(reversed(kept))
