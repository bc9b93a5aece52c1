"""Findings and metrics from the provider's log: failing bids, abandoned leases, unclosed bids."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from akash_ext import (
    Bidding,
    Cluster,
    Finding,
    Impact,
    Memory,
    Metric,
    Order,
    Remember,
    Result,
    Seconds,
    Severity,
    Wake,
    bid_command,
    counted,
    hookimpl,
    recall,
)

# By decline reason, the cause and its fix.
_FAULTS = {
    "wallet-empty": (
        "the wallet is empty",
        "Send AKT to the provider's address: each bid needs a deposit and gas.",
    ),
    "sequence-mismatch": (
        "the chain refuses the account's sequence number",
        "Stop whatever else signs with the provider's key, check that the RPC node is in sync, "
        "then restart the provider.",
    ),
    "fee-too-low": (
        "the fee or the gas is too low",
        "Raise the provider's gas price or gas adjustment.",
    ),
    "chain-unreachable": (
        "the chain's RPC node does not answer",
        "Check that the node runs and is in sync, or give the provider another.",
    ),
    "chain-error": (
        "the chain refuses the bids",
        "Check the provider's bid deposit, its registration and its version against the chain's.",
    ),
    "window-invalid": (
        "its reclamation window is outside the chain's bounds",
        "Set reclamationWindow in the provider's chart to a value within the market module's "
        "min_reclamation_window and max_reclamation_window, or remove it.",
    ),
    "script-failed": (
        "the price script fails",
        "Run the script by hand in the provider's pod, and fix it.",
    ),
}
# Any provider declines most orders for these reasons, so they matter only if it never bids.
_MAY_BE_INTENDED = {
    "script-refused": (
        "the price script refuses each one",
        "If that is not meant, run the script by hand in the provider's pod.",
    ),
    "price-too-high": ("the price is above what tenants offer", "Check the price script's rates."),
    "reclamation": (
        "they require a longer reclamation window than the provider offers",
        "If you want such orders, set or raise reclamationWindow in the provider's chart.",
    ),
    "attributes": (
        "none matches the provider's attributes",
        "Compare the attributes on chain with the hardware, GPU models above all, and check "
        "that an auditor has signed them.",
    ),
}
_ON_PURPOSE = re.compile(r"whitelist|rate is too low|not above zero|zero bid", re.IGNORECASE)
_NOT_FOR_US = {"attributes", "reclamation", "order-gone"}
_KEY, _UNCLOSED, _REFUSED = "failing", "bid-not-closed", "lease-close-refused"
_MOST_UNCLOSED = 20
_UNTIL_REFUSED = timedelta(seconds=30)
_STARTING = timedelta(seconds=5)
_ANY_AGE = timedelta(days=365 * 50)
_SOURCES = ("provider-log",)


def failing_bids(
    bidding: Bidding, memory: Memory, failures: int, orders: int, pasted: bool
) -> Iterator[Result]:
    """Reports `bids-failing` until a bid is placed. A log that starts afresh shows no recovery."""
    failure = _failure_in_the_log(bidding, failures, orders, pasted)
    if not failure and not bidding.bid:
        failure = memory.get(_KEY)
    yield Remember(_KEY, failure)
    if failure:
        reason, severity = failure
        yield _finding(bidding, reason, severity)


def _failure_in_the_log(
    bidding: Bidding, failures: int, orders: int, pasted: bool
) -> tuple[str, Severity] | None:
    """Returns the decline reason that keeps the provider from bidding, and its severity."""
    since = bidding.since_bid
    faults = [reason for reason in since if reason in _FAULTS]
    if sum(since[reason] for reason in faults) >= failures:
        return faults[-1], "critical"
    if faults and pasted:
        return faults[-1], "warning"
    if since.get("script-refused", 0) >= orders:
        is_intended = _ON_PURPOSE.search(bidding.latest["script-refused"].detail or "")
        return "script-refused", "info" if is_intended else "warning"
    if since.get("price-too-high", 0) >= orders:
        return "price-too-high", "info"
    if since.get("attributes", 0) >= orders and since.keys() <= _NOT_FOR_US:
        return "attributes", "info"
    if since.get("reclamation", 0) >= (1 if pasted else orders):
        return "reclamation", "info"
    return None


def _finding(bidding: Bidding, reason: str, severity: Severity) -> Finding:
    why, fix = (_FAULTS | _MAY_BE_INTENDED)[reason]
    total, latest = sum(bidding.since_bid.values()), bidding.latest.get(reason)
    quote = f' The provider says: "{latest.detail}"' if latest and latest.detail else ""
    count = f"0 bids on {counted(total, 'order')}" if total else "Still no bid"
    return Finding(
        code="bids-failing",
        title="The provider places no bids",
        severity=severity,
        message=f"{count}: {why}.{quote}",
        advice=f"{fix} This ends with the next bid that is placed.",
        details={"reason": reason, "orders": total, "declined": dict(bidding.since_bid)},
        impact=Impact(blocks_bids=severity == "critical"),
        sources=_SOURCES,
    )


_ROUTINE = {
    "capacity": (
        "No node had the capacity. A full provider logs the same.",
        "If the nodes should have room, run akash-ext check on the cluster: it compares what is "
        "offered with what Kubernetes has.",
    ),
    "order-gone": (
        "The order was full or closed before the bid arrived.",
        "Nothing, unless it keeps recurring.",
    ),
}


def other_declines(bidding: Bidding) -> Iterator[Finding]:
    """Explains the declines in a saved log that are routine, or whose error is unknown."""
    for reason, count in bidding.declined.items():
        if reason in _ROUTINE and not bidding.bid:
            why, advice = _ROUTINE[reason]
        elif reason in ("chain-error", "script-failed") and reason not in bidding.since_bid:
            fault, advice = _FAULTS[reason]
            why = f"It has bid since, but {fault} at times."
        else:
            continue
        yield Finding(
            code="logged-error",
            title="The provider has declined orders",
            severity="info" if reason in _ROUTINE else "warning",
            key=reason,
            message=f"The provider declined {counted(count, 'order')} "
            f"({bidding.latest[reason].detail or reason}). {why}",
            advice=advice,
            details={"program": "provider", "count": count},
            sources=(),
        )


# These errors mean that the chain had already closed the bid.
_HARMLESS = re.compile(
    r"unknown lease for bid|bid not (open|active|found)|unknown bid|lease (closed|not active)"
)


def closings(
    bidding: Bidding, cluster: Cluster, memory: Memory, recent: timedelta, now: datetime
) -> Iterator[Result]:
    """Reports the leases that the provider gave up on, and the bids that it could not close."""
    given_up = {order.id: order for order in bidding.given_up}.values()
    refused = [order for order in given_up if order.detail and not _HARMLESS.search(order.detail)]
    yield from _refused_closes(refused, cluster, memory)
    # With a reclamation window, the chain's refusal follows a block later.
    grace = _UNTIL_REFUSED if cluster.lease_deadline.needs_notice else timedelta(0)
    for order in _recent((order for order in given_up if order not in refused), recent, now):
        yield Finding(
            code="lease-given-up",
            title="The provider has closed a lease that stayed down",
            severity="warning",
            key=order.id,
            message=f"The provider closes the lease {_name(order)}, because a service of it "
            "stayed down.",
            advice=f"See why it was down: akash-ext lease {_dseq(order)}",
            details={"lease": order.id, "expires": True} | _down_node(order, cluster),
            sources=_SOURCES,
            confirm_after=grace,
        )
    yield from _unclosed(_recent(bidding.unclosed, recent, now), cluster, memory)
    ends = (o.ended_at + recent for o in (*bidding.given_up, *bidding.unclosed) if o.ended_at)
    yield from (Wake(at) for at in ends if at > now)


def _refused_closes(logged: list[Order], cluster: Cluster, memory: Memory) -> Iterator[Result]:
    """Reports a lease that could not be closed, until its namespace is gone or it is dismissed."""
    orders = _undismissed(_REFUSED, logged, cluster, memory)[-_MOST_UNCLOSED:]
    if cluster.knows("kubernetes") and not cluster.paste:
        running = set(map(str, cluster.leases.values())) if orders else set()
        orders = [order for order in orders if order.id in running]
    yield Remember(_REFUSED, orders or None)
    for order in orders:
        error = order.detail or ""
        close = f"`{bid_command(cluster, 'close', order.id)} --reason 10000`"
        if "reclamation not started" in error:
            notice = bid_command(cluster, "start-reclaim", order.id)
            close = f"`{notice} --reason 10000`, and once the reclamation window is over {close}"
        yield Finding(
            code="lease-close-refused",
            title="The provider could not close a lease that stayed down",
            severity="warning",
            key=order.id,
            message=f'The lease {_name(order)} stayed down, and closing it failed: "{error}". The '
            "provider no longer checks it, and its reservation stays pending even if it recovers.",
            advice=f"To end the lease, run {close}. To keep it, restart the provider once it has "
            f"recovered, and run `akash-ext dismiss {_REFUSED}`.",
            details={"lease": order.id} | _down_node(order, cluster),
            sources=("kubernetes",),
        )


def _undismissed(code: str, logged: list[Order], cluster: Cluster, memory: Memory) -> list[Order]:
    """Returns the orders in the log and those remembered under the code, less the dismissed."""
    known = recall(memory, code, list[Order])
    orders = list({order.id: order for order in (*known, *logged)}.values())
    if dismissed_at := cluster.dismissed_at(code):
        return [order for order in orders if order.ended_at and order.ended_at > dismissed_at]
    return orders


def _down_node(order: Order, cluster: Cluster) -> dict[str, str]:
    for name, node in cluster.nodes.items():
        leases = () if node.ready else (cluster.leases.get(p.namespace) for p in node.lease_pods)
        if any(str(lease) == order.id for lease in leases):
            return {"because_of": name}
    return {}


def _unclosed(logged: list[Order], cluster: Cluster, memory: Memory) -> Iterator[Result]:
    """Reports a bid that may still be open until it is seen to be closed, or is dismissed."""
    orders = _undismissed(_UNCLOSED, logged, cluster, memory)
    stuck = [order for order in orders if not _HARMLESS.search(order.detail or "")]
    stuck = stuck[-_MOST_UNCLOSED:]
    yield Remember(_UNCLOSED, stuck or None)
    if not orders:
        return
    latest = (stuck or orders)[-1]
    close = bid_command(cluster, "close", latest.id)
    yield Finding(
        code="bid-not-closed",
        title="The provider could not close a bid",
        severity="warning" if stuck else "info",
        message=f'The provider could not close its bid on {_name(latest)}: "{latest.detail}"',
        advice="Its deposit may stay locked, and the tenant can still accept it. Fix the cause, "
        f"then run `{close}` and `akash-ext dismiss {_UNCLOSED}`."
        if stuck
        else "Nothing: the chain had closed it already, and no capacity is reserved for it.",
        details={"orders": [order.id for order in stuck or orders], "expires": not stuck},
        sources=_SOURCES,
    )


def _recent(orders: Iterable[Order], recent: timedelta, now: datetime) -> list[Order]:
    """Returns the orders that ended recently, and those from a log without dates."""
    return [order for order in orders if not order.ended_at or now < order.ended_at + recent]


def _dseq(order: Order) -> str:
    return (order.id or "/").split("/")[1]


def _name(order: Order) -> str:
    """Formats an order like `LeaseId.brief`. An order has no provider, so it has no `LeaseId`."""
    owner = order.owner or ""
    return f"{_dseq(order)} ({owner if len(owner) < 16 else f'{owner[:8]}..{owner[-4:]}'})"


def unread_log(cluster: Cluster, memory: Memory) -> Iterator[Result]:
    """Reports a log that is not understood, until one is or the log is turned off."""
    log = cluster.sources.get("provider-log")
    is_unread = log and log.is_unknown() and (cluster.log_not_understood or memory.get("unread"))
    yield Remember("unread", is_unread or None)
    if is_unread:
        yield Finding(
            code="log-not-understood",
            title="The provider's log is not understood",
            severity="warning",
            message="akash-ext does not understand the provider's log, so it cannot report failing "
            "bids or a removed bid screen. The screen and the release work without the log.",
            advice="Upgrade akash-ext, and report the provider's version if that does not help. "
            "To do without the log, set provider.follow_log = false.",
            # The chart's scripts print their own lines until the provider starts to answer.
            sources=("provider",),
            confirm_after=_STARTING,
        )


class BidWatch(Struct, frozen=True, kw_only=True):
    failed_bids: Annotated[int, Meta(ge=1, le=10_000)] = 5
    orders_without_a_bid: Annotated[int, Meta(ge=1, le=1_000_000)] = 50
    recent_seconds: Seconds = 3600

    @hookimpl
    def cluster_health(self, cluster: Cluster, memory: Memory, now: datetime) -> Iterator[Result]:
        yield from unread_log(cluster, memory)
        if (bidding := cluster.bidding) is None:
            return
        # A saved log may be days old and cut down to one order, so neither age nor count matters.
        pasted = cluster.paste is not None
        recent = _ANY_AGE if pasted else timedelta(seconds=self.recent_seconds)
        yield from failing_bids(
            bidding, memory, self.failed_bids, self.orders_without_a_bid, pasted
        )
        if pasted:
            yield from other_declines(bidding)
        yield from closings(bidding, cluster, memory, recent, now)
        if cluster.knows("provider-log"):
            yield Metric("orders_seen", bidding.seen)
            yield Metric("orders_bid", bidding.bid)
            yield Metric("orders_won", bidding.won)
            for reason, count in bidding.declined.items():
                yield Metric("orders_declined", count, {"reason": reason})
