"""Which nodes should have GPUs."""

import pytest

from akash_ext import AgentReport, ConfigError, GpuCard
from akash_ext.testing import make_node
from tests.plugins.inventory_gate.replayed import MODEL, UNLABELLED, Site, bare_node, foreign_pod

DAY = 86400
NFD = "feature.node.kubernetes.io/"
CARDS = AgentReport(cards=(GpuCard(pci="0000:01:00"), GpuCard(pci="0000:02:00")))


def shortage(site):
    site.advance(60)
    found = site.findings("gpus-not-allocatable")
    return found[0].details if found else None


@pytest.mark.parametrize(
    ("fields", "witness", "count"),
    [
        ({"labels": {NFD + "pci-10de.present": "true"}}, "nfd", 1),
        ({"labels": {NFD + "pci-0302_10de.present": "true"}}, "nfd", 1),
        ({"labels": {NFD + "amd-gpu": "true"}}, "nfd", 1),
        ({"labels": {"nvidia.com/gpu.count": "4"}}, "gfd", 4),
        ({"labels": {"nvidia.com/gpu.present": "true"}}, "gpu-label", 1),
        ({"labels": {MODEL: "8", MODEL + ".ram.80Gi": "8"}}, "akash-labels", 8),
        ({"labels": {MODEL: "true"}}, "akash-labels", 1),
        ({"agent": CARDS}, "agent", 2),
    ],
)
def test_each_witness_is_heard(fields, witness, count):
    details = shortage(Site(bare_node(**fields)))
    assert (details["evidence"], details["expected"]) == ([witness], count)


@pytest.mark.parametrize(
    "labels",
    [
        {},
        {NFD + "pci-0300_1002.present": "true"},
        {NFD + "pci-10de.present": "false", "nvidia.com/gpu.present": "false"},
        {"nvidia.com/gpu.count": "many", MODEL: "false"},
    ],
)
def test_a_cpu_node_is_not_waited_for_even_with_a_device_plugin_pod(labels):
    site = Site(bare_node(labels=labels))
    site.put(foreign_pod("nvdp-nvidia-device-plugin-x", controller_name=None))
    assert shortage(site) is None


def test_the_configured_count_overrules_the_rest():
    assert shortage(Site(bare_node(), expected_gpus={"node1": 4}))["expected"] == 4
    assert shortage(Site(bare_node(agent=CARDS), expected_gpus={"node1": 0})) is None


def test_a_configured_name_that_is_no_node_is_pointed_out():
    site = Site(expected_gpus={"nod1": 8})
    site.advance(60)
    assert "nod1" in site.only("configured-node-unknown").message


@pytest.mark.parametrize(
    "forget",
    [
        lambda site: site.clear_fault("node1"),
        lambda site: site.change_node("node1", uid="new-machine"),
    ],
)
def test_the_count_is_remembered_when_every_other_sign_shrinks_with_the_fault(forget):
    site = Site()
    site.advance(20 * DAY)
    site.restart()
    site.put(make_node(gpus=7))
    site.recount()
    site.advance(100 * DAY)
    assert (shortage(site)["expected"], shortage(site)["cause"]) == (8, "gpu-absent")
    forget(site)
    assert shortage(site) is None


@pytest.mark.parametrize(
    ("gpus", "others"),
    [(32, {}), (0, {"nvidia.com/gpu.shared": 32}), (4, {"nvidia.com/mig-1g.10gb": 28})],
    ids=["time-slicing or MIG single", "renamed", "MIG mixed"],
)
def test_sharing_satisfies_the_count_and_may_be_undone(gpus, others):
    site = Site()
    site.advertise(gpus, gpus, other_gpus=others)
    site.recount()
    site.advance(3600)
    assert site.codes == ["gpus-not-counted"] * bool(others)
    site.advertise(8, other_gpus={})
    site.recount()
    site.advance(3600)
    assert site.codes == []


@pytest.mark.parametrize(
    ("daemon_set", "is_plugin"),
    [
        ("nvdp-nvidia-device-plugin", True),
        ("nvidia-device-plugin-daemonset", True),
        ("amdgpu-device-plugin-daemonset", True),
        ("nvdp-nvidia-device-plugin-gpu-feature-discovery", False),
        ("nvdp-nvidia-device-plugin-mps-control-daemon", False),
        ("sriov-device-plugin", False),
    ],
)
def test_a_ready_plugin_pod_is_recognised_and_is_no_proof(daemon_set, is_plugin):
    site = Site(bare_node(labels=UNLABELLED | {MODEL: "8"}))
    site.put(foreign_pod(f"{daemon_set}-x", controller_name=daemon_set))
    assert shortage(site)["cause"] == (
        "device-plugin-down" if is_plugin else "device-plugin-missing"
    )


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"confirm_seconds": -1}, "confirm_seconds"),
        ({"expected_gpus": {"node1": -1}}, "expected_gpus"),
        ({"expected_gpus": 8}, "expected_gpus"),
        ({"excluded_nodes": ["*gpu"]}, "not a regular expression"),
    ],
)
def test_nonsense_in_the_settings_is_refused(settings, named):
    with pytest.raises(ConfigError, match=named):
        Site(**settings)
