"""Why the provider does not bid, from its log in each of its formats."""

import itertools
import json

import pytest

from akash_ext import Host, load_config
from tests.cli.command import akash_ext
from tests.rig import eventually
from tests.sources.provider_logs import INVENTORY, OWNER, RESOURCE, STYLES, Log

PRICING, BIDDING = "error calculating price", "bid failed"
EMPTY = "spendable balance 0uakt is smaller than 500000uakt: insufficient funds"


class Story(Log):
    def __init__(self, save, **style):
        super().__init__(**style)
        self._save, self._dseqs = save, itertools.count(1)

    def new(self):
        return f"{OWNER}/{next(self._dseqs)}/1/1"

    def fail(self, message, err=None, times=1):
        for order in (self.new() for _ in range(times)):
            self.reserve(order)
            self.say(message, level="E", order=order, **({"err": err} if err else {}))
            self.say("shutting down", order=order)
            self.say("unreserve capacity complete", INVENTORY, order=order)

    def succeed(self):
        self.reserve(order := self.new())
        self.bid(order)
        return order

    def report(self):
        return Host(load_config({})).check([self._save(self.text)])

    def findings(self):
        return [each for each in self.report().findings if each.plugin == "bid-watch"]


@pytest.fixture(params=STYLES.values(), ids=STYLES)
def log(request, save):
    return Story(save, **request.param)


@pytest.mark.parametrize(
    ("message", "error", "reason", "severity"),
    [
        (PRICING, "exit status 127: script failure bc: not found\n", "script-failed", "critical"),
        (PRICING, "exit status 1: script failure jq: error", "script-failed", "critical"),
        (PRICING, "context deadline exceeded", "script-failed", "critical"),
        (
            PRICING,
            "exit status 2: script failure akash-ext: no price script",
            "script-failed",
            "critical",
        ),
        (PRICING, "exit status 1: script failure ", "script-refused", "warning"),
        (PRICING, "exit status 1: script failure x is not whitelisted", "script-refused", "info"),
        (PRICING, "exit status 1: script failure akash-ext: the owner is", "screen", None),
        ("Price too high, not bidding", None, "price-too-high", "info"),
        ("Unsupported Denomination", None, "denomination", None),
        ("unable to fulfill: group volumes count exceeds (21 > 20)", None, "unsupported", None),
        (BIDDING, EMPTY, "wallet-empty", "critical"),
        (BIDDING, "account sequence mismatch, expected 9, got 8", "sequence-mismatch", "critical"),
        (BIDDING, "out of gas in location: WriteFlat", "fee-too-low", "critical"),
        ("fetching group", "post failed: connection refused", "chain-unreachable", "critical"),
        (BIDDING, "order requires reclamation but bid does not offer it", "reclamation", "info"),
        (BIDDING, "reclamation window shorter than order minimum", "reclamation", "info"),
        (BIDDING, "reclamation window outside governance bounds", "window-invalid", "critical"),
        (BIDDING, "something new", "chain-error", "critical"),
        (BIDDING, "failed to execute message: order not open", "order-gone", None),
    ],
)
def test_sixty_orders_fail_for_one_reason(log, message, error, reason, severity):
    log.fail(message, error, times=60)
    report = log.report()
    assert {order.reason for order in report.cluster.orders} == {reason}
    declined = [{"reason": reason, "orders": 60}]
    assert report.as_dict()["bidding"] == {"seen": 60, "bid": 0, "won": 0, "declined": declined}
    said = [(f.severity, f.message[:21]) for f in report.findings if f.code == "bids-failing"]
    assert said == [(severity, "0 bids on 60 orders: ")] * bool(severity)


def test_ordinary_declines_alarm_nobody_and_do_not_hide_a_fault(log):
    for _ in range(60):
        log.decline(log.new())
    assert [(f.severity, f.details["reason"]) for f in log.findings()] == [("info", "attributes")]
    for _ in range(5):
        assert "critical" not in [each.severity for each in log.findings()]
        log.fail(BIDDING, EMPTY)
        for _ in range(300):
            log.decline(log.new())
    [found] = log.findings()
    assert found.message.startswith("0 bids on 1,565 orders: the wallet is empty.")

    log.end(log.succeed(), "won")
    bidding = log.report().cluster.bidding
    assert (log.findings(), bidding.seen, bidding.bid, bidding.won) == ([], 1566, 1, 1)


