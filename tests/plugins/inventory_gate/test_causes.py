"""Counts that cannot be, and differences that no restart mends."""

import pytest
from msgspec.structs import replace

from akash_ext import (
    DeleteDeadPods,
    Finding,
    InventoryStorage,
    OfferedNode,
    ProviderStatus,
    RefreshInventory,
    Resources,
    hookimpl,
)
from akash_ext.testing import Replay, make_inventory, make_node, make_pod, make_status
from akash_ext_inventory_gate import InventoryGate
from tests.plugins.inventory_gate.replayed import Site, foreign_pod

DAY = 86400
GI = 2**30


def dead_pod(name="web-dead", **fields):
    return make_pod(name, **{"gpus": 1, "phase": "Failed", "reason": "Evicted"} | fields)


def test_a_wrapped_count_opens_at_once_and_a_bounce_restarts_nothing():
    site = Site()
    site.put(make_pod(gpus=1))
    site.advertise(0)
    site.recount()
    site.wrap()
    finding = site.only("count-impossible")
    assert (finding.node, finding.severity) == ("node1", "critical")
    assert finding.details == {
        "resource": "gpu",
        "available": -1,
        "cause": "device-plugin-down",
        "gpus_unsellable": True,
    }
    site.advance(45)
    site.advertise(8)
    site.advance(1)
    site.recount()
    site.advance(DAY)
    assert (site.turns(), site.actions) == (["opened", "closed"], [])


CAUSES = {
    "device-plugin-down": lambda site: (site.advertise(0), site.recount()),
    "device-plugin-missing": lambda site: (site.advertise(0, 0), site.recount()),
    "gpu-unhealthy": lambda site: (site.advertise(7), site.recount()),
    "gpu-absent": lambda site: (site.advertise(7, 7), site.recount()),
    "dead-pods": lambda site: (site.put(dead_pod()), site.recount()),
    "foreign-workload": lambda site: (site.put(foreign_pod("miner", gpus=1)), site.recount()),
    "stale-count": lambda site: site.miscount(gpus=0),
    "miscount": lambda site: site.miscount(allocated=site.count().nodes[0].allocated * 2),
}


def full_site(**options):
    site = Site(**options)
    site.put(make_pod(gpus=8))
    site.recount()
    return site


@pytest.mark.parametrize("code", ["count-impossible", "count-clamped"])
@pytest.mark.parametrize("cause", CAUSES)
def test_each_cause_is_named_and_only_a_stale_count_is_restarted(cause, code):
    site = full_site(allow=["restart-inventory"])
    site.after_restart = lambda: None
    CAUSES[cause](site)
    if code == "count-impossible":
        site.wrap()
    site.advance(3600)
    assert site.only(code).details["cause"] == cause
    assert site.only(code).details["available"] < 0
    assert len({"count-impossible", "count-clamped"} & {*site.codes}) == 1
    assert site.restarts == (cause == "stale-count")


def test_a_node_that_came_back_smaller_than_its_leases_is_named_as_such():
    site = full_site()
    size = replace(site.cluster.nodes["node1"].allocatable, memory=8 * GI)
    site.change_node("node1", allocatable=size)
    site.recount()
    site.wrap()
    site.advance(DAY)
    details = site.only("count-impossible").details
    assert details == {"resource": "memory", "available": -24 * GI, "cause": "node-shrunk"}
    assert site.actions == []


def test_a_wrapped_count_needs_no_source_but_the_provider():
    site = full_site()
    site.put(dead_pod())
    site.recount()
    site.set_source("kubernetes", "unknown")
    site.set_source("inventory", "unknown")
    site.wrap()
    finding = site.only("count-impossible")
    assert (finding.details["cause"], finding.actions) == ("unknown", [])


