"""Tells whether the price script's wrapper asks the screen. The provider's installers remove it."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from akash_ext import Cluster, Finding, Memory, Remember, Result, recall

_BYPASSED = "bid-screen-bypassed"
_NEVER = datetime.min.replace(tzinfo=UTC)
# Covers a node whose clock is ahead, and the time that the Service takes to find a new pod.
_MARGIN = timedelta(minutes=1)
# The replicas share the requests, so one may miss many in a row: these, once in a million times.
_BIDS_ALONE, _BIDS_PER_REPLICA = 3, 14
_FIX = (
    "Run `scripts/install-bid-screen` in a checkout of akash-ext, which restarts the provider. If "
    "the wrapper is in its price script already, check that its pod reaches our port 8470."
)


class Wrapper(Struct, frozen=True, kw_only=True, omit_defaults=True):
    has_asked: bool = False
    unasked: dict[str, datetime] = {}
    """The orders bid on since its last request, each with the time of its reservation."""
    is_bypassed: bool = False

    @property
    def is_in_use(self) -> bool:
        return self.has_asked and not self.is_bypassed


def current_wrapper(cluster: Cluster, memory: Memory) -> Wrapper:
    if "wrapper" in memory:
        known = recall(memory, "wrapper", Wrapper)
    else:
        # 0.2 remembered only `asked`.
        known = Wrapper(has_asked=bool(memory.get("asked")))
    asked_at = cluster.bids[-1].at if cluster.bids else _NEVER
    dismissed_at = cluster.dismissed_at(_BYPASSED) or _NEVER
    if known.is_bypassed:
        if max(asked_at, dismissed_at) <= max(known.unasked.values(), default=_NEVER):
            return known
        known = Wrapper()
    if not known.has_asked and asked_at <= dismissed_at:
        return known
    unasked = {id: at for id, at in known.unasked.items() if at > asked_at}
    unasked |= _unasked_bids(cluster, asked_at)
    is_bypassed = len(unasked) >= _BIDS_ALONE and len(unasked) >= _bids_needed(cluster)
    return Wrapper(has_asked=True, unasked=unasked, is_bypassed=is_bypassed)


def _unasked_bids(cluster: Cluster, asked_at: datetime) -> Iterator[tuple[str, datetime]]:
    """Yields the log's bids since the last request, for which this process would have had one."""
    if (since := cluster.screening_since) is None or cluster.one_pass:
        return
    since = asked_at if asked_at >= since else since + _MARGIN
    later = [(o, at) for o in cluster.orders if o.placed and (at := o.reserved_at) and at > since]
    asked = {bid.order.owner: bid.at for bid in cluster.bids} if later else {}
    for order, at in later:
        if max(asked.get(order.owner, _NEVER), asked.get(None, _NEVER)) < at - _MARGIN:
            yield order.id or "", at


def _bids_needed(cluster: Cluster) -> int:
    pods = (pod for node in cluster.nodes.values() for pod in node.other_pods)
    replicas = sum(pod.app == "akash-ext" and pod.controller_kind == "ReplicaSet" for pod in pods)
    return replicas * _BIDS_PER_REPLICA if replicas > 1 else _BIDS_ALONE


def report_wrapper(wrapper: Wrapper, cluster: Cluster, *, has_rules: bool) -> Iterator[Result]:
    """`has_rules` says that the admin has set rules, and so counts on the screen."""
    yield Remember("wrapper", None if wrapper == Wrapper() else wrapper)
    yield Remember("asked", None)
    if wrapper.is_bypassed:
        yield Finding(
            code="bid-screen-bypassed",
            title="The provider bids without asking the bid screen",
            severity="warning",
            message="The provider has placed bids without asking the bid screen, which it used to "
            "ask. Provider Console and the playbooks remove the wrapper when they run.",
            advice=f"{_FIX} If you removed it on purpose, run `akash-ext dismiss {_BYPASSED}`.",
            details={"orders": list(wrapper.unasked)},
            sources=("state",),
        )
    elif not wrapper.has_asked and cluster.one_pass and cluster.knows("state"):
        has_bid = any(order.bid_at for order in cluster.orders)
        yield Finding(
            code="bid-screen-unused",
            title="The bid screen is not in use",
            severity="warning" if has_bid and has_rules else "info",
            message="No price script has asked the bid screen, so it refuses nothing"
            + (": the provider bids without the wrapper." if has_bid else " yet."),
            advice=_FIX,
            sources=("state",),
        )
