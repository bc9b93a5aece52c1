"""The settings and the hook."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from akash_ext import Cluster, Metric, Result, Seconds, hookimpl
from akash_ext_bid_watch.closings import closings
from akash_ext_bid_watch.failures import failing_bids


class BidWatch(Struct, frozen=True, kw_only=True):
    failed_bids: Annotated[int, Meta(ge=1, le=10_000)] = 5
    orders_without_a_bid: Annotated[int, Meta(ge=1, le=1_000_000)] = 50
    recent_seconds: Seconds = 3600

    @hookimpl
    def cluster_health(self, cluster: Cluster, now: datetime) -> Iterator[Result]:
        if (bidding := cluster.bidding) is None:
            return
        yield from failing_bids(bidding, self.failed_bids, self.orders_without_a_bid)
        yield from closings(bidding, timedelta(seconds=self.recent_seconds), now)
        if cluster.knows("provider-log"):
            yield Metric("orders_seen", bidding.seen)
            yield Metric("orders_bid", bidding.bid)
            yield Metric("orders_won", bidding.won)
            for reason, count in bidding.declined.items():
                yield Metric("orders_declined", count, {"reason": reason})
