"""The facts that come from the chain. `facts.Cluster.chain` holds them.

Orders and leases are named `owner/dseq/gseq/oseq`, as `str(LeaseId)` and `Order.id` are.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

BLOCK_TIME = timedelta(seconds=6.117)
"""The average that the provider's price script assumes."""
_CURRENCIES = {
    "uakt": "AKT",
    "uact": "ACT",
    "ibc/170C677610AC31DF0904FFE09CD3B5C657492170E7E52372E48756B71E56F2F1": "USDC",
}


class Coin(Struct, frozen=True, gc=False):
    """An amount in the chain's own unit, such as `uakt`. A price is an amount per block."""

    amount: float
    denom: str

    def __str__(self) -> str:
        """For people, as in `2.5 AKT`."""
        currency = _CURRENCIES.get(self.denom)
        amount = self.amount / 1e6 if currency else self.amount
        figure = f"{amount:,.{2 if amount >= 1 else 6}f}".rstrip("0").rstrip(".")
        return f"{figure} {currency or self.denom}"

    def over(self, span: timedelta) -> "Coin":
        """What this price adds up to in that time."""
        return Coin(self.amount * (span / BLOCK_TIME), self.denom)


class ChainOrder(Struct, frozen=True, kw_only=True, gc=False):
    """Anyone's order, as far as the blocks that were read show it."""

    id: str
    created_at: datetime | None = None
    """Estimated from its block's height. `None` if that block was not read."""
    has_our_bid: bool = False
    ended_at: datetime | None = None
    """When akash-ext saw it closed, leased to another provider, or our bid on it closed."""


ChainLeaseState = Literal["active", "insufficient_funds", "closed", "reclaiming"]


class ChainLease(Struct, frozen=True, kw_only=True, gc=False):
    state: ChainLeaseState
    price: Coin
    read_at: datetime
    withdrawn: int = 0
    """What the provider has been paid for it so far."""
    withdrawn_since: datetime
    """When this process first read that amount."""

    @property
    def is_closed(self) -> bool:
        return self.state in ("closed", "insufficient_funds")


class BidResult(Struct, frozen=True, kw_only=True, gc=False):
    """A bid of this provider on an order that was then leased, to it or to another."""

    order: str
    height: int
    """The block in which the lease began."""
    at: datetime
    """Estimated from `height`."""
    won: bool
    our_price: Coin
    winning_price: Coin
    gpus: int = 0
    gpu_model: str | None = None
    """As the bid offered it. Several are joined by `+`; `any` if the bid names none."""


class Wallet(Struct, frozen=True, kw_only=True):
    balances: Mapping[str, int] = {}
    """What can be spent, by denomination."""
    bid_deposit: Coin = Coin(500_000, "uakt")


class Chain(Struct, frozen=True, kw_only=True):
    """What the RPC node has said. Check `cluster.knows("chain")` before you rely on it."""

    is_providers_node: bool = True
    """False if `chain.rpc_url` names another node than the one that the provider uses."""
    is_behind: bool = False
    """In its latest answer the node was catching up, or its newest block was old."""
    height: int = 0
    provider: str | None = None
    """The provider's address. Without it, only `orders` are read."""
    wallet: Wallet | None = None
    certificate_expires_at: datetime | None = None
    """The latest expiry of the provider's published certificates; `None` if it has none."""
    withdrawal_period: timedelta = timedelta(hours=24)
    """The provider's setting. 0 means that it does not withdraw by the clock."""
    leases: Mapping[str, ChainLease] = {}
    """The provider's open leases, and the closed ones that still have a namespace."""
    orders: tuple[ChainOrder, ...] = ()
    """The latest, oldest first. From a node outside the cluster they are a sample."""
    results: tuple[BidResult, ...] = ()
    """The latest that this process has seen."""

    @property
    def daily_earnings(self) -> list[Coin]:
        """What the open leases pay in a day, by denomination."""
        prices: dict[str, float] = {}
        for price in (lease.price for lease in self.leases.values() if not lease.is_closed):
            prices[price.denom] = prices.get(price.denom, 0) + price.amount
        return [Coin(prices[denom], denom).over(timedelta(days=1)) for denom in sorted(prices)]
