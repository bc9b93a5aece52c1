"""The reasons not to bid: faulty GPUs, and spam. In doubt, an order gets its bid."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta

from akash_ext import (
    Cluster,
    Inventory,
    Memory,
    Order,
    OrderUnit,
    ProviderStatus,
    Remember,
)
from akash_ext_reservation_release.amounts import total, unleased

MOST_REMEMBERED = 2000
_KEEP = timedelta(days=365)
_Supply = tuple[int, set[str]]
"""The GPUs that a node can be trusted to give, and its models."""


def on_faulty_gpus(order: Order, cluster: Cluster) -> str | None:
    """No bid on GPUs that only a faulty or miscounted node could give."""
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
    faulty = cluster.faulty_nodes
    return {n.name for n in status.nodes if n.name and (n.name in faulty or n.is_impossible("gpu"))}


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
    findings = cluster.faulty_nodes.get(name, ())
    only_miscounted = findings and all(finding.impact.only_miscounted for finding in findings)
    node = cluster.nodes.get(name)
    if not only_miscounted or node is None or node.allocatable is None:
        return 0
    promised = sum(bid.order.total.gpu for bid in cluster.bids if bid.open)
    return node.allocatable.gpu - node.used.gpu - promised


def _replicas(unit: OrderUnit, node: _Supply, at_stake: set[str]) -> int:
    """How many a node has room for. CPU and memory may be overcommitted, so only GPUs count."""
    (free, models), model = node, (unit.gpu_model or "").lower()
    return 0 if model in at_stake and model not in models else free // unit.resources.gpu


def over_cap(order: Order, cluster: Cluster, cap: int) -> str | None:
    if not cap or sum(each.owner == order.owner for each in _unaccepted(cluster, order)) < cap:
        return None
    return f"the owner has reached the cap of {cap} on unaccepted bids"


def over_share(
    order: Order, cluster: Cluster, share: float, find_trusted: Callable[[], Collection[str]]
) -> str | None:
    """All newcomers share one allowance, since fresh addresses cost nothing."""
    if share >= 1 or cluster.inventory is None or not cluster.knows("inventory", "kubernetes"):
        return None
    if order.owner in (trusted := find_trusted()):
        return None
    others = (each.total for each in _unaccepted(cluster, order) if each.owner not in trusted)
    asked, held = order.total.as_dict(), total(others).as_dict()
    for name, free in unleased(cluster.inventory).as_dict().items():
        if asked[name] and asked[name] + held[name] > share * free:
            return f"bids to new owners may hold {share * 100:g}% of the unleased {name} at most"
    return None


def _unaccepted(cluster: Cluster, asking: Order) -> Iterator[Order]:
    """Newest first. The log tells whose bid ended, or was won, before `/status` can."""
    if not cluster.knows("provider"):
        return
    logged = cluster.knows("provider-log")
    held = [order for order in cluster.orders if order.held and order.outcome == "open"]
    left = Counter(order.owner for order in held)
    # The order that is asking has its reservation already, and no bid yet.
    left[asking.owner] -= any(o.owner == asking.owner and o.bid_at is None for o in held)
    for bid in reversed(cluster.bids):
        if bid.open and (not logged or left[bid.order.owner] > 0):
            left[bid.order.owner] -= 1
            yield bid.order


def returning_tenants(cluster: Cluster, memory: Memory) -> set[str]:
    """Whoever has had a lease here, which spam has not paid for."""
    return _with_leases(cluster).union(memory.get("owners", ()))


def remember_tenants(cluster: Cluster, memory: Memory) -> Iterator[Remember]:
    if not cluster.knows("kubernetes"):
        return
    owners, present = list(memory.get("owners", ())), _with_leases(cluster)
    if not present.issubset(owners):
        # Those with a lease go last, so the first to be forgotten left longest ago.
        owners = [*(owner for owner in owners if owner not in present), *sorted(present)]
    if owners:
        yield Remember("owners", owners[-MOST_REMEMBERED:], _KEEP)


def _with_leases(cluster: Cluster) -> set[str]:
    return {lease.owner for lease in cluster.leases.values() if lease}