@pytest.mark.parametrize(
    ("printed", "signed"),
    [
        (2**64 - 48_000, -48_000),
        (18446744073709552000, None),
        (18446744073709505000, None),
        (64_001, 64_001),
        (-5, -5),
    ],
)
def test_the_signed_figure_is_given_unless_rounding_lost_it(printed, signed):
    site = Site()
    (node,) = site.cluster.status.nodes
    node = replace(node, available=replace(node.available, cpu=printed))
    site.put(status=ProviderStatus(nodes=(node,)))
    details = site.only("count-impossible").details
    assert (details["resource"], details["available"]) == ("cpu", signed)
    assert "gpus_unsellable" not in details


def test_unnamed_nodes_each_get_a_finding_for_each_resource():
    site = Site()
    node = OfferedNode(name=None, available=Resources(gpu=2**64 - 1, memory=2**64 - GI))
    site.put(status=ProviderStatus(nodes=(node, node)))
    site.advance(DAY)
    assert [(f.code, f.node) for f in site.findings()] == [("count-impossible", None)] * 4


def test_dead_pods_are_deleted_with_their_history_kept_and_nothing_restarts():
    site = Site()
    site.put(make_pod(gpus=1), dead_pod(), dead_pod("web-dead2"))
    site.recount()
    site.advance(59)
    assert site.actions == []
    site.advance(2)
    site.recount()
    site.advance(DAY)
    assert "2 GPUs" in site.changes[0].finding.message
    assert [pod.name for pod in site.lease().pods] == ["web-0"]
    assert (site.turns(), site.restarts) == (["opened", "closed"], 0)


def test_ended_pods_that_are_not_tenants_are_reported_only_if_they_matter():
    site = Site()
    site.put(foreign_pod("job-1", phase="Succeeded"))
    site.recount()
    site.advance(3600)
    assert site.codes == []
    site.put(foreign_pod("job-2", phase="Succeeded", gpus=1))
    site.recount()
    site.advance(3600)
    assert (site.only("dead-pods-counted").severity, site.actions) == ("warning", [])


class BrokenNode:
    @hookimpl
    def gpu_health(self, node):
        about = {"node": node.name, "details": {"gpus_unsellable": True}}
        return Finding(code="gpu-fault", severity="critical", message="lost", **about)


def test_dead_pods_stay_on_a_broken_node_since_they_keep_it_from_being_sold():
    site = full_site(plugins={"broken": BrokenNode()})
    site.put(dead_pod())
    site.recount()
    site.wrap()
    site.advance(DAY)
    assert site.findings("dead-pods-counted")
    assert site.done(DeleteDeadPods) == []


def test_dead_pods_stay_while_the_node_goes_on_rejecting():
    site = Site()
    for n in range(10):
        site.put(dead_pod(f"web-{n}", reason="UnexpectedAdmissionError", created_at=site.now))
        site.recount()
        site.advance(100)
    assert site.done(DeleteDeadPods) == []
    site.advance(201)
    assert site.cluster.nodes["node1"].dead_pods == 0


def test_a_foreign_gpu_workload_is_named_and_left_alone():
    site = Site()
    site.put(foreign_pod("trainer", gpus=2), foreign_pod("dns"), make_pod(gpus=1))
    site.recount()
    site.advance(DAY)
    finding = site.only("foreign-gpu-workload")
    assert finding.details == {"pods": ["other/trainer"], "gpus": 2}
    assert "Do not mix" in finding.advice
    assert site.actions == []


@pytest.mark.parametrize(("gpus", "oversold"), [(1, True), (3, False)])
def test_a_difference_in_allocated_is_reported_and_restarts_nothing(gpus, oversold):
    site = Site()
    site.put(make_pod("db-0", gpus=1), make_pod("db-0", gpus=1, namespace="lease2"))
    site.miscount(allocated=replace(site.count().nodes[0].allocated, gpu=gpus))
    site.advance(DAY)
    finding = site.only("usage-miscounted")
    assert finding.details["gpus_unsellable"] == oversold
    assert "share a name" in finding.message
    assert site.actions == []


def test_less_on_offer_than_is_free_is_left_to_reservation_release():
    site = Site()
    site.put(status=make_status(site.count(), [Resources(gpu=2)], ghosts=[Resources(gpu=4)]))
    site.advance(DAY)
    assert site.changes == []


