"""The sums of bids and earnings that `report` and the page show."""

from datetime import timedelta

from akash_ext import Cluster, Coin, Source
from akash_ext.kube.store import Store
from akash_ext.reporting.market import (
    MARKET,
    Market,
    MarketHour,
    chain_lines,
    market_lines,
    market_row,
)
from akash_ext.testing import START, make_chain, make_chain_lease
from tests.plugins.chain_watch.test_chain_watch import result

HOUR = timedelta(hours=1)


def cluster(*results, state="ok"):
    chain = make_chain(results=results, leases={"a/1/1/1": make_chain_lease()})
    return Cluster(chain=chain, sources={"chain": Source(name="chain", state=state)})


def test_each_result_counts_once_through_a_restart():
    store = Store({MARKET: MarketHour})
    market = Market(store)
    market.note(cluster(result(1), result(9, gpus=0)), START)
    market.save()
    market = Market(store)
    won = result(2, won=True, winning_price=Coin(2600, "uact"))
    for hours in (1, 1.5, 8):
        market.note(cluster(result(1), won, result(3)), START + hours * HOUR)

    summary = market.summary(START, START + 9 * HOUR)
    assert list(market_lines(summary)) == [
        "Open leases pay 1.41 AKT a day.",
        "h100: 1 won, 2 lost. Median for a GPU-hour: our bid 0.765081 ACT, the winning one "
        "0.588524 ACT.",
    ]
    assert market_row(summary)["models"][0]["winning_price_per_gpu_hour"] == 588_524
    assert market.summary(START + 2 * HOUR, START + 9 * HOUR).models == ()
    assert market.summary(START - 9 * HOUR, START - HOUR) is None


def test_a_busy_day_is_written_twice_an_hour_at_most_and_is_forgotten(monkeypatch):
    store, writes = Store({MARKET: MarketHour}), []
    market, put = Market(store), store.put
    monkeypatch.setattr(store, "put", lambda *record: put(*record) or writes.append(record))
    for minute in range(24 * 60):
        now = START + timedelta(minutes=minute)
        market.note(cluster(result(minute, at=now)), now)
    assert len(writes) <= 48
    (model,) = market.summary(START, now).models
    assert (model.lost, len(model.winning_prices)) == (24 * 60, 240)
    market.forget_old(now + timedelta(days=91))
    assert store.read(MARKET) == {}


def test_an_unknown_chain_is_neither_summed_nor_described():
    market, unknown = Market(Store({MARKET: MarketHour})), cluster(result(1), state="unknown")
    market.note(unknown, START)
    assert (market.summary(START, START + HOUR), list(chain_lines(unknown))) == (None, [])
    assert "The wallet has 100 AKT to spend." in chain_lines(cluster(result(1)))
