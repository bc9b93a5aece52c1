"""What each piece of evidence is taken to mean."""

from collections import Counter

import pytest

from akash_ext import AgentReport, ConfigError, Cordon, GpuCard, GpuEvent, Node, Resources
from akash_ext.sources.gpus.nvidia_smi import read_nvidia_smi
from akash_ext.testing import Replay, make_node, make_pod
from akash_ext_gpu_health import GpuHealth, meanings
from akash_ext_inventory_gate import InventoryGate
from tests.plugins.gpu_health.scene import DAY, A, B, Scene

CORDON = ("gpu-fault", "critical", True)
DOUBT = ("gpu-fault", "warning", False)
WARN = ("gpu-notice", "warning", False)
NOTE = ("gpu-notice", "info", False)


def verdict(scene):
    (finding,) = scene.findings()
    return finding.code, finding.severity, scene.cordoned


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ((48, 64, 79, 95, 110, 140, 143), CORDON),
        ((46, 62, 74, 119, 120, 167, 169, 173, 175), DOUBT),
        ((32, 54, 63, 69, 94, 109, 136, 149, 154, 158, 159, 166, 168, 170, 176, 9999), WARN),
        ((8, 13, 31, 43, 45, 92, 162, 163, 164, 165, 174), NOTE),
    ],
)
def test_xids(codes, expected):
    for code in codes:
        scene = Scene()
        scene.xid(code)
        assert verdict(scene) == expected, code
        assert scene.findings()[0].details["xids"] == [code]


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        ("xid", {"code": 149, "fatal": True}, CORDON),
        ("xid", {"code": 149, "fatal": False}, NOTE),
        ("xid", {"code": 154, "recovery_action": 0}, NOTE),
        ("xid", {"code": 154, "recovery_action": 1}, CORDON),
        ("xid", {"code": 154, "recovery_action": 2}, CORDON),
        ("xid", {"code": 154, "recovery_action": 3}, WARN),
        ("xid", {"code": 154, "recovery_action": 99}, WARN),
        ("sxid", {"code": 20034, "fatal": True}, CORDON),
        ("sxid", {"code": 12028, "fatal": False}, NOTE),
        ("sxid", {"code": 12028}, WARN),
        ("off-bus", {}, CORDON),
        ("init-failed", {}, CORDON),
        ("init-failed", {"code": 0x51}, DOUBT),
        ("init-failed", {"pci": None}, CORDON),
        ("memory-fault", {}, CORDON),
        ("reset-failed", {}, CORDON),
        ("hang", {}, NOTE),
    ],
)
def test_other_log_events(kind, fields, expected):
    scene = Scene()
    scene.log(kind, **fields)
    assert verdict(scene) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"presence": "unreachable"}, CORDON),
        ({"presence": "absent"}, CORDON),
        ({"probe_error": 15}, CORDON),
        ({"probe_error": 999}, CORDON),
        ({"recovery_action": 1}, CORDON),
        ({"remap_failed": True}, CORDON),
        ({"remap_pending": True}, WARN),
        ({"probe_error": 14}, WARN),
        ({"uncorrected_errors": 3}, WARN),
        ({"sram_worn": True}, WARN),
        ({"readings_failed": True}, WARN),
    ],
)
def test_a_cards_state(fields, expected):
    scene = Scene()
    scene.card(**fields)
    assert verdict(scene) == expected


def test_the_table_lists_no_code_twice():
    entries = [entry for entries in meanings._FILE.xids.values() for entry in entries]
    assert max(Counter(code for entry in entries for code in entry.codes).values()) == 1


def test_a_healthy_cluster_is_quiet():
    scene = Scene()
    scene.advance(30 * DAY)
    assert scene.changes == scene.actions == []


def test_a_device_gets_one_finding_with_all_its_xids():
    scene = Scene()
    for code in (13, 79, 45):
        scene.xid(code)
    scene.log("off-bus")
    scene.xid(31, B)
    fault = scene.the("gpu-fault")
    assert (fault.details["pci"], fault.details["xids"]) == (A, [13, 45, 79])
    assert fault.message.startswith(f"GPU {A} on node1: Xid 79, the GPU has fallen off the bus; ")
    assert fault.message.count("fallen") == 1
    assert scene.the("gpu-notice").details["pci"] == B


def test_a_repeat_changes_nothing():
    scene = Scene()
    scene.xid(79)
    before = scene.findings()
    scene.xid(79)
    assert scene.findings() == before


def test_a_notice_lapses_a_day_after_its_last_line():
    scene = Scene()
    scene.xid(109)
    scene.advance(DAY - 10)
    assert scene.codes() == ["gpu-notice"]
    scene.advance(10)
    assert scene.codes() == []