@pytest.mark.parametrize(
    "change",
    [
        lambda site: site.put(make_pod(gpus=2)),
        lambda site: site.put(make_node("node2")),
        lambda site: site.put(make_node(gpus=16)),
        lambda site: site.change_node("cpu1", unschedulable=True),
    ],
    ids=["offers too much", "lacks a node", "old allocatable", "has a node too many"],
)
def test_a_provider_that_is_behind_its_operator_gets_a_refresh(change):
    site = Site(make_node(), make_node("cpu1", gpus=0))
    site.on(RefreshInventory, lambda _: site.recount())
    change(site)
    site.put(inventory=site.count())
    site.advance(DAY)
    assert (site.turns(), site.turns("offer-stale")) == (["opened", "closed"],) * 2
    assert (len(site.done(RefreshInventory)), site.restarts) == (1, 0)


@pytest.mark.parametrize("size", [-GI, 2**64 - GI])
def test_negative_storage_blames_no_node(size):
    site = Site()
    site.put(status=replace(site.cluster.status, storage={"beta3": size, "beta2": GI}))
    site.advance(DAY)
    finding = site.only("storage-negative")
    assert (finding.node, finding.details) == (None, {"class": "beta3", "available": -GI})
    assert site.actions == []


def test_storage_that_is_not_offered_is_explained():
    site = Site()
    site.put(
        storage_classes={"beta1": False, "beta2": True, "beta3": True, "ram": True, "nfs": False},
        inventory=replace(site.count(), storage={"beta3": InventoryStorage(allocatable=GI)}),
        status=replace(site.cluster.status, storage={"beta3": GI}),
    )
    site.advance(DAY)
    causes = {finding.key: finding.details["cause"] for finding in site.findings()}
    assert causes == {"beta1": "unlabelled", "beta2": "not-counted"}


@pytest.mark.parametrize(
    ("cordoned", "severity", "cause"), [(True, "info", "cordoned"), (False, "warning", "reach it")]
)
def test_an_empty_offer_is_explained_by_the_other_views(cordoned, severity, cause):
    site = Site()
    site.change_node("node1", unschedulable=cordoned)
    site.put(inventory=site.count(), status=ProviderStatus())
    site.advance(DAY)
    (finding,) = site.findings()
    assert (finding.code, finding.severity, site.actions) == ("nothing-offered", severity, [])
    assert cause in finding.message


@pytest.mark.parametrize(("counted", "codes"), [(64, []), (128, ["usage-miscounted"])])
def test_a_ram_volume_that_the_operator_counts_is_no_miscount(counted, codes):
    site, pod = Site(), make_pod(gpus=1)
    site.put(replace(pod, limits=pod.limits + Resources(memory=64 * GI)))
    site.miscount(allocated=site.count().nodes[0].allocated + Resources(memory=counted * GI))
    site.advance(DAY)
    assert site.codes == codes


@pytest.mark.parametrize(("millicores", "deleted"), [(100, 24), (1000, 30)])
def test_a_tenant_whose_small_pods_keep_dying_costs_24_recounts_a_day(millicores, deleted):
    site = Site()
    for number in range(30):
        size = Resources(cpu=millicores, gpu=1)
        site.put(make_pod(f"web-{number}", phase="Failed", requests=size))
        site.recount()
        site.advance(120)
        site.recount()

    assert site.cluster.nodes["node1"].dead_pods == 30 - deleted


def test_advice_names_the_operator_as_it_is_configured():
    config = {"provider": {"namespace": "akash", "inventory_name": "counter"}}
    replay = Replay({"inventory-gate": InventoryGate}, allow=(), config=config)
    behind = make_inventory([make_node(gpus=0)])
    replay.put(make_node(), inventory=behind, status=ProviderStatus())
    replay.advance(600)

    advice = {finding.code: finding.advice for finding in replay.findings()}
    assert "kubectl -n akash rollout restart deployment/counter." in advice["gpu-count-stale"]
    assert "its connection to counter." in advice["nothing-offered"]