def test_an_error_shows_no_key_of_an_rpc_node_and_cannot_name_another_order(log):
    log.fail(BIDDING, f'post failed: Post "https://me:pw@rpc.test/key?a=b" order={OWNER}/99/1/1', 5)
    [found] = log.findings()
    assert 'Post "https://rpc.test" ' in found.message
    assert f"{OWNER}/99/1/1" not in [order.id for order in log.report().cluster.orders]


@pytest.mark.parametrize(
    ("gpus", "held", "short"),
    [((1, 0), 0, "gpu"), ((3, 0), 1, "gpu"), ((2, 2), 0, "the GPU model, a storage class")],
)
def test_an_order_that_finds_no_room_says_of_what(log, gpus, held, short):
    size = {"cpu": 64_000, "memory": 2**40, "storage_ephemeral": 2**40}
    nodes = [{"name": f"n{n}", "available": size | {"gpu": gpu}} for n, gpu in enumerate(gpus)]
    dump = json.dumps({"nodes": nodes}, separators=(",", ":"))
    log.say(f"cluster resources dump={dump}", INVENTORY, "D")
    for _ in range(held):
        log.succeed()
    asked = json.dumps([{"resource": RESOURCE, "count": 2}], separators=(",", ":"))
    log.say(f"reservation requested. order={(id := log.new())}, resources={asked}", INVENTORY, "D")
    log.say("reserving resources", level="E", order=id, err="insufficient capacity")
    [order] = (each for each in log.report().cluster.orders if each.id == id)
    assert (order.reason, order.detail[: len(short)]) == ("capacity", short)


def test_a_lease_that_is_given_up_and_a_bid_that_cannot_be_closed(log):
    order = log.succeed()
    log.say("closing bid", level="D", order=order)
    assert log.findings() == []
    log.say("closing bid", level="E", order=order, err="failed: unknown lease for bid")
    assert [(f.code, f.severity) for f in log.findings()] == [("bid-not-closed", "info")]

    log.say("closing bid", level="E", order=log.succeed(), err=EMPTY)
    log.say("deployment failed.  closing lease.", INVENTORY, "E", lease=f"{order}/akash1provider")
    unclosed, given_up = log.findings()
    assert (unclosed.severity, "insufficient funds" in unclosed.message) == ("warning", True)
    assert (given_up.code, given_up.details["lease"]) == ("lease-given-up", order)


def test_check_prints_the_counts_and_each_orders_reason(log, save):
    log.fail(BIDDING, EMPTY, times=6)
    checked = akash_ext("check", save(log.text))
    assert "6 seen, 0 bid on, 0 won. Declined: 6 wallet-empty." in checked.stdout
    assert (checked.returncode, checked.stdout.count("wallet-empty")) == (1, 7)


def test_live_a_broken_script_is_told_counted_and_over_with_the_next_bid(rig):
    rig.add_node("node1", gpus=8)
    (script := rig.folder / "price.sh").write_text("#!/bin/sh\nno-such-program\n")
    script.chmod(0o755)
    provider = rig.start_provider(price_script=script)
    product = rig.start_product()
    provider.order(gpu=9)
    for _ in range(5):
        provider.order(cpu="0.1")
    assert "the price script fails" in product.wait_for_finding("bids-failing")["message"]

    script.write_text("#!/bin/sh\necho 1\n")
    provider.order(cpu="0.1").win()
    eventually(lambda: product.findings("bids-failing"), equals=[])

    def served():
        lines = product.get("/metrics").text.splitlines()
        return {
            each.removeprefix("akash_ext_bid_watch_orders_")
            for each in lines
            if "bid_watch_" in each and each[0] != "#"
        }

    declined = {'declined{reason="script-failed"} 5.0', 'declined{reason="capacity"} 1.0'}
    eventually(served, equals={"seen 7.0", "bid 1.0", "won 1.0", *declined})
    assert json.loads(product.command("check", "--json").stdout)["orders"][0]["detail"] == "gpu"
