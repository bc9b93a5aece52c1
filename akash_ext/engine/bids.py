"""Answering the price script, and keeping the answers as facts."""

import threading
from collections import deque
from collections.abc import Iterable
from datetime import timedelta

from akash_ext.engine.engine import Engine
from akash_ext.engine.judge import LEASE_HOOK
from akash_ext.facts.orders import Bid, Order
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.screen import Screen
from akash_ext.sources.world import World
from akash_ext.state.records import Origin

# An unaccepted bid times out after 5 minutes unless the operator has raised that.
_KEEP = timedelta(minutes=30)
# Kept apart, so that a flood of refused orders cannot push out the bids that were made.
_MOST_MADE, _MOST_REFUSED = 1000, 100


class Bids:
    def __init__(self, plugins: Iterable[Plugin], world: World) -> None:
        self.screen = Screen(plugins)
        self._world = world
        self._made: deque[Bid] = deque(maxlen=_MOST_MADE)
        self._refused: deque[Bid] = deque(maxlen=_MOST_REFUSED)
        self._lock = threading.Lock()

    def answer(self, order: Order, engine: Engine) -> str | None:
        """A reason not to bid, or `None`."""
        # One at a time, so that a cap on open bids counts the one before.
        with self._lock:
            now, cluster = self._world.clock(), engine.judge.cluster_for(LEASE_HOOK)

            def arguments(plugin: str) -> dict[str, object]:
                memory = engine.memories.recall(Origin(plugin, "screen_bid", ""), now)
                return {"order": order, "cluster": cluster, "memory": memory, "now": now}

            refusal = self.screen.refusal(arguments)
            (self._refused if refusal else self._made).append(
                Bid(order=order, at=now, refusal=refusal)
            )
            recent = (bid for bid in (*self._made, *self._refused) if bid.at > now - _KEEP)
            self._world.update(bids=tuple(sorted(recent, key=lambda bid: bid.at)))
            return refusal
