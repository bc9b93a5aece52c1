"""The settings and the hook."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from akash_ext import Cluster, Memory, Metric, Result, Seconds, hookimpl
from akash_ext_bid_watch.closings import closings
from akash_ext_bid_watch.failures import failing_bids

_ANY_AGE = timedelta(days=365 * 50)


class BidWatch(Struct, frozen=True, kw_only=True):
    failed_bids: Annotated[int, Meta(ge=1, le=10_000)] = 5
    orders_without_a_bid: Annotated[int, Meta(ge=1, le=1_000_000)] = 50
    recent_seconds: Seconds = 3600

    @hookimpl
    def cluster_health(self, cluster: Cluster, memory: Memory, now: datetime) -> Iterator[Result]:
        if (bidding := cluster.bidding) is None:
            return
        # People cut a log down to the order that it is about, and send it days later.
        pasted = cluster.paste is not None
        recent = _ANY_AGE if pasted else timedelta(seconds=self.recent_seconds)
        yield from failing_bids(
            bidding, memory, self.failed_bids, self.orders_without_a_bid, pasted
        )
        yield from closings(bidding, cluster, recent, now)
        if cluster.knows("provider-log"):
            yield Metric("orders_seen", bidding.seen)
            yield Metric("orders_bid", bidding.bid)
            yield Metric("orders_won", bidding.won)
            for reason, count in bidding.declined.items():
                yield Metric("orders_declined", count, {"reason": reason})
