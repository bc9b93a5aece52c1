"""The state of each node's GPUs: leased, for rent or unavailable."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from akash_ext.api.facts import Cluster, Node


class NodeGpus(NamedTuple):
    """One node's GPUs."""

    leased: int = 0
    for_rent: int = 0
    unavailable: int = 0
    foreign: int = 0
    """GPUs in use by pods outside any lease."""
    unknown: int = 0
    """Free GPUs, while the provider's offer is unknown."""
    why: str = ""
    """The key in `OBSTACLES` for why GPUs are unavailable, or the node takes no lease."""

    @property
    def total(self) -> int:
        return self.leased + self.for_rent + self.unavailable + self.foreign + self.unknown


OBSTACLES = {
    "not-ready": "the node is not Ready",
    "cordoned": "the node is cordoned",
    "not-allocatable": "Kubernetes does not have them as allocatable",
    "provider-not-running": "the provider is not running",
    "not-offered": "the provider does not offer them",
}


def combined(nodes: Sequence[NodeGpus]) -> NodeGpus | None:
    """Returns the sum over nodes, with the first obstacle among them. `None` without nodes."""
    if not nodes:
        return None
    return NodeGpus(
        leased=sum(each.leased for each in nodes),
        for_rent=sum(each.for_rent for each in nodes),
        unavailable=sum(each.unavailable for each in nodes),
        foreign=sum(each.foreign for each in nodes),
        unknown=sum(each.unknown for each in nodes),
        why=next((each.why for each in nodes if each.why), ""),
    )


class GpuAvailability:
    """The GPUs of every node, recomputed only for changed nodes. Safe to read from any thread."""

    def __init__(self) -> None:
        self.by_node: Mapping[str, NodeGpus] = {}
        self._basis: dict[str, tuple[Node, int | None, bool]] = {}
        self._seen: tuple[object, ...] = (None,) * 6

    def update(self, cluster: Cluster) -> set[str]:
        """Returns the names of the nodes that have changed."""
        pod = cluster.provider_pod
        runs = not cluster.provider_stopped and (pod is None or pod.ready)
        sources = map(cluster.sources.get, ("inventory", "provider"))
        seen = (cluster.nodes, cluster.inventory, cluster.status, runs, *sources)
        if all(now is before for now, before in zip(seen, self._seen, strict=True)):
            return set()
        self._seen, offers, unlisted = seen, *_offers(cluster)
        changed = self._basis.keys() - cluster.nodes.keys()
        availability = {name: gpus for name, gpus in self.by_node.items() if name not in changed}
        for name in changed:
            del self._basis[name]
        for name, node in cluster.nodes.items():
            offered, before = offers.get(name, unlisted), self._basis.get(name)
            if not before or before[0] is not node or before[1:] != (offered, runs):
                self._basis[name], availability[name] = (
                    (node, offered, runs),
                    _node_gpus(node, offered, runs),
                )
                changed.add(name)
        self.by_node = availability
        return changed


_ANY_NUMBER = 2**31


def _offers(cluster: Cluster) -> tuple[dict[str, int], int | None]:
    """Returns the free GPUs that Akash counts by node, and the figure for an unlisted node.

    The inventory operator's figures come first, because a GPU that a bid has reserved is still for
    rent.
    """
    if cluster.inventory and cluster.knows("inventory"):
        return {n.name: n.allocatable.gpu - n.allocated.gpu for n in cluster.inventory.nodes}, 0
    if (status := cluster.status) and cluster.knows("provider"):
        reserved = sum(each.resources.gpu for each in status.pending)
        return {n.name or "": (n.signed_available("gpu") or 0) + reserved for n in status.nodes}, 0
    sources = (cluster.sources.get(name) for name in ("inventory", "provider"))
    return {}, None if any(each and each.is_unknown() for each in sources) else _ANY_NUMBER


def _node_gpus(node: Node, offered: int | None, provider_runs: bool) -> NodeGpus:
    total = node.expected_gpus - sum(node.other_gpus.values())
    leased = min(total, sum(pod.requests.gpu for pod in node.lease_pods))
    foreign = min(total - leased, sum(pod.requests.gpu for pod in node.other_pods))
    rest = total - leased - foreign
    if not node.ready or node.unschedulable:
        return NodeGpus(leased, 0, rest, foreign, why="cordoned" if node.ready else "not-ready")
    if rest and not provider_runs:
        return NodeGpus(leased, 0, rest, foreign, why="provider-not-running")
    free = min(rest, max(0, node.free.gpu if node.free is not None else 0))
    why = "not-allocatable" if free < rest else ""
    if offered is None:
        return NodeGpus(leased, 0, rest - free, foreign, unknown=free, why=why)
    for_rent = min(free, max(0, offered))
    if not why and for_rent < free:
        why = "not-offered"
    return NodeGpus(leased, for_rent, rest - for_rent, foreign, why=why)
