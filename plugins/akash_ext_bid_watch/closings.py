"""Leases that the provider has given up on, and bids that it could not close."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from akash_ext import Bidding, Cluster, Finding, Order, Result, Wake

# The chain had closed the bid before the provider tried to.
_HARMLESS = re.compile(
    r"unknown lease for bid|bid not (open|active|found)|unknown bid|lease closed"
)


def closings(
    bidding: Bidding, cluster: Cluster, recent: timedelta, now: datetime
) -> Iterator[Result]:
    for order in _lately(bidding.given_up, recent, now):
        yield Finding(
            code="lease-given-up",
            severity="warning",
            key=order.id,
            message=f"The provider closes the lease {_name(order)}, because a service of it "
            "stayed down.",
            advice=f"See why it was down: akash-ext lease {_dseq(order)}",
            details={"lease": order.id, "expires": True} | _down_node(order, cluster),
            sources=("provider-log",),
        )
    if unclosed := _lately(bidding.unclosed, recent, now):
        yield _unclosed(unclosed)
    ends = (o.ended_at + recent for o in (*bidding.given_up, *bidding.unclosed) if o.ended_at)
    yield from (Wake(at) for at in ends if at > now)


def _down_node(order: Order, cluster: Cluster) -> dict[str, str]:
    for name, node in cluster.nodes.items():
        leases = () if node.ready else (cluster.leases.get(p.namespace) for p in node.lease_pods)
        if any(str(lease) == order.id for lease in leases):
            return {"because_of": name}
    return {}


def _unclosed(orders: list[Order]) -> Finding:
    stuck = [order for order in orders if not _HARMLESS.search(order.detail or "")]
    latest = (stuck or orders)[-1]
    return Finding(
        code="bid-not-closed",
        severity="warning" if stuck else "info",
        message=f'The provider could not close its bid on {_name(latest)}: "{latest.detail}"',
        advice="Its deposit may stay locked, and the tenant can still accept it. Mend the cause, "
        "then close it with provider-services tx market bid close."
        if stuck
        else "Nothing: the chain had closed it already, and its capacity is not held for this.",
        details={"orders": [order.id for order in stuck or orders], "expires": True},
        sources=("provider-log",),
    )


def _lately(orders: Iterable[Order], recent: timedelta, now: datetime) -> list[Order]:
    """A log without dates is read for all that it holds."""
    return [order for order in orders if not order.ended_at or now < order.ended_at + recent]


def _dseq(order: Order) -> str:
    return (order.id or "/").split("/")[1]


def _name(order: Order) -> str:
    """As `LeaseId.brief`, which an order lacks the provider for."""
    owner = order.owner or ""
    return f"{_dseq(order)} ({owner if len(owner) < 16 else f'{owner[:8]}..{owner[-4:]}'})"
