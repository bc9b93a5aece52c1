"""A fault that depends on probes follows them, and one tenant's faults cost one node at most."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import Hold, Impact, Order, OrderUnit, Resources
from akash_ext.testing import make_inventory, make_lease_id, make_pod, make_status
from akash_ext_reservation_release import ReservationRelease
from tests.host.support import Saying, finding
from tests.plugins.gpu_health.scene import ALL_ACTIONS, DAY, Scene


def confirmed(**options):
    scene = Scene(**options)
    scene.xid(119)
    scene.probe("hung")
    assert scene.the("gpu-fault").severity == "critical"
    return scene


@pytest.mark.parametrize("outcome", ["hung", "failed"])
def test_a_bad_probe_confirms_no_old_xid(outcome):
    scene = Scene()
    scene.xid(119)
    scene.advance(16 * 60)
    scene.probe(outcome)
    assert (scene.the("gpu-fault").severity, scene.cordoned) == ("warning", False)
    scene.xid(119)
    scene.probe(outcome)
    assert scene.cordoned


def test_a_confirmed_fault_lasts_while_the_probes_are_bad():
    scene = confirmed()
    for outcome in ("failed", "hung"):
        scene.advance(DAY)
        scene.probe(outcome)
        assert scene.cordoned


@pytest.mark.parametrize(
    "card", [{"probe_error": 10}, {"readings_failed": True}, {"recovery_action": 1}], ids=str
)
def test_the_other_cards_answering_is_no_good_probe_of_this_one(card):
    scene = confirmed()
    scene.probe(**card)
    assert scene.cordoned


def test_an_xid_that_no_probe_confirms_ends_with_a_good_probe_after_15_minutes():
    scene = Scene()
    scene.xid(119)
    scene.advance(16 * 60)
    assert scene.codes() == ["gpu-fault"]
    scene.probe()
    assert scene.codes() == ["gpu-notice"]


def test_the_same_xid_after_a_recovery_is_a_fault_again():
    scene = confirmed()
    scene.probe()
    scene.xid(119)
    assert (scene.the("gpu-fault").severity, scene.cordoned) == ("warning", False)
    scene.probe("failed")
    assert scene.cordoned


def test_a_lost_card_still_needs_its_reboot():
    scene = confirmed()
    scene.xid(79)
    scene.advance(DAY)
    scene.probe()
    assert scene.cordoned
    assert len(scene.the("gpu-fault").details["xids"]) == 2


def test_faults_that_passed_by_themselves_condemn_no_hardware():
    scene = Scene()
    for _ in range(5):
        scene.xid(119)
        scene.probe("hung")
        assert scene.cordoned
        scene.probe()
    assert [each.finding.code for each in scene.changes].count("replace-hardware") == 0


@pytest.mark.parametrize("agent", [{"silent": True}, {"probe": "off"}], ids=str)
def test_when_no_more_probes_come_pods_may_test_the_node(agent):
    scene = confirmed()
    scene.report(**agent)
    scene.advance(31)
    fault = scene.the("gpu-fault")
    assert (fault.severity, fault.impact.gpus_unsellable, scene.cordoned) == (
        "critical",
        False,
        False,
    )
    scene.reject()
    assert scene.cordoned


def refusal(scene, nodes):
    """Of an order for that many whole nodes."""
    inventory = make_inventory(scene.cluster.nodes.values())
    scene.put(inventory=inventory, status=make_status(inventory))
    unit = OrderUnit(resources=Resources(gpu=7), count=nodes)
    return scene.screen(Order(owner="akash1honest", units=(unit,)))


def provoke(scene, node, owner):
    scene.start_lease(f"on-{node}", make_lease_id(dseq=int(node[4:]), owner=owner))
    scene.put(pod := make_pod(namespace=f"on-{node}", gpus=1, node=node))
    scene.card(node=node, pod_uids=(pod.uid,))
    scene.xid(119, node=node)
    scene.report(node, probe="hung", probed_at=scene.now)


@pytest.mark.parametrize("allow", [(), ALL_ACTIONS], ids=["watching", "acting"])
def test_one_tenant_withholds_one_node_and_nothing_once_the_probes_are_good(allow):
    screen = ReservationRelease(tighten_on_spam=False)
    scene = Scene(10, allow=allow, others={"reservation-release": screen})
    for node in reversed(scene.cluster.nodes):
        provoke(scene, node, "akash1noisy")
        scene.end_lease(f"on-{node}")
    assert len(scene.findings("gpu-fault")) == 10
    assert refusal(scene, 9) is None
    assert sum(node.held for node in scene.cluster.nodes.values()) == (1 if allow else 0)
    assert allow or refusal(scene, 10).endswith(": node1")

    scene.advance(5)
    for name, node in scene.cluster.nodes.items():
        scene.change_node(name, agent=replace(node.agent, probe="ok", probed_at=scene.now))
    assert not any(node.held for node in scene.cluster.nodes.values())
    assert refusal(scene, 10) is None


def test_faults_under_different_tenants_all_count():
    scene = Scene(3, allow=(), others={"reservation-release": ReservationRelease()})
    for node in scene.cluster.nodes:
        provoke(scene, node, f"akash1{node}")
    assert refusal(scene, 1).endswith("node1, node2, node3")


def test_a_miscount_on_the_same_nodes_does_not_lift_the_tenants_cap():
    impact = Impact(gpus_unsellable=True, only_miscounted=True)
    counter = Saying(*(finding(node=f"node{n}", impact=impact) for n in (1, 2, 3)))
    scene = Scene(
        allow=(), others={"counter": counter, "reservation-release": ReservationRelease()}
    )
    for node in scene.cluster.nodes:
        provoke(scene, node, "akash1noisy")
    assert refusal(scene, 2) is None


def test_a_tenant_whose_pod_is_gone_before_the_xid_is_reported_is_still_capped():
    scene = Scene(allow=(), others={"reservation-release": ReservationRelease()})
    for node in scene.cluster.nodes:
        scene.start_lease(f"on-{node}", make_lease_id(dseq=int(node[4:]), owner="akash1noisy"))
        scene.put(pod := make_pod(namespace=f"on-{node}", gpus=1, node=node))
        scene.end_lease(f"on-{node}")
        scene.card(node=node, pod_uids=(pod.uid,))
        scene.xid(119, node=node)
        scene.report(node, probe="hung", probed_at=scene.now)
    assert len(scene.findings("gpu-fault")) == 3
    assert refusal(scene, 2) is None


def test_cordons_for_maintenance_stay_for_faults_only_within_the_cap():
    scene = Scene(5)
    until = scene.now + timedelta(seconds=900)
    hold = Hold(kind="cordon", reason="maintenance", since=scene.now, until=until)
    for node in list(scene.cluster.nodes)[:4]:
        scene.change_node(node, unschedulable=True, hold=hold)
        scene.maintenance(node, 900)
        scene.xid(79, node=node)
    scene.advance(800)
    assert sum(node.unschedulable for node in scene.cluster.nodes.values()) == 4
    scene.advance(200)
    assert sum(node.unschedulable for node in scene.cluster.nodes.values()) == 1
