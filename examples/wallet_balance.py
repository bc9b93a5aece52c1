"""Warn before the provider's wallet is too empty to bid, and chart its balance."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.request import urlopen

from akash_ext import Finding, Metric, Poll, Readings, Result, hookimpl


@dataclass(frozen=True)
class WalletBalance:
    rest_url: str
    address: str
    min_akt: float = 10

    @hookimpl
    def declare_sources(self) -> Iterator[Poll]:
        yield Poll(name="akt", read=self._read, every=300)

    @hookimpl
    def cluster_health(self, readings: Readings) -> Iterator[Result]:
        if (akt := readings.get("akt")) is None:
            return
        yield Metric("akt", akt)
        if akt < self.min_akt:
            yield Finding(
                code="wallet-low",
                severity="warning",
                message=f"The provider's wallet holds {akt:g} AKT, less than {self.min_akt:g}.",
                advice=f"Send AKT to {self.address}: each bid needs a deposit and gas.",
                sources=("akt",),
            )

    def _read(self) -> float:
        path = f"/cosmos/bank/v1beta1/balances/{self.address}/by_denom?denom=uakt"
        with urlopen(self.rest_url.rstrip("/") + path, timeout=3) as reply:
            return int(json.load(reply)["balance"]["amount"]) / 1_000_000
