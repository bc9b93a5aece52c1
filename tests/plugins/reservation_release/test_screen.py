"""The bid screen's rules, and that it fails open."""

import sys
import threading
from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import (
    Bid,
    Cluster,
    ConfigError,
    Finding,
    Order,
    OrderUnit,
    ProviderStatus,
    Reservation,
    Resources,
    hookimpl,
)
from akash_ext.config_reader import config_from
from akash_ext.hooks.loader import load_plugins
from akash_ext.hooks.memory import Memories
from akash_ext.hooks.screens import BidScreen
from akash_ext.hooks.tracker import Tracker
from akash_ext.kube.store import Store
from akash_ext.sources.provider.bids import OpenBids
from akash_ext.sources.world import World
from akash_ext.stored import SHAPES
from akash_ext.testing import (
    START,
    Replay,
    make_inventory,
    make_lease_id,
    make_node,
    make_pod,
    make_status,
)
from akash_ext_inventory_gate import InventoryGate
from akash_ext_reservation_release import ReservationRelease

ALICE, BOB = "akash1alice", "akash1bob"


def order(owner=ALICE, gpus=1, count=1, model=None):
    unit = OrderUnit(resources=Resources(cpu=1000, gpu=gpus), count=count, gpu_model=model)
    return Order(owner=owner, units=(unit,))


def start(others=None, **settings):
    replay = Replay({**(others or {}), "reservation-release": ReservationRelease(**settings)})
    inventory = make_inventory([make_node(), make_node("node2")])
    replay.put(inventory=inventory, status=make_status(inventory))
    return replay


def test_a_newcomer_may_order_everything_and_without_the_spam_rule_twenty_times():
    assert start().screen(order(gpus=8, count=2)) is None
    replay = start(tighten_on_spam=False)
    assert [replay.screen(order(gpus=8, count=2)) for _ in range(20)] == [None] * 20
    assert "cap of 20" in replay.screen(order())
    assert replay.screen(order(BOB)) is None


def test_the_lists():
    assert "deny list" in start(deny=frozenset([BOB])).screen(order(BOB))
    replay = start(allow=frozenset([ALICE]), allow_only=True, max_open_bids=1, newcomer_share=0)
    assert [replay.screen(order()) for _ in range(3)] == [None] * 3
    assert "allow list" in replay.screen(order(BOB))
    assert replay.screen(order(None)) is None


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ({"deny": ["AKASH1BOB"]}, "deny"),
        ({"allow": [BOB], "deny": [BOB]}, "both"),
        ({"allow_only": True}, "every order"),
        ({"newcomer_share": 50}, "newcomer_share"),
        ({"max_open_bids": -1}, "max_open_bids"),
    ],
)
def test_nonsense_in_the_settings_is_refused(table, named):
    with pytest.raises(ConfigError, match=named):
        load_plugins(config_from({"plugins": {"reservation-release": table}}, "a test"), {})


@pytest.mark.parametrize("ended", [{"outcome": "won"}, {"outcome": "closed", "held": False}])
def test_a_bid_that_the_log_shows_ended_no_longer_counts(ended):
    replay = start(max_open_bids=1)
    first, second = (replace(order(), id=f"{ALICE}/{n}/1/1", held=True) for n in (1, 2))
    replay.put(orders=(first,))
    assert replay.screen(order()) is None
    replay.put(orders=(replace(first, bid_at=START), second))
    assert replay.screen(order())

    replay.put(orders=(replace(first, bid_at=START, **ended), second))
    assert replay.screen(order()) is None


def test_without_status_no_bid_is_held_against_anyone():
    replay = start(max_open_bids=1)
    replay.screen(order())
    replay.set_source("provider", "unknown")
    assert replay.screen(order()) is None


def test_newcomers_share_one_allowance_and_a_former_tenant_may_go_beyond():
    replay = start(newcomer_share=0.5)
    replay.start_lease("lease1", make_lease_id(owner=ALICE))
    replay.end_lease("lease1")
    replay.restart()

    assert "50% of the unleased gpu" in replay.screen(order("akash1new1", gpus=8, count=2))
    assert replay.screen(order(ALICE, gpus=8, count=2)) is None
    assert replay.screen(order("akash1new2", gpus=6)) is None
    assert replay.screen(order("akash1new3", gpus=3))
    assert replay.screen(order("akash1new4", gpus=2)) is None
    assert replay.screen(order("akash1new5", gpus=0)) is None


class Faulty:
    def __init__(self, node):
        self.node = node

    @hookimpl
    def inventory_gate(self):
        details = {"gpus_unsellable": True}
        return [Finding(code="bad", severity="info", message="", node=self.node, details=details)]


