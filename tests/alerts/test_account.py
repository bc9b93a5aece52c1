"""The one account of the GPUs, the headline that shows it, and the costs that come from it."""

import pytest
from msgspec.structs import replace

from akash_ext import Bidding, Inventory, Order, OrderUnit, ProviderStatus, Resources
from akash_ext.reporting.period import gpu_lines
from akash_ext.testing import make_inventory, make_node, make_pod, make_status
from tests.alerts.night import OWNER, Night, line

EIGHT = Resources(gpu=8)
EMPTY_WALLET = {"wallet-empty": 60}


def offer(night, change=lambda inventory: inventory, **status):
    inventory = change(make_inventory(night.cluster.nodes.values()))
    night.put(inventory=inventory, status=make_status(inventory, **status))


def without_models(inventory):
    first, *others = inventory.nodes
    return replace(inventory, nodes=(replace(first, gpu_models=()), *others))


def provider_pod(**fields):
    return make_pod("akash-provider-0", service="", **fields)


def lose_every_node(night):
    night.put(inventory=Inventory(), status=ProviderStatus())
    night.set_source("provider", "unknown")


def cordon_every_node(night):
    for name in night.cluster.nodes:
        night.change_node(name, unschedulable=True)


@pytest.mark.parametrize(
    ("happen", "unavailable", "unknown"),
    [
        (cordon_every_node, {"cordoned": 37}, 0),
        (lose_every_node, {"not-offered": 37}, 0),
        (lambda night: night.put(provider_stopped=True), {"provider-not-running": 37}, 0),
        (lambda night: night.put(dropped=EIGHT), {"closed-orders": 8}, 0),
        (lambda night: offer(night, ghosts=[EIGHT] * 2), {"closed-orders": 16}, 0),
        (lambda night: offer(night, without_models), {"model-unknown": 8}, 0),
        (lambda night: night.set_source("provider", "unknown"), {}, 37),
        (
            lambda night: night.put(bidding=Bidding(declined=EMPTY_WALLET, since_bid=EMPTY_WALLET)),
            {"not-bidding": 37},
            0,
        ),
        (
            lambda night: night.put(make_pod(namespace="other", service="", gpus=2)),
            {"other-workloads": 2},
            0,
        ),
    ],
)
def test_what_the_provider_would_not_bid_with_is_not_for_rent(happen, unavailable, unknown):
    night = Night(allow=[])
    assert night.headline == ("ok", "All is well")
    happen(night)

    gpus, (tone, words) = night.gpus, night.headline
    assert (gpus.unavailable, gpus.unknown, gpus.leased, gpus.total) == (
        unavailable,
        unknown,
        3,
        40,
    )
    assert tone != "ok" and f"{gpus.lost or unknown:.0f} GPUs are" in words


def test_open_bids_reserve_gpus_and_that_is_no_problem():
    offer(night := Night(), pending=[EIGHT] * 4)
    assert str(night.gpus) == "3 leased, 32 reserved, 5 for rent"
    assert night.headline[0] == "ok"


def test_the_log_counts_until_status_is_read_again():
    night = Night(allow=[])
    night.put(dropped=Resources(), status_read_at=night.now)
    night.advance(1)
    order = Order(id=f"{OWNER}/1/1/1", units=(OrderUnit(resources=EIGHT),), reserved_at=night.now)
    night.put(orders=(replace(order, held=True),))
    assert str(night.gpus) == "3 leased, 8 reserved, 29 for rent"
    night.put(orders=(replace(order, released_at=night.now),), dropped=EIGHT)
    assert night.gpus.unavailable == {"closed-orders": 8}

    night.advance(1)
    offer(night, ghosts=[EIGHT] * 2)
    night.put(status_read_at=night.now)
    assert night.gpus.unavailable == {"closed-orders": 16}
    night.advance(1)
    night.put(dropped=Resources())
    assert night.gpus.for_rent == 37


