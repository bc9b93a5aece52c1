"""Chart what the leases pay in dollars, and warn when that stays below the running costs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from urllib.request import urlopen

from akash_ext import Cluster, Finding, Metric, Poll, Readings, Result, Seconds, hookimpl


@dataclass(frozen=True)
class BreakEven:
    price_url: str
    usd_a_day: float
    for_seconds: Seconds = 6 * 3600

    @hookimpl
    def declare_sources(self) -> Iterator[Poll]:
        yield Poll(name="akt", read=self._read, every=900)

    @hookimpl
    def cluster_health(self, cluster: Cluster, readings: Readings) -> Iterator[Result]:
        if (akt := readings.get("akt")) is None:
            return
        yield Metric("akt_usd", akt)
        if not (cluster.knows("chain") and cluster.chain and cluster.chain.wallet):
            return
        # The other denominations, ACT and USDC, are worth a dollar.
        rates = cluster.chain.daily_earnings
        usd = sum(rate.amount / 1e6 * (akt if rate.denom == "uakt" else 1) for rate in rates)
        yield Metric("usd_a_day", round(usd, 2))
        if usd < self.usd_a_day:
            yield Finding(
                code="below-cost",
                title="The leases do not cover the running costs",
                severity="warning",
                message=f"The leases pay ${usd:,.0f} a day, and the costs are ${self.usd_a_day:g}.",
                advice="Run `akash-ext report` to compare your prices with the winning ones.",
                sources=("chain", "akt"),
                confirm_after=timedelta(seconds=self.for_seconds),
            )

    def _read(self) -> float:
        with urlopen(self.price_url, timeout=3) as reply:
            return float(json.load(reply)["akash-network"]["usd"])
