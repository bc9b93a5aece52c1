"""Reports reservations that have outlived the provider's timeouts. Only it can drop them."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext import Cluster, Finding, Memory, Order, Remember, Result, Wake, recall
from akash_ext_reservation_release.amounts import format_resources

_CODE = "reservation-held"
_MAX_REPORTED = 20
# Closing a lease takes a transaction, and its namespace goes before its reservation does.
_CLOSING_TIME = timedelta(seconds=60)


def overdue(
    cluster: Cluster,
    memory: Memory,
    bid_timeout: timedelta,
    manifest_timeout: timedelta,
    now: datetime,
) -> Iterator[Result]:
    # With nothing pending, the log has only missed a line. A timeout of 0 is turned off.
    status = cluster.status if cluster.knows("provider") else None
    if not bid_timeout or (status and not status.pending):
        yield Remember(_CODE, None)
        return
    known = recall(memory, _CODE, list[Order])
    orders = {order.id: order for order in known if _may_be_held(order, cluster)}
    # The log that is read back after a restart may begin after the reservation.
    orders |= {o.id: o for o in cluster.orders if o.held or o.released_at}
    allowed = bid_timeout + manifest_timeout
    deadlines = [
        (since + allowed, order)
        for order in orders.values()
        if order.held and (since := order.bid_at or order.reserved_at)
    ]
    late = [order for deadline, order in deadlines if deadline <= now]
    late = _undeployed(cluster, late, known)[:_MAX_REPORTED]
    yield Remember(_CODE, late or None)
    yield from map(_finding, late)
    if coming := [deadline for deadline, _ in deadlines if deadline > now]:
        yield Wake(min(coming))


def _may_be_held(order: Order, cluster: Cluster) -> bool:
    """Returns false once the provider has restarted, or lists no reservation that could be it."""
    started = cluster.provider_pod.running_since if cluster.provider_pod else None
    ends = filter(None, (started, cluster.dismissed_at(_CODE)))
    if any(order.reserved_at and order.reserved_at < end for end in ends):
        return False
    if not order.units or not cluster.status or not cluster.knows("provider"):
        return True
    # Overcommit makes a reservation smaller than its order.
    return any(each.on_nodes.fits_in(order.total) for each in cluster.status.pending)


def _undeployed(cluster: Cluster, held: list[Order], known: list[Order]) -> list[Order]:
    """Returns the orders that are not running leases, which keep their reservations by design."""
    won = {order.id for order in held if order.outcome == "won"}
    # Saved files may lack some namespaces, so only a live cluster shows that a lease has none.
    if won and cluster.knows("kubernetes", "provider", "provider-workload"):
        owners = {order.owner for order in held}
        won &= {str(id) for id in cluster.leases.values() if id and id.owner in owners}
    else:
        won -= {order.id for order in known}
    return [order for order in held if order.id not in won]


def _finding(order: Order) -> Finding:
    won = order.outcome == "won"
    holds = format_resources(order.total) or "its reservation"
    why = "it was won, but has no workload" if won else "it has not become a lease"
    return Finding(
        code="reservation-held",
        title="An order holds its reservation for too long",
        severity="warning",
        key=order.id,
        message=f"Order {order.id} still holds {holds} after the bid and manifest timeouts: {why}.",
        advice="Only the provider can drop it. Compare bid_timeout_seconds with the provider's "
        "--bid-timeout, and check its connection to the chain. Restarting the provider drops it; "
        "closing the bid by hand does not, and may close a lease.",
        details={"order": order.id, "outcome": order.outcome, "holds": order.total.as_dict()},
        sources=("provider-log", "provider", *(["kubernetes"] if won else [])),
        confirm_after=_CLOSING_TIME,
    )