@pytest.mark.parametrize(
    "probe", [{"outcome": "hung"}, {"outcome": "failed"}, {"probe_error": 10}], ids=str
)
def test_a_probe_confirms_what_a_workload_can_provoke_and_a_good_one_ends_it(probe):
    scene = Scene()
    scene.xid(119)
    scene.probe()
    assert verdict(scene) == DOUBT
    scene.probe(**probe)
    assert verdict(scene) == CORDON
    assert "confirmed by a probe" in scene.node.hold.reason
    scene.restart()
    assert verdict(scene) == CORDON
    scene.probe(probe_error=None)
    scene.restart()
    assert (scene.codes(), scene.cordoned) == (["gpu-notice"], False)


@pytest.mark.parametrize("probe", [{"outcome": "failed"}, {"probe_error": 10}], ids=str)
def test_a_probe_from_before_the_xid_confirms_nothing(probe):
    scene = Scene()
    scene.probe(**probe)
    scene.xid(119)
    assert not scene.cordoned


def test_a_failed_probe_makes_no_fault_of_an_application_error():
    scene = Scene()
    scene.xid(31)
    scene.probe("hung")
    assert (scene.codes(), scene.cordoned) == (["gpu-notice", "gpu-probe-failed"], False)


def test_config_overrides_class_and_advice():
    scene = Scene(xids={"109": {"class": "reset", "advice": "Ring."}, "79": {"class": "warn"}})
    scene.xid(79)
    assert verdict(scene) == WARN
    scene.xid(109)
    assert verdict(scene) == CORDON
    assert "Ring." in scene.the("gpu-fault").advice


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"xids": {"xid79": {"class": "warn"}}}, "'xid79' is not an Xid"),
        ({"xids": {"79": {"class": "rebot"}}}, "nearest valid name is 'reboot'"),
        ({"xids": {"79": {"klass": "warn"}}}, "nearest valid name is 'class'"),
        ({"storm_pods": 0}, "storm_pods"),
        ({"replace_within_days": 0}, "replace_within_days"),
        ({"fault_conditions": ["GpuBad=yes"]}, "Type=True or Type=False"),
        ({"fault_conditions": ["AkashExtFault"]}, "AkashExtFault cannot"),
    ],
)
def test_bad_settings_are_named(settings, said):
    with pytest.raises(ConfigError, match=said):
        Scene(**settings)


@pytest.mark.parametrize(("entry", "bad"), [("GpuBad", "True"), ("GpuBad=False", "False")])
def test_another_tools_condition_is_a_fault_if_listed(entry, bad):
    scene, control = Scene(agent=False, fault_conditions=[entry]), Scene(agent=False)
    for each in (scene, control):
        each.change_node("node1", conditions={"GpuBad": bad})
    assert (verdict(scene), control.findings()) == (CORDON, [])
    scene.reboot()
    assert verdict(scene) == DOUBT
    scene.change_node("node1", conditions={"GpuBad": "Unknown"})
    assert scene.findings() == []
    scene.change_node("node1", conditions={"GpuBad": bad})
    assert verdict(scene) == CORDON


def test_withdrawn_gpus_only_warn_and_only_if_it_lasts():
    scene = Scene()
    scene.change_node("node1", allocatable=scene.node.capacity - Resources(gpu=1))
    scene.advance(60)
    assert scene.findings() == []
    scene.advance(60)
    assert verdict(scene) == ("gpus-withdrawn", "warning", False)
    scene.change_node("node1", allocatable=scene.node.capacity - Resources(gpu=8))
    assert scene.findings() == []


def test_an_agent_that_cannot_see_says_so():
    scene = Scene()
    scene.report(problems=("kubelet checkpoint: cannot read it",))
    assert verdict(scene) == ("agent-impaired", "info", False)
    scene.report(problems=("kernel log: cannot read it",))
    assert verdict(scene) == ("agent-impaired", "warning", False)
    scene.report(problems=(), lost_records=7)
    assert scene.the("agent-impaired").details["lost_records"] == 7


def test_gpus_are_called_unusable_only_where_no_gpu_pod_could_start():
    def unusable(change):
        scene = Scene()
        change(scene)
        (ask,) = scene.findings("gpu-fault")[0].requests
        assert isinstance(ask, Cordon) and not ask.or_taint and not ask.insist
        return ask.gpus_unusable

    assert unusable(lambda scene: scene.xid(79))
    assert not unusable(lambda scene: scene.xid(48))
    assert unusable(lambda scene: (scene.xid(48), scene.xid(48, B)))
    assert not unusable(lambda scene: (scene.card(vendor="amd"), scene.log("off-bus")))


