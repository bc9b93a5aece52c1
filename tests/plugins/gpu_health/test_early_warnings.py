"""Throttling and degraded links: what warns, what must not, and what ends a warning."""

import pytest

from akash_ext import GpuTelemetry
from akash_ext_gpu_health import plugin
from tests.alerts.night import Listener
from tests.plugins.gpu_health.scene import DAY, A, Scene

HEALTHY = {"celsius": 70, "pcie_width": 16, "pcie_generation": 4, "nvlinks_up": 12}
THROTTLED, DEGRADED = "gpu-throttled", "gpu-link-degraded"


def read(scene, **readings):
    scene.probe(telemetry=GpuTelemetry(**HEALTHY | readings))


@pytest.fixture
def chat():
    return Listener()


@pytest.fixture
def scene(chat):
    scene = Scene(others={"chat": chat})
    read(scene)
    return scene


@pytest.mark.parametrize(
    ("readings", "code", "words"),
    [
        ({"slowdowns": {"hw-slowdown": 6}}, THROTTLED, "by a hardware slowdown"),
        ({"slowdowns": {"hw-slowdown": 9, "hw-thermal": 9}}, THROTTLED, "overheating protection"),
        ({"slowdowns": {"hw-power-brake": 10}}, THROTTLED, "brake signal"),
        ({"pcie_width": 8}, DEGRADED, "is x8, and was x16"),
        ({"pcie_replays_per_minute": 16}, DEGRADED, "16 replays a minute"),
        ({"nvlinks_up": 11}, DEGRADED, "11 of its 12 NVLinks are up"),
        ({"nvlink_errors_per_minute": 2.5}, DEGRADED, "2.5 errors a minute"),
    ],
)
def test_it_only_warns(scene, chat, readings, code, words):
    read(scene, **readings)
    scene.advance(3600)
    (finding,) = scene.findings()
    assert (finding.code, finding.severity, finding.impact.pci) == (code, "warning", A)
    assert finding.message.endswith(words)
    assert not (scene.cordoned or finding.impact.gpu_fault or scene.cluster.faulty_nodes)
    assert chat.titles == [f"WARNING: {code} on node1"]


@pytest.mark.parametrize(
    "readings",
    [
        {"throttle_reasons": ("power-cap",), "celsius": 91},
        {"throttle_reasons": ("hw-slowdown",), "slowdowns": {"hw-slowdown": 5}},
        {"pcie_width": 1, "is_idle": True},
        {"pcie_replays": 10**6, "nvlink_errors": 10**6, "corrected_errors": 10**6},
        {"pcie_replays_per_minute": 15},
        {"pcie_replays_per_minute": 30, "pcie_generation": 5},
        {"pcie_width": None, "nvlinks_up": None},
    ],
    ids=str,
)
def test_false_alarms(scene, readings):
    read(scene, **readings)
    assert scene.codes() == []


def test_a_slot_that_was_always_narrow_and_a_card_without_nvlink_are_fine():
    scene = Scene()
    for _ in range(2):
        read(scene, pcie_width=4, nvlinks_up=0)
        assert scene.codes() == []
        scene.reboot()


def test_a_busy_tenant_at_the_temperature_limit_alerts_nobody(scene, chat):
    read(scene, slowdowns={"sw-thermal": 10})
    scene.advance(DAY)
    assert (scene.the(THROTTLED).severity, chat.titles) == ("info", [])


def test_load_that_comes_and_goes_is_one_alert_and_is_never_called_resolved(scene, chat):
    for _ in range(20):
        read(scene, slowdowns={"hw-thermal": 8})
        scene.advance(3600)
        read(scene, is_idle=True)
        scene.advance(3 * 3600)
    assert sum(THROTTLED in title for title in chat.titles) == 1
    scene.advance(DAY)
    assert scene.codes() == []
    assert (chat.notices[-1].is_end, chat.notices[-1].is_resolved) == (True, False)


@pytest.mark.parametrize(
    "change",
    [
        lambda scene: read(scene, pcie_width=1, is_idle=True),
        lambda scene: scene.probe("off", telemetry=None),
        lambda scene: scene.change_node("node1", agent=None),
        lambda scene: scene.reboot(),
    ],
    ids=["idle", "no probe", "no report", "reboot"],
)
def test_a_narrow_link_lasts_until_it_is_seen_at_full_width(scene, chat, change):
    read(scene, pcie_width=8)
    change(scene)
    scene.restart()
    scene.advance(30 * DAY)
    assert "x8" in scene.the(DEGRADED).message
    scene.change_node("node1", agent=scene.node.agent or scene.cluster.nodes["node2"].agent)
    read(scene)
    scene.advance(3600)
    assert (scene.codes(), chat.notices[-1].is_resolved) == ([], True)


@pytest.mark.parametrize(
    "accept", [lambda scene: scene.clear_fault("node1"), lambda scene: scene.card(uuid="GPU-new")]
)
def test_new_hardware_sets_a_new_width(scene, accept):
    read(scene, pcie_width=8)
    accept(scene)
    assert scene.codes() == []
    read(scene, pcie_width=4)
    assert "was x8" in scene.the(DEGRADED).message


def test_nvlinks_that_come_up_late_after_a_boot_alert_nobody(scene, chat):
    scene.reboot()
    read(scene, nvlinks_up=0)
    scene.advance(600)
    read(scene)
    scene.advance(DAY)
    assert chat.titles == []


def test_changing_readings_change_nothing_that_is_stored(scene, monkeypatch):
    stored, remember = [], plugin.remember
    monkeypatch.setattr(plugin, "remember", lambda r: stored.append(remember(r)) or stored[-1])
    for minute in range(30):
        read(scene, celsius=60 + minute, pcie_replays_per_minute=100 + minute)
        scene.advance(60)
    own = [each.value for each in stored if "slots" in each.value]
    assert len(own) >= 30 and all(value == own[0] for value in own)
