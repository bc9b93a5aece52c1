"""What the plugins' polls have read, by source and node."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from akash_ext.api.facts import Source
from akash_ext.errors import Waiting

Reply = bytes | Exception
"""JSON, or why there is none."""


class Readings:
    """A reply is held until `publish`, so that no hook sees a reading go while its source is ok."""

    def __init__(self) -> None:
        self._per_node: dict[str, bool] = {}
        self._replies: dict[str, dict[str, Reply]] = {}
        """By source, then by node; under `""` for a poll that is not per node."""
        self._published: dict[str, dict[str, bytes]] = {}

    def expect(self, source: str, *, per_node: bool) -> None:
        """From now on the source is unknown wherever it has not been read."""
        self._per_node[source] = per_node
        self._replies.setdefault(source, {})

    def put(self, source: str, node: str, reply: Reply) -> bool:
        """Gives whether it is news."""
        before, self._replies[source][node] = self._replies[source].get(node), reply
        return repr(before) != repr(reply)

    def forget(self) -> None:
        self._replies = {source: {} for source in self._replies}

    def publish(self, nodes: Collection[str]) -> set[tuple[str, str]]:
        """Gives each source and node whose reading has come, changed or gone."""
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
        """Each source, with the cause if it is unknown anywhere."""
        for source, replies in self._replies.items():
            # With no node to read, it has not been read.
            subjects = self._subjects(source, nodes) or ("",)
            said = ((node, replies.get(node, Waiting())) for node in subjects)
            causes = {node: cause for node, cause in said if isinstance(cause, Exception)}
            if not causes:
                yield Source(name=source, state="ok"), None
                continue
            first = min(causes, key=lambda node: (isinstance(causes[node], Waiting), node))
            others = f" (and on {len(causes) - 1} more)" if len(causes) > 1 else ""
            error = f"on {first}{others}: {causes[first]}" if first else str(causes[first])
            where = tuple(sorted(filter(None, causes)))
            yield Source(name=source, state="unknown", error=error, nodes=where), causes[first]

    def of(self, plugin: str, node: str | None = None) -> dict[str, Any]:
        """A fresh copy of a hook's `readings`. Safe to call from any thread."""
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
