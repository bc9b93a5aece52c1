"""The results of the plugins' polls, by source and node."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from akash_ext.api.facts import Source
from akash_ext.errors import Waiting

Reply = bytes | Exception
"""A poll's JSON result, or its error."""


class Readings:
    """Buffers replies until `publish`, so that no hook sees a reading vanish from an ok source."""

    def __init__(self) -> None:
        self._per_node: dict[str, bool] = {}
        self._replies: dict[str, dict[str, Reply]] = {}
        """By source, then by node; under `""` for a poll that is not per node."""
        self._published: dict[str, dict[str, bytes]] = {}

    def expect(self, source: str, *, per_node: bool) -> None:
        """Registers a source, which is unknown on every node until it has been read there."""
        self._per_node[source] = per_node
        self._replies.setdefault(source, {})

    def put(self, source: str, node: str, reply: Reply) -> bool:
        """Stores a reply, and returns whether it differs from the previous one."""
        before, self._replies[source][node] = self._replies[source].get(node), reply
        return repr(before) != repr(reply)

    def forget(self) -> None:
        self._replies = {source: {} for source in self._replies}

    def publish(self, nodes: Collection[str]) -> set[tuple[str, str]]:
        """Makes the replies visible to hooks.

        Returns each (source, node) whose reading was added, changed or removed.
        """
        before, published = self._published, {}
        for source, replies in self._replies.items():
            for gone in replies.keys() - self._subjects(source, nodes):
                del replies[gone]
            published[source] = {n: each for n, each in replies.items() if isinstance(each, bytes)}
        self._published = published
        return {
            (source, node)
            for source, known in published.items()
            for node, _ in known.items() ^ before.get(source, {}).items()
        }

    def states(self, nodes: Collection[str]) -> Iterator[tuple[Source, Exception | None]]:
        """Yields each source's state, with the error if it is unknown on any node."""
        for source, replies in self._replies.items():
            # A per-node poll in a cluster without nodes counts as unread.
            subjects = self._subjects(source, nodes) or ("",)
            results = ((node, replies.get(node, Waiting())) for node in subjects)
            causes = {node: cause for node, cause in results if isinstance(cause, Exception)}
            if not causes:
                yield Source(name=source, state="ok"), None
                continue
            first = min(causes, key=lambda node: (isinstance(causes[node], Waiting), node))
            others = f" (and on {len(causes) - 1} more)" if len(causes) > 1 else ""
            error = f"on {first}{others}: {causes[first]}" if first else str(causes[first])
            where = tuple(sorted(filter(None, causes)))
            yield Source(name=source, state="unknown", error=error, nodes=where), causes[first]

    def of(self, plugin: str, node: str | None = None) -> dict[str, Any]:
        """Returns a new copy of a hook's `readings` argument. It is thread-safe."""
        readings = {}
        for source, known in self._published.items():
            owner, _, name = source.partition("/")
            subject = node if self._per_node[source] else ""
            if owner == plugin and subject is None:
                readings[name] = {each: msgspec.json.decode(data) for each, data in known.items()}
            elif owner == plugin and subject in known:
                readings[name] = msgspec.json.decode(known[subject])
        return readings

    def _subjects(self, source: str, nodes: Collection[str]) -> Collection[str]:
        return nodes if self._per_node[source] else ("",)
