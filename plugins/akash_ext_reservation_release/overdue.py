"""Reservations that the provider should have given up by itself. Nothing outside can end them."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext import Cluster, Finding, Order, Result, Wake
from akash_ext_reservation_release.amounts import in_words

_MOST_REPORTED = 20
# Closing a lease takes a transaction, and its namespace goes before its reservation does.
_PASSING = timedelta(seconds=60)


def overdue(
    cluster: Cluster, bid_timeout: timedelta, manifest_timeout: timedelta, now: datetime
) -> Iterator[Result]:
    # With nothing pending, the log has only missed a line. A time-out of 0 is one that is off.
    if not bid_timeout or (cluster.status and not cluster.status.pending):
        return
    allowed = bid_timeout + manifest_timeout
    deadlines = [
        (since + allowed, order)
        for order in cluster.orders
        if order.held and (since := order.bid_at or order.reserved_at)
    ]
    late = _undeployed(cluster, [order for deadline, order in deadlines if deadline <= now])
    yield from (_finding(order) for order in late[:_MOST_REPORTED])
    if coming := [deadline for deadline, _ in deadlines if deadline > now]:
        yield Wake(min(coming))


def _undeployed(cluster: Cluster, held: list[Order]) -> list[Order]:
    """A lease rightly keeps its reservation for as long as it runs."""
    won = {order.id for order in held if order.outcome == "won"}
    # Saved files may hold some of the namespaces, or none, so the live provider must be there too.
    if won and cluster.knows("kubernetes", "provider", "provider-workload"):
        owners = {order.owner for order in held}
        leases = (id for id in cluster.leases.values() if id and id.owner in owners)
        won &= {f"{id.owner}/{id.dseq}/{id.gseq}/{id.oseq}" for id in leases}
    return [order for order in held if order.id not in won]


def _finding(order: Order) -> Finding:
    won = order.outcome == "won"
    holds = in_words(order.total) or "its reservation"
    why = "it was won, but has no workload" if won else "it has not become a lease"
    return Finding(
        code="reservation-held",
        severity="warning",
        key=order.id,
        message=f"Order {order.id} still holds {holds} after the bid and manifest timeouts: {why}.",
        advice="Only the provider can drop it. Compare bid_timeout_seconds with the provider's "
        "--bid-timeout, and check its connection to the chain. Restarting the provider drops it; "
        "closing the bid by hand does not, and may close a lease.",
        details={"order": order.id, "outcome": order.outcome, "holds": order.total.as_dict()},
        sources=("provider-log", "provider", *(["kubernetes"] if won else [])),
        confirm_after=_PASSING,
    )
