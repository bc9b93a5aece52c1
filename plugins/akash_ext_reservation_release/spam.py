"""Limits on what bids that nobody has accepted may hold. In doubt, an order gets its bid."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator

from akash_ext import Cluster, Order
from akash_ext_reservation_release.amounts import total, unleased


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
