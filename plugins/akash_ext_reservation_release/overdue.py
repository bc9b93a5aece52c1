"""Reports reservations that have outlived the provider's timeouts. Only it can drop them."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext import Cluster, Finding, Order, Result, Wake
from akash_ext_reservation_release.amounts import format_resources

_MAX_REPORTED = 20
# Closing a lease takes a transaction, and its namespace goes before its reservation does.
_CLOSING_TIME = timedelta(seconds=60)


def overdue(
    cluster: Cluster, bid_timeout: timedelta, manifest_timeout: timedelta, now: datetime
) -> Iterator[Result]:
    # With nothing pending, the log has only missed a line. A timeout of 0 is turned off.
    if not bid_timeout or (cluster.status and not cluster.status.pending):
        return
    allowed = bid_timeout + manifest_timeout
    deadlines = [
        (since + allowed, order)
        for order in cluster.orders
        if order.held and (since := order.bid_at or order.reserved_at)
    ]
    late = _undeployed(cluster, [order for deadline, order in deadlines if deadline <= now])
    yield from (_finding(order) for order in late[:_MAX_REPORTED])
    if coming := [deadline for deadline, _ in deadlines if deadline > now]:
        yield Wake(min(coming))


def _undeployed(cluster: Cluster, held: list[Order]) -> list[Order]:
    """Returns the orders that are not running leases, which keep their reservations by design."""
    won = {order.id for order in held if order.outcome == "won"}
    # Saved files may lack some namespaces, so only a live cluster shows that a lease has none.
    if won and cluster.knows("kubernetes", "provider", "provider-workload"):
        owners = {order.owner for order in held}
        leases = (id for id in cluster.leases.values() if id and id.owner in owners)
        won &= {f"{id.owner}/{id.dseq}/{id.gseq}/{id.oseq}" for id in leases}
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
