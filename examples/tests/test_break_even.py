from break_even import BreakEven

from akash_ext import Coin, Metric
from akash_ext.testing import Replay, make_chain, make_chain_lease


def test_income_below_the_costs_is_a_warning_until_more_is_seen(server):
    replay = Replay({"income": BreakEven(f"{server.url}/akt", usd_a_day=50, for_seconds=0)})
    prices = {"a/1/1/1": Coin(1000, "uakt"), "a/2/1/1": Coin(500, "uact")}
    leases = {id: make_chain_lease(price=price) for id, price in prices.items()}
    replay.put(chain=make_chain(leases=leases))
    server.pages["/akt"] = '{"akash-network": {"usd": 2.5}}'
    replay.poll()
    assert replay.metrics("usd_a_day") == [Metric("usd_a_day", 42.37)]
    assert "pay $42 a day" in replay.findings("below-cost")[0].message

    server.pages.clear()
    replay.poll()
    assert (replay.metrics(), len(replay.findings("below-cost"))) == ([], 1)

    replay.put_reading("income/akt", 4)
    assert replay.findings() == []
