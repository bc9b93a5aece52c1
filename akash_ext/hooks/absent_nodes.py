"""Keeps findings about a node's counts open while the node is down, and so is not counted."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from akash_ext.api.facts import Cluster, Node
from akash_ext.clock import earliest
from akash_ext.hooks.tracker import Tracked

# For the inventory operator to list and label a node that is Ready again.
_TO_BE_LISTED = timedelta(minutes=2)


class AbsentNodes:
    def __init__(self) -> None:
        self.next_due: datetime | None = None
        self._kept: set[str] = set()

    def hidden(self, findings: Iterable[Tracked], cluster: Cluster, now: datetime) -> set[str]:
        """Returns the ids of the findings whose end cannot be observed now."""
        kept, self.next_due = set[str](), None
        if not self._kept and all(node.ready for node in cluster.nodes.values()):
            return kept
        for tracked in findings:
            id, node = tracked.finding.id, cluster.nodes.get(tracked.finding.node or "")
            if node is None or tracked.opened_at is None or tracked.finding.impact.repair:
                continue
            since = node.ready_since or now
            # Kubernetes gives whole seconds. A finding that opened later is about the outage
            # itself.
            predates_outage = tracked.opened_at < since + timedelta(seconds=1)
            if not node.ready and (id in self._kept or predates_outage):
                kept.add(id)
            elif id in self._kept and now < since + _TO_BE_LISTED and not _is_listed(node, cluster):
                kept.add(id)
                self.next_due = earliest(self.next_due, since + _TO_BE_LISTED)
        self._kept = kept
        return kept


def _is_listed(node: Node, cluster: Cluster) -> bool:
    listing = cluster.inventory or cluster.status
    return listing is None or any(each.name == node.name for each in listing.nodes)
