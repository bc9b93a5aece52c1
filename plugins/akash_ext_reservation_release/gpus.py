"""No bid on GPUs that only a faulty or miscounted node could give."""

from collections.abc import Iterator

from akash_ext import Cluster, Finding, Inventory, Order, OrderUnit, ProviderStatus

_Supply = tuple[int, set[str]]
"""The GPUs that a node can be trusted to give, and its models."""


def refusal(order: Order, cluster: Cluster) -> str | None:
    wanted = [unit for unit in order.units if unit.resources.gpu and unit.count]
    if not wanted or cluster.status is None or not cluster.knows("provider", "inventory"):
        return None
    unsound = _unsound_nodes(cluster, cluster.status)
    if not unsound or cluster.inventory is None:
        return None
    supply = dict(_supply(cluster, cluster.inventory, unsound))
    # Before v0.6.2 the script is told only the last of the models that would do.
    at_stake = {model for name in unsound & supply.keys() for model in supply[name][1]}
    fits = all(
        sum(_replicas(unit, node, at_stake) for node in supply.values()) >= unit.count
        for unit in wanted
    )
    if fits and order.total.gpu <= sum(free for free, _ in supply.values()):
        return None
    return f"only a faulty or miscounted node could give these GPUs: {', '.join(sorted(unsound))}"


def _unsound_nodes(cluster: Cluster, status: ProviderStatus) -> set[str]:
    """Among those on offer. The provider cannot have placed the order on any other."""
    reported = {finding.node for finding in _reports(cluster)}
    return {
        node.name
        for node in status.nodes
        if node.name
        and (
            node.name in reported
            or (node.allocatable is not None and node.available.gpu > node.allocatable.gpu)
        )
    }


def _reports(cluster: Cluster) -> list[Finding]:
    return [finding for finding in cluster.findings if finding.details.get("gpus_unsellable")]


def _supply(
    cluster: Cluster, inventory: Inventory, unsound: set[str]
) -> Iterator[tuple[str, _Supply]]:
    for node in inventory.nodes:
        # The operator's figures, because `/status` has this very order subtracted already.
        free = node.allocatable.gpu - node.allocated.gpu
        if node.name in unsound:
            free = min(free, _surely_free(node.name, cluster))
        yield node.name, (max(0, free), set(map(str.lower, node.gpu_models)))


def _surely_free(name: str, cluster: Cluster) -> int:
    """Two leases with one pod name skew the operator's count. That must not end a node's sales."""
    codes = {finding.code for finding in _reports(cluster) if finding.node == name}
    node = cluster.nodes.get(name)
    if codes != {"usage-miscounted"} or node is None or node.allocatable is None:
        return 0
    promised = sum(bid.order.total.gpu for bid in cluster.bids if bid.open)
    return node.allocatable.gpu - node.used.gpu - promised


def _replicas(unit: OrderUnit, node: _Supply, at_stake: set[str]) -> int:
    """How many a node has room for. CPU and memory may be overcommitted, so only GPUs count."""
    (free, models), model = node, (unit.gpu_model or "").lower()
    return 0 if model in at_stake and model not in models else free // unit.resources.gpu
