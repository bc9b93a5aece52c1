"""When a node must not be cordoned, whichever plugin asks."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from math import floor

from akash_ext.facts import Cluster, Hold, Node, Pod
from akash_ext.findings import Cordon
from akash_ext.labels import HOLD


def cordon_limit(cluster: Cluster, share: float) -> int:
    # The small addition keeps 0.29 * 100 from being rounded down to 28.
    return max(1, floor(share * len(cluster.nodes) + 1e-9))


def has_our_cordon(node: Node) -> bool:
    return node.held and node.hold is not None and node.hold.kind == "cordon"


def cordoned_by_us(cluster: Cluster) -> list[Node]:
    return list(filter(has_our_cordon, cluster.nodes.values()))


def over_the_cap(node: Node, asks: Sequence[Cordon], cluster: Cluster, share: float) -> str | None:
    """Why one more cordon would be one too many."""
    held = cordoned_by_us(cluster)
    if len(held) >= (limit := cordon_limit(cluster, share)):
        return f"the cap of {limit} cordoned among {len(cluster.nodes)} nodes is reached"
    others = [n for n in cluster.nodes.values() if n.name != node.name and n.takes_pods]
    if not others:
        return "it is the last node that takes pods"
    has_gpus = node.expected_gpus or (node.agent and node.agent.events)
    if has_gpus and not any(n.allocatable and n.allocatable.gpu for n in others):
        return "it is the last GPU node"
    charged = {tenant for n in held if n.hold for tenant in n.hold.tenants}
    if all(charged.intersection(ask.tenants) for ask in asks):
        return "another node is cordoned for a card that the same tenant was using"
    return None


def stranded_pods(node: Node, waiting: Iterable[Pod], *, gpus_usable: bool) -> list[Pod]:
    """Those of the waiting pods that could run on the node but for a cordon or taint of ours."""
    closed_anyway = set(node.taints) - {HOLD} or (node.unschedulable and not has_our_cordon(node))
    if not node.ready or closed_anyway:
        return []
    return [pod for pod in waiting if (gpus_usable or not pod.requests.gpu) and node.would_fit(pod)]


def hold_on(node: Node, now: datetime) -> Hold | None:
    """Our record on the node, or a stand-in for it where only our taint is left."""
    orphan = Hold(kind="taint", reason="its record is gone", since=now)
    return node.hold or (orphan if HOLD in node.taints else None)