@pytest.mark.parametrize(
    ("asked", "refused"),
    [
        (order(gpus=8), False),
        (order(gpus=8, model="A100"), False),
        (order(gpus=0, count=100), False),
        (order(gpus=8, count=2), True),
        (order(gpus=5, count=2), True),
        (replace(order(), units=order(gpus=5).units * 2), True),
    ],
)
def test_no_bid_on_gpus_that_only_a_faulty_node_has(asked, refused):
    assert bool(start({"faulty": Faulty("node2")}).screen(asked)) == refused
    assert start({"faulty": Faulty("node2")}, screen_gpus=False).screen(asked) is None
    assert start({"faulty": Faulty("not-on-offer")}).screen(asked) is None


@pytest.mark.parametrize(("faulty_has", "refused"), [("h100", True), ("a100", False)])
def test_a_model_counts_against_an_order_only_if_a_faulty_node_has_it(faulty_has, refused):
    """Before v0.6.2 the price script is told only the last of the models that would do."""
    replay = start({"faulty": Faulty("node2")})
    sound, faulty = replay.cluster.inventory.nodes
    nodes = (sound, replace(faulty, gpu_models=(faulty_has,) * 8))
    replay.put(inventory=replace(replay.cluster.inventory, nodes=nodes))
    assert bool(replay.screen(order(model="h100"))) == refused


def test_two_leases_with_one_pod_name_leave_the_free_gpus_of_their_node_for_rent():
    replay = Replay({"inventory-gate": InventoryGate(), "screen": ReservationRelease()})
    replay.put(make_node(), make_pod("kube-proxy-1", namespace="other", service=""))
    replay.put(make_pod("db-0", gpus=1))
    inventory = make_inventory(replay.cluster.nodes.values())
    replay.put(make_pod("db-0", gpus=1, namespace="lease2"))
    replay.put(inventory=inventory, status=make_status(inventory))
    replay.advance(60)
    assert replay.findings("usage-miscounted")

    assert "node1" in replay.screen(order(gpus=7))
    assert replay.screen(order(gpus=4)) is None
    assert replay.screen(order(BOB, gpus=3))
    assert replay.screen(order(BOB, gpus=2)) is None


def test_no_bid_on_a_count_that_has_wrapped():
    replay = start()
    sound, other = replay.cluster.status.nodes
    wrapped = replace(other, available=Resources(gpu=2**64 - 1))
    replay.put(status=ProviderStatus(nodes=(sound, wrapped)))
    assert "node2" in replay.screen(order(gpus=8, count=2))


def test_a_flood_of_refusals_pushes_out_no_open_bid():
    replay = start(deny=frozenset([BOB]), max_open_bids=1)
    replay.screen(order())
    for _ in range(300):
        replay.screen(order(BOB))
    assert len(replay.cluster.bids) == 201
    assert replay.screen(order())


@pytest.mark.parametrize("mistake", ["raises", "exits", "rubbish", "hangs"])
def test_a_plugin_that_fails_refuses_nothing_and_silences_no_other(mistake):
    over = threading.Event()

    class Broken:
        @hookimpl
        def screen_bid(self):
            mistakes = {"raises": lambda: 1 / 0, "exits": sys.exit, "hangs": over.wait}
            return mistakes.get(mistake, lambda: True)()

    given = {"broken": Broken(), "lists": ReservationRelease(deny=frozenset([BOB]))}
    config, store = config_from({}, "a test"), Store(SHAPES)
    plugins, world = (
        load_plugins(config, given, installed_too=False),
        World(config, lambda: START, ()),
    )
    tracker = Tracker(store, print)
    screen = BidScreen(plugins, world, tracker, Memories(store, tracker))

    def ask(owner):
        return screen.refusal(order(owner))

    try:
        assert (ask(ALICE), ask(BOB)) == (None, "the owner is on the deny list")
        assert list(screen.failures) == ["broken"]
    finally:
        over.set()


def still_open(tracker, bids, pending, leases=None):
    status = ProviderStatus(pending=tuple(Reservation(resources=each) for each in pending))
    cluster = Cluster(bids=tuple(bids), leases=leases or {})
    return [bid.open for bid in tracker.settled(cluster, status, START + timedelta(seconds=10))]


def bid(second, owner=ALICE, gpus=1):
    return Bid(order=order(owner, gpus), at=START + timedelta(seconds=second), open=True)


def test_status_alone_tells_which_bids_are_open():
    bids = [bid(1), bid(2), bid(3, gpus=2), bid(4, BOB, gpus=3), bid(11, gpus=4)]
    pending = [order(gpus=gpus).total for gpus in (1, 1, 2, 3)]
    tracker = OpenBids()
    assert still_open(tracker, bids, pending) == [True] * 5

    won = {"lease1": make_lease_id(owner=BOB)}
    left = [pending[0], pending[3]]
    assert still_open(tracker, bids, left, won) == [False, True, False, False, True]


def test_a_bid_is_followed_although_the_script_was_told_larger_amounts():
    tracker, committed = OpenBids(), Resources(cpu=500, gpu=1)
    assert still_open(tracker, [bid(1)], [committed]) == [True]
    assert still_open(tracker, [bid(1)], [Resources(cpu=100)]) == [False]
