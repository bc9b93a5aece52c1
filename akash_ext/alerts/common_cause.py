"""Notices the same fault on many nodes in a short time, which suggests a cause that they share."""

from collections import defaultdict
from datetime import datetime, timedelta

from akash_ext.api.facts import Cluster

SPREADS_WITHIN = timedelta(minutes=10)
"""A fault is spreading for as long as another node follows within this time."""
_MANY_NODES = 3


class RecentFaults:
    """The findings that have opened lately and have no common incident yet."""

    def __init__(self) -> None:
        self._by_cause: dict[str, dict[str, tuple[str, datetime]]] = defaultdict(dict)
        """Each finding's node and time, by its id."""

    def add(
        self, cause: str, finding_id: str, node: str, at: datetime, cluster: Cluster
    ) -> list[str]:
        """Returns the ids of the findings once they are on many nodes, and then forgets them."""
        known = self._by_cause.pop(cause, {})
        recent = {id: seen for id, seen in known.items() if abs(at - seen[1]) < SPREADS_WITHIN}
        recent[finding_id] = node, at
        if _are_many({name for name, _ in recent.values()}, cluster):
            return list(recent)
        self._by_cause[cause] = recent
        return []

    def nodes_with(self, cause: str) -> list[str]:
        return [node for node, _ in self._by_cause.get(cause, {}).values()]

    def remove(self, cause: str, finding_id: str) -> None:
        self._by_cause.get(cause, {}).pop(finding_id, None)


def _are_many(names: set[str], cluster: Cluster) -> bool:
    """Three nodes are many, and so are two if they are all the GPU nodes."""
    if len(names) == _MANY_NODES - 1:
        return names == {name for name, node in cluster.nodes.items() if node.expected_gpus}
    return len(names) >= _MANY_NODES
