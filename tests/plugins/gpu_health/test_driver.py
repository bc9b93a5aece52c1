"""A node that cannot be probed, the driver's own verdict, and advice for where the driver is."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from akash_ext import GpuEvent
from akash_ext.agent.cards import ListedCard
from akash_ext.agent.observations import Observations
from akash_ext.agent.probes import ProbeResult
from akash_ext.config import AgentConfig
from akash_ext.testing import make_lease_id, make_pod
from akash_ext_reservation_release import ReservationRelease
from tests.alerts.night import Listener, Night
from tests.plugins.gpu_health.scene import ALL_ACTIONS, DAY, A, B, Scene
from tests.plugins.gpu_health.test_probes import refusal

OPERATOR = "/run/nvidia/driver"
NOT_LOADED = GpuEvent(kind="probe-error", code=9)
NO_DRIVER = ProbeResult("off", problem="no driver", start_errors=(NOT_LOADED,))


def observations(tmp_path, report=None):
    (tmp_path / "boot").write_text("boot-1")
    paths = {"boot_id_file": str(tmp_path / "boot"), "kubelet_checkpoint": str(tmp_path / "none")}
    observed = Observations(AgentConfig(**paths))
    observed.restore(report, None)
    return observed


@pytest.mark.parametrize(
    ("vendor", "problem"), [("nvidia", "no driver"), ("amd", None), (None,) * 2]
)
def test_only_a_node_with_nvidia_cards_needs_the_driver(tmp_path, vendor, problem):
    observed = observations(tmp_path)
    observed.note_scan({A: ListedCard(vendor, answers=True)} if vendor else {}, "boot-1")
    observed.note_probe(NO_DRIVER, datetime.now(UTC), "boot-1")
    report = observed.snapshot()[0]
    assert (report.probe_problem, bool(report.events)) == (problem, bool(problem))
    restarted = observations(tmp_path, report)
    assert restarted.snapshot()[0].probe_problem == problem


def test_the_headline_is_not_green_while_a_node_cannot_be_probed():
    night = Night()
    assert (night.cluster.nodes["node1"].agent.probe, night.headline[0]) == ("off", "ok")
    agent = replace(night.cluster.nodes["node1"].agent, problems=("probe: no driver",))
    night.change_node("node1", agent=agent)
    assert night.headline == ("warning", "The agent cannot query the GPU driver on node1")
    assert "On node1: no driver." in next(night.standing.unmonitored).step
    night.dismiss("no-probe node1")
    assert night.headline[0] == "ok"


@pytest.mark.parametrize(("minutes", "alerts"), [(10, 0), (20, 1)])
def test_a_driver_may_take_some_minutes_to_load(minutes, alerts):
    scene = Scene(others={"chat": (chat := Listener())})
    scene.report(events=(NOT_LOADED,), problems=("probe: no driver",))
    scene.advance(60 * minutes)
    assert len(chat.notices) == alerts


@pytest.mark.parametrize("action", [1, 2])
def test_the_drivers_verdict_cordons_without_a_probe_until_one_shows_that_it_is_gone(action):
    scene = Scene()
    scene.xid(119)
    assert not scene.cordoned
    scene.xid(154, recovery_action=action)
    scene.advance(DAY)
    assert scene.cordoned
    for card in ({}, {"recovery_action": action}):
        scene.probe(**card)
        assert scene.cordoned
    scene.probe(recovery_action=0)
    assert not (scene.cordoned or scene.findings("gpu-fault"))
    scene.xid(154, recovery_action=action)
    assert scene.cordoned


@pytest.mark.parametrize("allow", [(), ALL_ACTIONS], ids=["watching", "acting"])
def test_a_tenant_who_provokes_the_verdict_on_every_card_costs_one_node(allow):
    screen = ReservationRelease(tighten_on_spam=False)
    scene = Scene(10, allow=allow, others={"reservation-release": screen})
    for number, node in enumerate(scene.cluster.nodes):
        scene.start_lease(f"on-{node}", make_lease_id(dseq=number, owner="akash1noisy"))
        scene.put(pod := make_pod(namespace=f"on-{node}", gpus=1, node=node))
        scene.card(B, node=node, pod_uids=(pod.uid,))
        for pci in (A, B):
            scene.xid(154, pci, node=node, recovery_action=2)
        scene.end_lease(f"on-{node}")
    assert sum(node.held for node in scene.cluster.nodes.values()) == (1 if allow else 0)
    assert refusal(scene, 9) is None


def test_the_verdict_alone_condemns_no_hardware():
    scene = Scene()
    for _ in range(4):
        scene.xid(154, recovery_action=2)
        scene.reboot()
    assert scene.codes() == []


@pytest.mark.parametrize("root", [None, "/", OPERATOR])
def test_advice_names_the_commands_that_the_node_has(root):
    scene = Scene()
    scene.report(driver_root=root)
    scene.xid(48)
    scene.card(B, fabric="failed")
    scene.advance(3600)
    advice = " ".join(finding.advice for finding in scene.findings())
    in_container = [
        f"Run chroot {OPERATOR} nvidia-bug-report.sh",
        f"copy it out of {OPERATOR}",
        f"(chroot {OPERATOR} nvidia-smi -r)",
        "logs -l app.kubernetes.io/component=nvidia-driver",
    ]
    on_host = ["Run nvidia-bug-report.sh", "(nvidia-smi -r)", "systemctl status"]
    expected = in_container if root == OPERATOR else on_host
    assert [words for words in in_container + on_host if words in advice] == expected