def test_the_operator_is_told_of_the_leases_and_the_tenants_of_the_fault():
    scene = Scene()
    victim = make_pod("llm-0", namespace="victim", gpus=4)
    scene.put(victim, make_pod("web-0", namespace="bystander"))
    scene.put(make_pod("db-0", namespace="stored", has_volumes=True))
    scene.fill("node2", "node3", gpus=6)
    scene.card(pod_uids=(victim.uid, "uid-of-a-pod-long-gone"))
    scene.xid(79)

    ids = {name: str(id) for name, id in scene.cluster.leases.items()}
    fault = scene.the("gpu-fault")
    assert fault.details["leases"] == [ids["victim"], ids["bystander"], ids["stored"]]
    assert fault.details["nowhere_else"] == [ids["victim"], ids["stored"]]
    assert fault.details["leases_on_card"] == [ids["victim"]]
    assert fault.details["pods_on_card"] == ["victim/llm-0"]
    assert fault.details["gpus_unsellable"] and fault.for_tenant.side == "provider"
    assert "nvidia-bug-report.sh on the node before rebooting" in fault.advice
    assert scene.node.hold.tenants == ("akash1tenant",)

    told = {f.namespace: f for f in scene.findings("lease-on-faulty-node")}
    assert {f.severity for f in told.values()} == {"info"}
    notes = {a.request.service: a.request.note for a in scene.actions if "Event" in a.summary}
    assert notes.keys() == {"llm", "web", "db"}
    assert "your service was given" in notes["llm"] and "was given" not in notes["web"]
    assert all("the provider's, not yours" in note for note in notes.values())


def saved(report):
    scene = Scene(nodes=0)
    scene.put(Node(name=None, agent=report))
    assert scene.actions == []
    return [(f.code, f.details["pci"], f.actions) for f in scene.findings()]


def test_a_saved_log_is_evaluated_and_asks_for_nothing():
    events = (GpuEvent(kind="xid", pci=A, code=79), GpuEvent(kind="xid", pci=B, code=13))
    assert saved(AgentReport(events=events)) == [("gpu-fault", A, []), ("gpu-notice", B, [])]
    assert saved(AgentReport(cards=(GpuCard(pci=A),))) == []


@pytest.mark.parametrize(
    ("output", "code", "pci"),
    [
        ("Unable to determine the device handle for GPU0000:A1:00.0: Unknown Error", "fault", A),
        ("Failed to initialize NVML: Unknown Error", "notice", None),
        ("Failed to initialize NVML: Driver/library version mismatch", "notice", None),
        ("No devices were found", "notice", None),
    ],
)
def test_saved_nvidia_smi_output(output, code, pci):
    assert saved(read_nvidia_smi(output)) == [(f"gpu-{code}", pci, [])]


def test_a_corrupt_inforom_confirms_nothing_even_on_the_only_card():
    scene = Scene()
    scene.report(cards=(GpuCard(pci=A),))
    scene.xid(119)
    scene.probe("failed", probe_error=14)
    assert not scene.cordoned


@pytest.mark.parametrize("fail", [lambda scene: scene.xid(79), Scene.reject], ids=["xid", "storm"])
def test_the_tenants_event_says_when_since_the_gateway_drops_its_time(fail):
    scene = Scene()
    scene.put(make_pod("llm-0", gpus=1))
    fail(scene)
    failed_at = f"{scene.now:%Y-%m-%dT%H:%M:%SZ}"
    scene.advance(600)
    fail(scene)
    (event,) = scene.the("lease-on-faulty-node").requests
    assert f"first seen at {failed_at}" in event.note


@pytest.mark.parametrize(
    ("gate", "code"), [(True, "gpus-not-allocatable"), (False, "gpus-withdrawn")]
)
def test_a_withdrawn_card_alerts_once_with_or_without_inventory_gate(gate, code):
    plugins = {"gpu-health": GpuHealth, "inventory-gate": InventoryGate}
    replay = Replay(plugins, config={"plugins": {"inventory-gate": {"enabled": gate}}})
    replay.put(node := make_node("node1"))
    replay.change_node("node1", allocatable=node.capacity - Resources(gpu=1))
    replay.advance(3600)
    assert [(c.finding.code, c.severity) for c in replay.changes] == [(code, "warning")]


def test_a_card_withdrawn_for_a_known_fault_is_not_told_again():
    scene = Scene(allow=[])
    scene.xid(79)
    scene.change_node("node1", allocatable=scene.node.capacity - Resources(gpu=1))
    scene.advance(3600)
    assert scene.codes() == ["gpu-fault"]
