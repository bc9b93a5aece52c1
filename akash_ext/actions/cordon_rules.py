"""When a node must not be cordoned, whichever plugin asks."""

from collections.abc import Iterable, Sequence
from math import floor

from msgspec.structs import replace

from akash_ext.contract.cluster import Cluster
from akash_ext.contract.requests import Cordon
from akash_ext.facts.nodes import Node
from akash_ext.facts.pods import Pod
from akash_ext.labels import AKASH, HOLD


def cordon_limit(cluster: Cluster, share: float) -> int:
    # The small addition keeps 0.2 * 35 from being rounded down to 6.
    return max(1, floor(share * len(cluster.nodes) + 1e-9))


def cordoned_by_us(cluster: Cluster) -> list[Node]:
    return [n for n in cluster.nodes.values() if n.held and n.hold and n.hold.kind == "cordon"]


def over_the_cap(node: Node, asks: Sequence[Cordon], cluster: Cluster, share: float) -> str | None:
    """Why one more cordon would be one too many."""
    held = cordoned_by_us(cluster)
    if len(held) >= (limit := cordon_limit(cluster, share)):
        return f"{len(held)} of {len(cluster.nodes)} nodes are cordoned, and the cap is {limit}"
    others = [n for n in cluster.nodes.values() if n.name != node.name and n.takes_pods]
    if not others:
        return "it is the last node that takes pods"
    if _has_gpus(node) and not any(n.allocatable and n.allocatable.gpu for n in others):
        return "it is the last GPU node"
    charged = {tenant for n in held if n.hold for tenant in n.hold.tenants}
    if all(charged.intersection(ask.tenants) for ask in asks):
        return "another node is cordoned for a card that the same tenant was using"
    return None


def stranded_pods(node: Node, asks: Sequence[Cordon], waiting: Iterable[Pod]) -> list[Pod]:
    """Those of the waiting pods that could run on the node but for a cordon or taint of ours."""
    if node.allocatable is None or not node.ready or set(node.taints) - {HOLD}:
        return []
    gpus = max(node.allocatable.gpu, node.hold.gpus if node.hold else 0)
    if any(ask.gpus_unusable for ask in asks):
        gpus = 0
    room = replace(node.allocatable, gpu=gpus) - node.used
    return [pod for pod in waiting if node.suits(pod) and pod.requests.fits_in(room)]


def _has_gpus(node: Node) -> bool:
    counted = any(amounts and amounts.gpu for amounts in (node.capacity, node.allocatable))
    labelled = any(label.startswith(f"{AKASH}/capabilities.gpu") for label in node.labels)
    return counted or labelled or bool(node.agent and (node.agent.cards or node.agent.events))