@pytest.mark.parametrize(
    "settings", [{"excluded_nodes": ["node1"]}, {"expected_gpus": {"node1": 0}}]
)
def test_a_node_that_the_admin_has_excluded_is_not_counted(settings):
    night = Night(plugins={"inventory-gate": settings})
    night.change_node("node1", unschedulable=True)
    night.wait(2 * 86400)
    assert (night.gpus.total, night.headline[0], night.chat.titles) == (32, "ok", [])


def test_a_node_without_an_agent_that_boots_without_gpus_still_has_them_expected():
    night = Night()
    night.change_node("node1", agent=None)
    night.put(make_node(gpus=0, boot_id="boot-2", ready_since=night.now))
    night.wait(9 * 86400)
    assert night.gpus.unavailable == {"not-allocatable": 8}


def test_what_is_not_monitored_is_named_until_the_admin_accepts_it():
    night = Night()
    for name in ("node1", "node3"):
        night.change_node(name, agent=None)
    assert night.headline == ("warning", "No agent watches the GPUs of node1 and node3")
    night.dismiss("no-agent node1")
    assert night.headline[1] == "No agent watches the GPUs of node3"
    night.dismiss("no-agent")
    assert night.headline[0] == "ok"
    unheard = replace(night.standing, has_recipients=False)
    assert unheard.headline([], []) == ("warning", "No alert URL is set, so nobody is alerted")


def test_an_outage_of_the_provider_costs_what_the_report_sums():
    night = Night()
    night.put(provider_pod=provider_pod(ready=False))
    night.set_source("provider", "unknown")
    night.advance(70)
    night.put(provider_pod=provider_pod())
    night.set_source("provider", "ok")

    [incident], sums = night.period().incidents, night.period().gpu_hours
    assert incident.gpu_hours == pytest.approx(37 * 70 / 3600) == sums.lost
    assert line(night.chat.notices[-1], "Cost") == "70 s, 0.7 GPU-hours unavailable."


def test_a_cost_runs_from_when_the_fault_began_and_not_from_its_confirmation():
    night = Night(allow=[])
    stale = make_inventory([make_node(gpus=0)]).nodes
    offer(night, lambda inventory: replace(inventory, nodes=(*stale, *inventory.nodes[1:])))
    night.advance(65)
    night.count()
    assert line(night.chat.notices[-1], "Cost") == "65 s, 0.1 GPU-hours unavailable."
    assert night.period().incidents[0].gpu_hours == pytest.approx(8 * 65 / 3600)


def test_time_in_which_akash_ext_was_stopped_is_named():
    night = Night()
    night.lose_card()
    night.wait(100)
    night.stop_for(180)
    night.wait(80)
    night.boot()
    night.wait(1)

    cost = (
        "6 min (3 min of it not observed), at least 0.2 GPU-hours unavailable, 2 leases affected."
    )
    assert line(night.chat.notices[-1], "Cost") == cost
    gap = "akash-ext was not running for 3 min from 2030-01-01 12:01 UTC."
    assert gap in gpu_lines(night.period())
    assert "cordon node2" in night._loop.reporting.activity.latest.actions[0].summary


def test_the_report_has_nothing_from_before_the_install():
    night = Night()
    night.wait(120)
    assert (night.period().gpu_hours.unknown, night.period().unseen_hours) == (0, 0)


def test_leases_at_risk_come_first_and_then_gpus_lost():
    night = Night(allow=["cordon"])
    night.lose_card()
    night.put(*(make_pod(namespace=f"lease{n}", node="node5") for n in range(5)))
    night.put(*(make_pod(f"dead-{n}", node="node1", phase="Failed") for n in range(9)))
    night.wait(100)
    night.change_node("node5", ready=False, ready_since=night.now, conditions={"Ready": "Unknown"})
    night.wait(30)

    first = [each.label for each in night.standing.incidents[:3]]
    assert first == ["node-down on node5", "gpu-fault on node2", "dead-pods-counted on node1"]
    assert night.headline[1].startswith("A node is down (node5), and 2 more problems. 13 GPUs are")
