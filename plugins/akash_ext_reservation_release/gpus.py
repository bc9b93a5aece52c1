"""No bid on GPUs that only a faulty or miscounted node could give."""

from akash_ext import Cluster, Order, OrderUnit, ProviderStatus, Resources


def refusal(order: Order, cluster: Cluster) -> str | None:
    wanted = [unit for unit in order.units if unit.resources.gpu and unit.count]
    if not wanted or cluster.status is None or not cluster.knows("provider", "inventory"):
        return None
    unsound = _unsound_nodes(cluster, cluster.status)
    if not unsound or cluster.inventory is None:
        return None
    # The operator's figures, because `/status` has this very order subtracted already.
    sound = [
        (node.allocatable - node.allocated, node.gpu_models)
        for node in cluster.inventory.nodes
        if node.name not in unsound
    ]
    fits = all(sum(_replicas(unit, *node) for node in sound) >= unit.count for unit in wanted)
    if fits and order.total.gpu <= sum(max(0, free.gpu) for free, _ in sound):
        return None
    return f"only a faulty or miscounted node could give these GPUs: {', '.join(sorted(unsound))}"


def _unsound_nodes(cluster: Cluster, status: ProviderStatus) -> set[str]:
    """Among those on offer. The provider cannot have placed the order on any other."""
    reported = {f.node for f in cluster.findings if f.details.get("gpus_unsellable")}
    return {
        node.name
        for node in status.nodes
        if node.name
        and (
            node.name in reported
            or (node.allocatable is not None and node.available.gpu > node.allocatable.gpu)
        )
    }


def _replicas(unit: OrderUnit, free: Resources, models: tuple[str, ...]) -> int:
    """How many a node has room for. CPU and memory may be overcommitted, so only GPUs count."""
    if unit.gpu_model and unit.gpu_model.lower() not in map(str.lower, models):
        return 0
    return max(0, free.gpu) // unit.resources.gpu
