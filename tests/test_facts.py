"""The rules that host and plugins share, in the cases where copies of them could disagree."""

import pytest
from msgspec.structs import replace

from akash_ext import Cluster, Finding, Hold, Impact, OfferedNode, Reservation, Resources, recall
from akash_ext.testing import START, make_node
from tests.plugins.gpu_health.scene import Scene, waiting_pod
from tests.plugins.inventory_gate.replayed import Site

MODEL = "akash.network/capabilities.gpu.vendor.nvidia.model."
MIXED = {
    "akash.network": "true",
    f"{MODEL}a100": "4",
    f"{MODEL}a100.ram.80Gi": "4",
    f"{MODEL}h100": "4",
}
NFD = {"feature.node.kubernetes.io/pci-10de.present": "true"}


def test_a_node_of_two_models_has_as_many_gpus_for_the_host_as_for_the_plugins():
    site = Site(make_node(gpus=0, labels=MIXED))
    site.advance(60)
    assert site.only("gpus-not-allocatable").details["expected"] == 8

    scene = Scene(agent=True)
    scene.put(make_node(gpus=0, labels=MIXED, agent=scene.node.agent))
    scene.fill("node2", "node3")
    scene.xid(48)
    assert (scene.cordoned, scene.node.hold.gpus) == (True, 8)
    scene.put(waiting_pod(gpus=8))
    assert not scene.cordoned


@pytest.mark.parametrize(
    ("fields", "most"),
    [
        ({"gpus": 8}, 8),
        ({"gpus": 8, "allocatable": make_node(gpus=7).allocatable}, 7),
        ({"gpus": 8, "allocatable": make_node(gpus=0).allocatable}, 8),
        ({"gpus": 0, "labels": MIXED}, 8),
        ({"gpus": 0, "labels": MIXED, "other_gpus": {"nvidia.com/mig-1g.10gb": 56}}, 0),
        ({"gpus": 0, "labels": {"nvidia.com/gpu.count": "2"}}, 2),
        ({"gpus": 0, "hold": Hold(kind="cordon", reason="", since=START, gpus=3)}, 3),
        ({"gpus": 0}, 0),
    ],
)
def test_the_most_gpus_that_a_pod_could_get_once_the_node_is_open(fields, most):
    node = make_node(**fields)
    fitting = [n for n in range(10) if node.would_fit(waiting_pod(gpus=n, required_labels=()))]
    assert fitting == list(range(most + 1))


@pytest.mark.parametrize("labels", [{}, NFD])
def test_a_node_whose_labels_are_not_back_may_fit_any_number_but_fits_none_yet(labels):
    node, pod = make_node(gpus=0, labels=labels), waiting_pod(gpus=4)
    assert (node.would_fit(pod), node.fits(pod)) == (True, False)
    assert not node.would_fit(replace(pod, required_labels=("zone",)))
    assert not node.would_fit(waiting_pod(cpu=65))


def test_a_tenant_is_not_told_of_room_on_a_closed_node_of_unknown_size():
    scene = Scene(nodes=1, agent=False)
    scene.put(make_node(gpus=0, labels={}, unschedulable=True), waiting_pod(gpus=1))
    scene.advance(5)
    assert scene.the("pod-unplaceable").message.endswith("placed: node1 is cordoned")


def test_a_node_is_faulty_by_any_plugins_word_that_its_gpus_cannot_be_sold():
    def said(node, unsellable):
        impact = Impact(gpus_unsellable=unsellable)
        return Finding(code="any", severity="warning", message="", node=node, impact=impact)

    findings = (said("node1", True), said("node2", False), said(None, True))
    assert Cluster(findings=findings).faulty_nodes == {"node1": [findings[0]]}


@pytest.mark.parametrize(
    ("available", "impossible"), [(0, False), (8, False), (9, True), (-1, True), (2**64 - 1, True)]
)
def test_an_impossible_count(available, impossible):
    node = OfferedNode(name="n", available=Resources(gpu=available), allocatable=Resources(gpu=8))
    assert node.is_impossible("gpu") == impossible


def test_a_ram_volume_takes_a_nodes_memory():
    reserved = Reservation(resources=Resources(memory=4), volumes={"ram": 2, "beta3": 100})
    assert reserved.on_nodes == Resources(memory=6)


def test_a_node_s_gpu_evidence_follows_its_fields_and_no_caller_can_change_it():
    node = make_node(gpus=4, labels={})
    node.gpu_evidence.clear()
    assert (node.expected_gpus, node.gpu_evidence) == (4, {"kubelet": 4})
    assert replace(node, labels=MIXED).expected_gpus == 8


@pytest.mark.parametrize(
    ("memory", "recalled"),
    [({"seen": {"a": 1}}, {"a": 1}), ({}, {}), ({"seen": ["a"]}, {}), ({"seen": {"a": "x"}}, {})],
)
def test_a_remembered_value_of_another_shape_counts_as_missing(memory, recalled):
    assert recall(memory, "seen", dict[str, int]) == recalled
