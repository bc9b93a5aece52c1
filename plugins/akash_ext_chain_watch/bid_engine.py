"""Reports a provider that runs, but does not react to orders or never finishes reserving for them.

Either finding is remembered, and closes only when the provider is seen to work again.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from akash_ext import (
    Chain,
    Cluster,
    Finding,
    Impact,
    Memory,
    Remember,
    Result,
    Severity,
    Wake,
    counted,
    format_time,
    recall,
)
from akash_ext_chain_watch.account import restart_command

_NEVER = datetime.min.replace(tzinfo=UTC)
# The log may reach us after the block does.
_REACTION_TIME = timedelta(minutes=1)
_HANGING_ORDERS = 3
_ORDERS_WITHOUT_LOG = 100
_IGNORED, _HANGING = "ignored", "hanging"


class Silence(Struct, frozen=True, omit_defaults=True):
    since: datetime | None = None
    orders: frozenset[str] = frozenset()
    """The orders that showed the silence. Once it has ended, they are no evidence of another."""
    by_log: bool = True


def ignored_orders(
    chain: Chain, cluster: Cluster, memory: Memory, count: int, delay: timedelta, now: datetime
) -> Iterator[Result]:
    """Reports the chain's orders that the log lacks. The provider logs each before it filters."""
    reacted_at, known = _last_reaction(chain, cluster), recall(memory, _IGNORED, Silence)
    if known.since and reacted_at > known.since:
        known = Silence()
    by_log = cluster.knows("provider-log")
    pod = cluster.provider_pod
    # A silence that was found without the log is evaluated again once there is one.
    is_settled = known.since and (known.by_log or not by_log)
    if pod and pod.ready and pod.running_since and not is_settled:
        begin, end = max(reacted_at, pod.running_since), now - min(_REACTION_TIME, delay)
        missed = [at for order in chain.orders if (at := order.created_at) and begin < at <= end]
        is_many = len(missed) >= (count if by_log else _ORDERS_WITHOUT_LOG)
        if is_many and (cluster.one_pass or min(missed) + delay <= now):
            known = Silence(since=max(missed), by_log=by_log)
    yield Remember(_IGNORED, known if known.since else None)
    if not known.since:
        return
    since, restart = format_time(known.since), restart_command(cluster)
    if known.by_log:
        message = (
            f"The provider does not react to orders: its log has none of at least {count} in a "
            f"row that the chain had by {since}."
        )
        advice = (
            f"Run `{restart}`, which renews its subscription to the RPC node's events. If that "
            f"does not help, run `kubectl -n {cluster.provider_namespace} get pods`: it takes no "
            "order until operator-hostname, and operator-ip if there is one, are ready."
        )
        title = "The provider does not react to orders"
        yield _finding(_IGNORED, "critical", title, message, advice, ("chain", "provider-log"))
    else:
        message = (
            f"The provider has bid on none of at least {_ORDERS_WITHOUT_LOG} orders in a row that "
            f"the chain had by {since}. Without its log, declining looks the same as not listening."
        )
        advice = (
            f"Run `kubectl -n {cluster.provider_namespace} logs {cluster.provider_name}-0 "
            f'--since=1h`. If no line says "order detected", run `{restart}`.'
        )
        title = "The provider has not bid for a long time"
        yield _finding(_IGNORED, "info", title, message, advice, ("chain",))


def _last_reaction(chain: Chain, cluster: Cluster) -> datetime:
    """Returns when the provider last reacted to an order. A timer closes old bids regardless."""
    logged = {order.id for order in cluster.orders}
    return _latest(
        [order.created_at for order in chain.orders if order.has_our_bid or order.id in logged],
        [result.at for result in chain.results],
        [order.reserved_at for order in cluster.orders],
        [order.ended_at for order in cluster.orders if order.outcome == "declined"],
    )


def hanging_reservations(
    cluster: Cluster, memory: Memory, delay: timedelta, now: datetime
) -> Iterator[Result]:
    """Reports orders that the log shows neither reserved nor declined. It needs no chain."""
    known, waiting = recall(memory, _HANGING, Silence), _waiting_orders(cluster)
    if since := known.since:
        answered_at = _latest(
            [order.reserved_at for order in cluster.orders],
            [order.ended_at for order in cluster.orders if order.reason == "capacity"],
        )
        if answered_at > since:
            known = Silence(orders=waiting)
        elif now < since + delay and not waiting & known.orders:
            known = Silence()
    elif len(waiting - known.orders) >= _HANGING_ORDERS and cluster.knows("provider-log"):
        known = Silence(since=now, orders=waiting - known.orders)
    yield Remember(_HANGING, known if known != Silence() else None)
    if not known.since:
        return
    is_confirmed = known.since + delay <= now
    if not is_confirmed and not cluster.one_pass:
        yield Wake(known.since + delay)
        return
    namespace = cluster.provider_namespace
    yield _finding(
        _HANGING,
        "critical" if is_confirmed else "warning",
        "The provider's reservations hang",
        f"The provider has taken up {counted(len(known.orders), 'order')} in a row, and has "
        "neither reserved capacity for them nor declined them.",
        "It reserves nothing until it hears from the inventory operator. Run `kubectl -n "
        f"{namespace} get pods,services`, and repair {cluster.inventory_name} if it is missing or "
        f"not ready. Then run `{restart_command(cluster)}`.",
        ("provider-log",),
    )


def _waiting_orders(cluster: Cluster) -> frozenset[str]:
    """Returns the orders that have got no further than being seen, since the last that did."""
    waiting: set[str] = set()
    for order in cluster.orders:
        # Reserved orders are listed last, whatever their age. Only an open bid is surely recent.
        if order.held:
            if order.outcome == "open":
                return frozenset()
        elif order.reserved_at or order.bid_at or order.reason == "capacity":
            waiting.clear()
        elif order.outcome == "open" and order.id:
            waiting.add(order.id)
    return frozenset(waiting)


def _latest(*times: Iterable[datetime | None]) -> datetime:
    return max((at for some in times for at in some if at), default=_NEVER)


def _finding(
    key: str, severity: Severity, title: str, message: str, advice: str, sources: tuple[str, ...]
) -> Finding:
    return Finding(
        code="bid-engine-silent",
        key=key,
        title=title,
        severity=severity,
        message=message,
        advice=advice,
        impact=Impact(blocks_bids=severity == "critical"),
        sources=sources,
    )
