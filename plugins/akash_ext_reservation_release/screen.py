"""The bid screen's rules against faulty GPUs and spam. In doubt, an order gets its bid."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import timedelta

from akash_ext import (
    Cluster,
    Finding,
    Impact,
    Inventory,
    Memory,
    Order,
    OrderUnit,
    ProviderStatus,
    Remember,
)
from akash_ext_reservation_release.amounts import total, unleased

_MAX_TENANTS = 2000
_KEEP_TENANTS = timedelta(days=365)
_Supply = tuple[int, set[str]]
"""The GPUs that a node can reliably supply, and their models."""


def on_faulty_gpus(order: Order, cluster: Cluster) -> str | None:
    """Refuses an order whose GPUs only a faulty or miscounted node could supply."""
    wanted = [unit for unit in order.units if unit.resources.gpu and unit.count]
    if not wanted or cluster.status is None or not cluster.knows("provider", "inventory"):
        return None
    unreliable = _unreliable_nodes(cluster, cluster.status)
    if not unreliable or cluster.inventory is None:
        return None
    supply = dict(_supply(cluster.inventory, unreliable))
    # Before v0.6.2 the price script is given only the last of the acceptable models.
    at_stake = {model for name in unreliable.keys() & supply.keys() for model in supply[name][1]}
    fits = all(
        sum(_replicas(unit, node, at_stake) for node in supply.values()) >= unit.count
        for unit in wanted
    )
    if fits and order.total.gpu <= sum(free for free, _ in supply.values()):
        return None
    return (
        f"only a faulty or miscounted node could give these GPUs: {', '.join(sorted(unreliable))}"
    )


def withheld_gpus(cluster: Cluster) -> Iterator[Finding]:
    """Reports the nodes that are offered, and for whose GPUs `on_faulty_gpus` refuses all bids."""
    if cluster.status is None:
        return
    offering = {node.name for node in cluster.status.nodes if node.available.gpu}
    for name in sorted(cluster.withheld_nodes & offering):
        yield Finding(
            code="gpus-screened",
            title="The bid screen refuses orders for a node's GPUs",
            severity="info",
            node=name,
            message=f"The bid screen refuses orders that need the GPUs of {name}.",
            advice="Nothing. It ends with the node's fault.",
            impact=Impact(blocks_bids=True),
            sources=("provider",),
        )


def _unreliable_nodes(cluster: Cluster, status: ProviderStatus) -> dict[str, int]:
    """Returns the GPUs that each faulty or miscounted node in `/status` can still supply."""
    unreliable = {node.name: 0 for node in status.nodes if node.is_impossible("gpu")}
    for name, findings in cluster.faulty_nodes.items():
        if any(finding.impact.only_miscounted for finding in findings):
            unreliable[name] = _surely_free(name, cluster)
    unreliable |= dict.fromkeys(cluster.withheld_nodes, 0)
    # A node that is not in `/status` cannot get the order.
    return {n.name: unreliable[n.name] for n in status.nodes if n.name and n.name in unreliable}


def _supply(inventory: Inventory, unreliable: Mapping[str, int]) -> Iterator[tuple[str, _Supply]]:
    for node in inventory.nodes:
        # Use the inventory's figures, because `/status` already has this order subtracted.
        free = node.allocatable.gpu - node.allocated.gpu
        free = min(free, unreliable.get(node.name, free))
        yield node.name, (max(0, free), set(map(str.lower, node.gpu_models)))


def _surely_free(name: str, cluster: Cluster) -> int:
    """Returns a miscounted node's free GPUs by Kubernetes' count.

    Two leases with one pod name skew the inventory, which must not make the node unavailable.
    """
    node = cluster.nodes.get(name)
    if node is None or node.allocatable is None:
        return 0
    promised = sum(bid.order.total.gpu for bid in cluster.bids if bid.open)
    return node.allocatable.gpu - node.used.gpu - promised


def _replicas(unit: OrderUnit, node: _Supply, at_stake: set[str]) -> int:
    """Returns how many replicas fit on a node. Only GPUs count: the rest may be overcommitted."""
    (free, models), model = node, (unit.gpu_model or "").lower()
    return 0 if model in at_stake and model not in models else free // unit.resources.gpu


def over_cap(order: Order, open_bids: list[Order], cap: int) -> str | None:
    if not cap or [each.owner for each in open_bids].count(order.owner) < cap:
        return None
    return f"the owner has reached the cap of {cap} on unaccepted bids"


def over_share(
    order: Order,
    open_bids: list[Order],
    cluster: Cluster,
    share: float,
    find_trusted: Callable[[], Collection[str]],
) -> str | None:
    """Refuses a newcomer beyond the share. All newcomers have one share: addresses are free."""
    if share >= 1 or cluster.inventory is None or not cluster.knows("inventory", "kubernetes"):
        return None
    if order.owner in (trusted := find_trusted()):
        return None
    others = (each.total for each in open_bids if each.owner not in trusted)
    asked, held = order.total.as_dict(), total(others).as_dict()
    for name, free in unleased(cluster.inventory).as_dict().items():
        if asked[name] and asked[name] + held[name] > share * free:
            return f"bids to new owners may hold {share * 100:g}% of the unleased {name} at most"
    return None


def unaccepted(cluster: Cluster, asking: Order | None = None) -> list[Order]:
    """Returns the unaccepted bids, newest first. The log shows a bid's end before `/status`."""
    if not cluster.knows("provider"):
        return []
    bids = [bid.order for bid in reversed(cluster.bids) if bid.open]
    # Above the level `info` the log is understood, and still shows no reservation.
    if not cluster.knows("provider-log") or not any(o.held or o.bid_at for o in cluster.orders):
        return bids
    held = [order for order in cluster.orders if order.held and order.outcome == "open"]
    left = Counter(order.owner for order in held)
    # The order being screened already has its reservation, but no bid yet.
    if asking and any(o.bid_at is None for o in held if o.owner == asking.owner):
        left[asking.owner] -= 1
    still_held = []
    for order in bids:
        if left.get(order.owner):
            left[order.owner] -= 1
            still_held.append(order)
    return still_held


def returning_tenants(cluster: Cluster, memory: Memory) -> set[str]:
    """Returns the owners who have had a lease here, which a spammer does not pay for."""
    return current_tenants(cluster).union(memory.get("owners", ()))


def remember_tenants(cluster: Cluster, memory: Memory) -> Iterator[Remember]:
    if not cluster.knows("kubernetes"):
        return
    owners, present = list(memory.get("owners", ())), current_tenants(cluster)
    if not present.issubset(owners):
        # Current tenants go last, so that the first to be forgotten is the longest gone.
        owners = [*(owner for owner in owners if owner not in present), *sorted(present)]
    if owners:
        yield Remember("owners", owners[-_MAX_TENANTS:], _KEEP_TENANTS)


def current_tenants(cluster: Cluster) -> set[str]:
    return {lease.owner for lease in cluster.leases.values() if lease}
