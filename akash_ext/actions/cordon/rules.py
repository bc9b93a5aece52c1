"""When a node must not be cordoned, whichever plugin asks."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from math import floor
from typing import Literal

from msgspec import Struct

from akash_ext.api.facts import Cluster, Hold, Node, Pod
from akash_ext.api.findings import Cordon
from akash_ext.labels import HOLD


def cordon_limit(cluster: Cluster, share: float) -> int:
    # The small addition keeps 0.29 * 100 from being rounded down to 28.
    return max(1, floor(share * len(cluster.nodes) + 1e-9))


def has_our_cordon(node: Node) -> bool:
    return node.held and node.hold is not None and node.hold.kind == "cordon"


class Caps(Struct, frozen=True):
    """The figures behind the limits on cordons, computed once for all nodes."""

    limit: int
    nodes: int
    cordoned: frozenset[str]
    """The nodes that akash-ext has cordoned for a fault."""
    schedulable: tuple[str, ...]
    schedulable_with_gpus: tuple[str, ...]
    """At most two schedulable nodes of each kind, enough to tell whether a node is the last."""
    charged: frozenset[str]
    """The tenants that were using a card for which a node is cordoned."""

    @classmethod
    def of(cls, cluster: Cluster, share: float) -> "Caps":
        ours = {name: n.hold for name, n in cluster.nodes.items() if n.hold and has_our_cordon(n)}
        holds = {name: hold for name, hold in ours.items() if not hold.until}
        taking = {name: node for name, node in cluster.nodes.items() if node.takes_pods}
        with_gpus = (name for name, n in taking.items() if n.allocatable and n.allocatable.gpu)
        return cls(
            limit=cordon_limit(cluster, share),
            nodes=len(cluster.nodes),
            cordoned=frozenset(holds),
            schedulable=tuple(islice(taking, 2)),
            schedulable_with_gpus=tuple(islice(with_gpus, 2)),
            charged=frozenset(tenant for hold in holds.values() for tenant in hold.tenants),
        )

    def forbid(self, node: Node, asks: Sequence[Cordon]) -> str | None:
        """Returns the limit that cordoning this node would break, if any."""
        if len(self.cordoned) >= self.limit:
            return f"the cap of {self.limit} cordoned among {self.nodes} nodes is reached"
        if set(self.schedulable) <= {node.name}:
            return "it is the last node that takes pods"
        has_gpus = node.expected_gpus or (node.agent and node.agent.events)
        if has_gpus and set(self.schedulable_with_gpus) <= {node.name}:
            return "it is the last GPU node"
        if all(self.charged.intersection(ask.tenants) for ask in asks):
            return "another node is cordoned for a card that the same tenant was using"
        return None


def stranded_pods(node: Node, waiting: Iterable[Pod]) -> list[Pod]:
    """Returns the waiting pods that could run on the node without our cordon or taint."""
    blocked_anyway = set(node.taints) - {HOLD} or (node.unschedulable and not has_our_cordon(node))
    if not node.ready or blocked_anyway:
        return []
    return [pod for pod in waiting if node.would_fit(pod)]


def new_hold(node: Node, kind: Literal["cordon", "taint"], reason: str, now: datetime) -> Hold:
    """Returns a record with the labels and GPUs that the node may lose while it is cordoned."""
    room = node.room_when_open
    gpus = (room + node.used).gpu if room is not None else 0
    return Hold(kind=kind, reason=reason, since=now, labels=node.akash_labels, gpus=gpus)


def hold_on(node: Node, now: datetime) -> Hold | None:
    """Returns our record on the node, or a substitute if only our taint is left."""
    orphan = Hold(kind="taint", reason="its record is gone", since=now)
    return node.hold or (orphan if HOLD in node.taints else None)
