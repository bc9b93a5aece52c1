"""The earning rate, and the bids won and lost on each GPU model, summed by the hour."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.alerts.record import KEEP_INCIDENTS
from akash_ext.api.chain_facts import BidResult, Chain, Coin
from akash_ext.api.facts import Cluster
from akash_ext.api.helpers import counted
from akash_ext.api.report import Row
from akash_ext.kube.store import Store
from akash_ext.reporting.hours import ONE_HOUR, start_of_hour

MARKET = "market"
"""The prefix in the store."""
_PRICES_AN_HOUR, _MODELS_AN_HOUR = 10, 10
# A new process finds recent results again. Those of this age are known by their ids, and older
# ones are not counted.
_RECENT = timedelta(hours=3)


class ModelBids(Struct, frozen=True, kw_only=True, omit_defaults=True):
    model: str
    denom: str
    won: int = 0
    lost: int = 0
    our_prices: tuple[float, ...] = ()
    winning_prices: tuple[float, ...] = ()
    """Both are per block for one GPU, with its share of the order's other resources."""

    def hourly(self, prices: tuple[float, ...]) -> Coin:
        return Coin(median(prices), self.denom).over(ONE_HOUR)


class MarketHour(Struct, frozen=True, kw_only=True, omit_defaults=True):
    daily_earnings: tuple[Coin, ...] = ()
    models: tuple[ModelBids, ...] = ()
    counted: tuple[str, ...] = ()
    """The orders in `models`, for as long as a new process could find them again."""


class MarketSummary(Struct, frozen=True, kw_only=True):
    daily_earnings: tuple[Coin, ...]
    """The last rate that was read in the period."""
    models: tuple[ModelBids, ...]


class Market:
    """Updated on the loop. `summary` is safe to call from any thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        stored = store.read(MARKET)
        self._hours: dict[datetime, MarketHour] = {
            datetime.fromisoformat(key): stored[key] for key in sorted(stored)
        }
        self._unstored: set[datetime] = set()
        self._chain: Chain | None = None

    def note(self, cluster: Cluster, now: datetime) -> None:
        """Stores each hour once, when the next begins."""
        chain, start = cluster.chain, start_of_hour(now)
        if chain is self._chain or not (chain and chain.wallet and cluster.knows("chain")):
            return
        self._chain = chain
        if start not in self._hours:
            self._begin_hour(now)
        hour = self._hours.get(start, MarketHour())
        known = {order for each in self._hours.values() for order in each.counted}
        new = [
            result
            for result in chain.results
            if result.gpus and result.at > now - _RECENT and result.order not in known
        ]
        models = _merged((*hour.models, *map(_of_one, new)), _PRICES_AN_HOUR)
        self._hours[start] = MarketHour(
            daily_earnings=tuple(chain.daily_earnings),
            models=models[:_MODELS_AN_HOUR],
            counted=(*hour.counted, *(result.order for result in new)),
        )
        self._unstored.add(start)

    def save(self) -> None:
        """Stages the hour in progress. Call it before the loop ends."""
        while self._unstored:
            start = self._unstored.pop()
            self._store.put(MARKET, start.isoformat(), self._hours.get(start))

    def forget_old(self, now: datetime) -> None:
        for start in [start for start in self._hours if now - start > KEEP_INCIDENTS]:
            del self._hours[start]
            self._store.put(MARKET, start.isoformat(), None)

    def summary(self, since: datetime, until: datetime) -> MarketSummary | None:
        """Returns `None` if the chain was not read in the period."""
        first = start_of_hour(since)
        hours = {
            start: each for start, each in self._hours.copy().items() if first <= start <= until
        }
        if not hours:
            return None
        return MarketSummary(
            daily_earnings=hours[max(hours)].daily_earnings,
            models=_merged(model for hour in hours.values() for model in hour.models),
        )

    def _begin_hour(self, now: datetime) -> None:
        for start, hour in list(self._hours.items()):
            if hour.counted and now - start > 2 * _RECENT:
                self._hours[start] = replace(hour, counted=())
                self._unstored.add(start)
        self.save()


def _of_one(result: BidResult) -> ModelBids:
    return ModelBids(
        model=result.gpu_model or "any",
        denom=result.winning_price.denom,
        won=int(result.won),
        lost=int(not result.won),
        our_prices=(round(result.our_price.amount / result.gpus, 3),),
        winning_prices=(round(result.winning_price.amount / result.gpus, 3),),
    )


def _merged(parts: Iterable[ModelBids], most_prices: int | None = None) -> tuple[ModelBids, ...]:
    """Returns one entry for each model and denomination, the one with the most bids first."""
    sums: dict[tuple[str, str], ModelBids] = {}
    for part in parts:
        if known := sums.get((part.model, part.denom)):
            part = replace(
                part,
                won=known.won + part.won,
                lost=known.lost + part.lost,
                our_prices=(known.our_prices + part.our_prices)[:most_prices],
                winning_prices=(known.winning_prices + part.winning_prices)[:most_prices],
            )
        sums[part.model, part.denom] = part
    return tuple(sorted(sums.values(), key=lambda each: -each.won - each.lost))


def market_lines(summary: MarketSummary) -> Iterator[str]:
    rate = " and ".join(map(str, summary.daily_earnings)) or "nothing"
    yield f"Open leases pay {rate} a day."
    for each in summary.models:
        yield (
            f"{each.model}: {each.won:,} won, {each.lost:,} lost. Median for a GPU-hour: "
            f"our bid {each.hourly(each.our_prices)}, the winning one "
            f"{each.hourly(each.winning_prices)}."
        )


def market_row(summary: MarketSummary) -> Row:
    """Amounts are in the chain's own unit, `denom`."""
    return {
        "daily_earnings": [
            {"denom": rate.denom, "amount": round(rate.amount)} for rate in summary.daily_earnings
        ],
        "models": [
            {
                "model": each.model,
                "denom": each.denom,
                "won": each.won,
                "lost": each.lost,
                "our_price_per_gpu_hour": round(each.hourly(each.our_prices).amount),
                "winning_price_per_gpu_hour": round(each.hourly(each.winning_prices).amount),
            }
            for each in summary.models
        ],
    }


def chain_lines(cluster: Cluster) -> Iterator[str]:
    """Yields what one pass has read of the chain, for `check`."""
    if not (chain := cluster.chain) or not cluster.knows("chain"):
        return
    created = [order for order in chain.orders if order.created_at]
    yield (
        f"The RPC node is in sync, at block {chain.height:,}. The latest blocks have "
        f"{counted(len(created), 'new order')}, and "
        f"{counted(sum(order.has_our_bid for order in created), 'bid')} of this provider on them."
    )
    if not chain.wallet:
        yield "The provider's account was not read: set chain.provider_address."
        return
    funds = Coin(chain.wallet.balances.get("uakt", 0), "uakt")
    models = _merged(_of_one(result) for result in chain.results if result.gpus)
    yield f"The wallet has {funds} to spend."
    yield from market_lines(
        MarketSummary(daily_earnings=tuple(chain.daily_earnings), models=models)
    )
