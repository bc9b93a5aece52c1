"""Reads the sources that plugins declare, off the loop and independently for each node."""

import threading
import time
from collections.abc import Iterable
from functools import partial

import msgspec

from akash_ext.api.facts import Node
from akash_ext.errors import Unavailable
from akash_ext.hooks.plugin import Plugin, awaited
from akash_ext.hooks.timed_calls import TimedCalls
from akash_ext.sources.readers import SOURCES
from akash_ext.sources.world import World
from akash_ext.threads import spawn

MAX_READING_BYTES = 256 * 2**10
_LOOK_FOR_NODES_SECONDS = 0.5


def source_names(plugins: Iterable[Plugin]) -> list[str]:
    """Returns the names of the host's sources, and then of the plugins' polls."""
    return [*SOURCES, *(source for _, source in _declared(plugins))]


def pollers(plugins: Iterable[Plugin], world: World, seconds: float) -> list["Poller"]:
    return [Poller(plugin, source, world, seconds) for plugin, source in _declared(plugins)]


def _declared(plugins: Iterable[Plugin]) -> list[tuple[Plugin, str]]:
    return [(p, source) for p in plugins if p.implements("declare_sources") for source in p.polls]


class Poller:
    def __init__(self, plugin: Plugin, source: str, world: World, seconds: float) -> None:
        """A read that takes longer than `seconds` has failed."""
        self._plugin, self._source, self._poll = plugin, source, plugin.polls[source]
        self._world = world
        self._seconds = seconds
        world.expect_reading(source, per_node=self._poll.per_node)

    def read_once(self) -> None:
        for name, call in [(name, self._start(node)) for name, node in self._subjects().items()]:
            self._finish(name, call)

    def follow(self, stop: threading.Event) -> None:
        latest: dict[str, tuple[float, TimedCalls[bytes]]] = {}
        every = self._poll.period.total_seconds()
        while not stop.is_set():
            subjects, now = self._subjects(), time.monotonic()
            latest = {name: read for name, read in latest.items() if name in subjects}
            for name, node in subjects.items():
                # While a read hangs, no second one is started.
                if name not in latest or (now >= latest[name][0] and latest[name][1].done.is_set()):
                    latest[name] = now + every, (call := self._start(node))
                    spawn(self._source, partial(self._finish, name, call))
            waits = (due - now for due, _ in latest.values() if due > now)
            stop.wait(min((*waits, every, _LOOK_FOR_NODES_SECONDS)))

    def _subjects(self) -> dict[str, Node | None]:
        return {**self._world.current_nodes()} if self._poll.per_node else {"": None}

    def _start(self, node: Node | None) -> TimedCalls[bytes]:
        def read() -> bytes:
            return encode_reading(awaited(self._poll.read(node) if node else self._poll.read()))

        return TimedCalls(self._source, [read], self._seconds)

    def _finish(self, name: str, call: TimedCalls[bytes]) -> None:
        reply = call.reply()
        said = reply if isinstance(reply, bytes) else Unavailable(self._plugin.describe(reply))
        self._world.put_reading(self._source, name, said)


def encode_reading(value: object) -> bytes:
    if len(encoded := msgspec.json.encode(value)) > MAX_READING_BYTES:
        raise ValueError(f"the reading is over {MAX_READING_BYTES >> 10} KiB")
    return encoded
