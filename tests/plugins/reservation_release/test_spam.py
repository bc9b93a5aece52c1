"""With the defaults, the screen tightens while spam lasts, and only then."""

import itertools

import pytest
from msgspec.structs import replace

from akash_ext import Order, OrderUnit, Resources
from akash_ext.testing import (
    Replay,
    make_inventory,
    make_lease_id,
    make_node,
    make_pod,
    make_status,
)
from akash_ext_reservation_release import ReservationRelease
from tests.plugins.reservation_release.test_wrapper import WRAPPER
from tests.rig import OWNER, eventually

RETURNING = "akash1tenant"


class Market(Replay):
    """16 GPUs, and a provider whose log tells of each order."""

    def __init__(self, leased=0, **settings):
        super().__init__({"screen": ReservationRelease(**settings)})
        self.put(make_node("node1"), make_node("node2"), orders=())
        self.start_lease("lease1", make_lease_id(owner=RETURNING))
        self.put(*(make_pod(f"web-{n}", gpus=1, node=f"node{n % 2 + 1}") for n in range(leased)))
        self.free, self._numbers = 16 - leased, itertools.count()
        inventory = make_inventory(self.cluster.nodes.values())
        self.put(inventory=inventory, status=make_status(inventory))

    def order(self, gpus, owner=None):
        """Gives `bid`, `screen` or `capacity`."""
        owner = owner or f"akash1new{next(self._numbers)}"
        order = Order(owner=owner, units=(OrderUnit(resources=Resources(gpu=1), count=gpus),))
        fits = gpus <= self.free - sum(o.total.gpu for o in self.cluster.orders if o.held)
        if reason := "capacity" if not fits else self.screen(order) and "screen":
            order = replace(order, outcome="declined", reason=reason, ended_at=self.now)
        else:
            order = replace(order, held=True, bid_at=self.now)
        self.put(orders=(*self.cluster.orders, order))
        return reason or "bid"

    def end_bids(self, outcome="timeout"):
        orders = self.cluster.orders
        self.put(
            orders=tuple(replace(o, held=False, outcome=outcome) if o.held else o for o in orders)
        )

    def spam(self, seconds, owner=None):
        answers = []
        for _ in range(seconds // 5):
            answers.append(self.order(self.free, owner))
            self.advance(5)
        return answers


@pytest.mark.parametrize("owner", [None, "akash1spammer", RETURNING])
def test_spam_gets_one_bid_and_no_more_until_it_has_stopped(owner):
    market = Market()
    assert market.spam(300, owner) == ["bid"] + ["capacity"] * 59
    [found] = market.findings("order-spam")
    assert found.message.startswith("Unaccepted bids hold 16 GPUs, most of it for akash1")

    market.end_bids()
    assert set(market.spam(1800, owner)) == {"screen"}
    assert market.findings("order-spam")[0].details["refused"] == 360
    assert market.order(4) == "bid"
    assert market.order(12, RETURNING) == ("screen" if owner == RETURNING else "bid")

    market.end_bids("lost")
    market.advance(400)
    assert (market.findings("order-spam"), market.order(16)) == ([], "bid")
    assert [c.kind for c in market.changes if c.finding.code == "order-spam"] == [
        "opened",
        "closed",
    ]


@pytest.mark.parametrize("seconds", [5, 300])
def test_orders_that_are_dropped_before_the_next_are_spam_too(seconds):
    market, answers = Market(), []
    for _ in range(4):
        answers.append(market.order(16))
        market.advance(seconds)
        market.end_bids("closed")
    assert answers == ["bid"] * 3 + ["screen"]


def test_large_orders_that_go_to_other_providers_are_business():
    market = Market()
    for _ in range(10):
        assert market.order(16) == "bid"
        market.advance(20)
        assert market.order(1) == "capacity"
        market.end_bids("lost")
    assert [c for c in market.changes if c.finding.code == "order-spam"] == []


def test_tenants_bids_neither_prolong_spam_nor_make_them_its_suspect():
    market = Market()
    market.spam(60, "akash1spammer")
    market.end_bids()
    for _ in range(3):
        assert market.order(9, RETURNING) == "bid"
        assert {each.details["owner"] for each in market.findings("order-spam")} <= {
            "akash1spammer"
        }
        market.advance(200)
        market.end_bids()
    assert market.findings("order-spam") == []


def test_a_suspect_whose_large_order_becomes_a_lease_is_cleared():
    market = Market()
    market.order(16, RETURNING)
    market.spam(20)
    assert market.findings("order-spam")
    market.end_bids("lost")
    assert (market.findings("order-spam"), market.order(16, RETURNING)) == ([], "bid")


def test_a_crowd_for_the_last_gpu_is_no_spam():
    market = Market(leased=15)
    assert market.spam(60) == ["bid"] + ["capacity"] * 11
    market.end_bids()
    assert (market.findings("order-spam"), market.order(1)) == ([], "bid")


@pytest.mark.parametrize(
    "settings", [{"tighten_on_spam": False}, {"allow": frozenset({"akash1big"})}]
)
def test_an_operator_can_turn_it_off_or_exempt_an_owner(settings):
    market = Market(**settings)
    market.spam(60, "akash1big")
    market.end_bids()
    assert market.order(16, "akash1big") == "bid"
    assert len(market.findings("order-spam")) == ("allow" not in settings)


def test_on_a_cluster_with_the_wrapper_and_no_tuning(rig):
    rig.add_node("node1", gpus=8)
    rig.add_lease(owner=OWNER)
    (script := rig.folder / "price.sh").write_text(WRAPPER.read_text() + "echo 1\n")
    script.chmod(0o755)
    provider = rig.start_provider(price_script=script)
    product = rig.start_product()
    provider.script_environment = {"AKASH_EXT_URL": product.url}

    first, *others = (provider.order(f"akash1spam{number}", gpu=8) for number in range(4))
    assert [each.state for each in (first, *others)] == ["open"] + ["no-capacity"] * 3
    assert product.wait_for_finding("order-spam")["details"]["owner"] == "akash1spam0"
    first.time_out()
    eventually(lambda: provider.available("gpu"), equals=8)
    assert provider.order("akash1spam9", gpu=8).state == "declined"
    eventually(lambda: provider.available("gpu"), equals=8)
    assert provider.order(OWNER, gpu=8).state == "open"
    eventually(lambda: "akash_ext_reservation_release_refusals 1.0" in product.get("/metrics").text)
