"""When a node must not be cordoned, whichever plugin asks."""

from collections.abc import Iterable, Mapping, Sequence
from math import floor

from msgspec.structs import replace

from akash_ext.contract.cluster import Cluster
from akash_ext.contract.requests import Cordon
from akash_ext.facts.nodes import Node
from akash_ext.facts.pods import Pod
from akash_ext.labels import AKASH, HOLD

_GPU_LABEL = f"{AKASH}/capabilities.gpu"
# Until its labels are back, nothing shows how many GPUs a node has.
_ANY_NUMBER = 2**32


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
    has_gpus = expected_gpus(node) or (node.agent and node.agent.events)
    if has_gpus and not any(n.allocatable and n.allocatable.gpu for n in others):
        return "it is the last GPU node"
    charged = {tenant for n in held if n.hold for tenant in n.hold.tenants}
    if all(charged.intersection(ask.tenants) for ask in asks):
        return "another node is cordoned for a card that the same tenant was using"
    return None


def stranded_pods(node: Node, waiting: Iterable[Pod], *, gpus_usable: bool) -> list[Pod]:
    """Those of the waiting pods that could run on the node but for a cordon or taint of ours."""
    closed_anyway = set(node.taints) - {HOLD} or (node.unschedulable and not has_our_cordon(node))
    if node.allocatable is None or not node.ready or closed_anyway:
        return []
    gpus = expected_gpus(node) or (0 if akash_labels(node) else _ANY_NUMBER)
    room = replace(node.allocatable, gpu=gpus if gpus_usable else 0) - node.used
    return [pod for pod in waiting if pod.requests.fits_in(room) and _would_suit(node, pod)]


def akash_labels(node: Node) -> Mapping[str, str]:
    """Those that it has, or had before our cordon."""
    present = {key: value for key, value in node.labels.items() if key.startswith(AKASH)}
    return present or (node.hold.labels if node.hold else {})


def expected_gpus(node: Node) -> int:
    """What it would offer if open. The device plugin can go, and come back, with the labels."""
    labelled = (
        int(count)
        for label, count in akash_labels(node).items()
        if label.startswith(_GPU_LABEL) and count.isascii() and count.isdigit()
    )
    counts = (
        node.allocatable and node.allocatable.gpu,
        node.hold and node.hold.gpus,
        node.capacity and node.capacity.gpu,
        max(labelled, default=0),
        node.agent and len(node.agent.cards),
    )
    return next((count for count in counts if isinstance(count, int) and count), 0)


def _would_suit(node: Node, pod: Pod) -> bool:
    if akash_labels(node):
        return node.suits(pod)
    # Just after a boot or a lift the labels are not back yet, and may be any that a lease needs.
    return all(label in node.labels or label.startswith(AKASH) for label in pod.required_labels)
