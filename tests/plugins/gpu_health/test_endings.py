"""Reboots, resets and clear-fault end a fault. Nothing else does."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import AgentReport, GpuEvent, Resources
from tests.plugins.gpu_health.scene import CARDS, DAY, A, B, Scene

LOST = (GpuEvent(kind="xid", pci=A, code=79),)


@pytest.fixture
def broken():
    scene = Scene()
    scene.xid(79)
    assert scene.cordoned
    return scene


def test_the_nodes_new_boot_id_ends_it_although_the_report_lags(broken):
    broken.change_node("node1", boot_id="boot-2", allocatable=Resources(cpu=64_000))
    assert not broken.cordoned
    broken.restart()
    broken.xid(79)
    assert broken.findings("gpu-fault") == []
    broken.report(boot_id="boot-2", events=LOST)
    assert broken.cordoned


def test_the_agents_new_boot_id_ends_it_and_the_lagging_node_hides_no_new_fault(broken):
    broken.report(boot_id="boot-2", events=())
    assert not broken.cordoned
    broken.xid(79)
    fault = broken.the("gpu-fault")
    broken.change_node("node1", boot_id="boot-2")
    assert broken.cordoned and broken.the("gpu-fault") == fault


def test_a_kubelet_whose_boot_ids_never_match_the_agents():
    scene = Scene(agent=False)
    scene.change_node("node1", agent=AgentReport(boot_id="own-1", events=LOST))
    assert scene.cordoned
    scene.report(boot_id="own-2", events=())
    assert not scene.cordoned
    scene.xid(79)
    scene.change_node("node1", boot_id="boot-2")
    assert scene.cordoned and scene.findings("replace-hardware") == []
    scene.change_node("node1", boot_id="boot-3")
    assert not scene.cordoned


def test_a_report_of_a_boot_that_we_missed_hides_no_later_fault(broken):
    broken.change_node("node1", boot_id="boot-3")
    broken.report(boot_id="boot-2", events=())
    broken.report(boot_id="boot-3", events=LOST)
    assert broken.cordoned


def test_a_silent_report_of_another_boot_is_not_believed_at_first_sight():
    scene = Scene(agent=False)
    scene.change_node("node1", agent=AgentReport(boot_id="boot-0", events=LOST, silent=True))
    assert scene.codes() == ["agent-silent"]


def test_a_report_without_a_boot_id_ends_with_the_nodes():
    scene = Scene(agent=False)
    scene.change_node("node1", agent=AgentReport(events=LOST))
    scene.change_node("node1", boot_id="boot-2")
    assert not scene.cordoned
    scene.xid(79)
    assert scene.cordoned


@pytest.mark.parametrize(
    "change",
    [
        lambda scene: scene.report(silent=True),
        lambda scene: scene.change_node("node1", agent=None),
        lambda scene: scene.report(events=()),
        lambda scene: scene.probe(recovery_action=0),
        lambda scene: scene.xid(154, recovery_action=0),
        lambda scene: scene.change_node("node1", ready=False),
    ],
    ids=["silence", "report deleted", "events lost", "good probe", "all-clear", "not ready"],
)
def test_a_lost_card_outlasts(broken, change):
    change(broken)
    broken.restart()
    broken.advance(30 * DAY)
    assert broken.cordoned and broken.findings("gpu-fault")
    assert bool(broken.findings("agent-silent")) == bool(
        broken.node.agent and broken.node.agent.silent
    )
    broken.change_node("node1", boot_id="boot-2")
    assert not broken.cordoned


def test_a_count_that_recovers_closes_nothing(broken):
    full = broken.node.allocatable
    broken.change_node("node1", allocatable=full - Resources(gpu=1))
    broken.change_node("node1", allocatable=full)
    assert broken.cordoned


def test_a_reboot_while_the_agents_are_unknown_waits_for_them(broken):
    broken.set_source("agents", "unknown")
    broken.change_node("node1", boot_id="boot-2")
    assert broken.findings("gpu-fault")
    broken.set_source("agents", "ok")
    assert not broken.cordoned


def test_only_a_probe_ends_a_fault_that_a_reset_cures():
    scene = Scene()
    scene.xid(48)
    scene.xid(154, recovery_action=3)
    scene.xid(154, recovery_action=0)
    assert scene.cordoned
    scene.xid(154, recovery_action=1)
    scene.probe(recovery_action=0)
    assert not scene.cordoned
    assert "Xid 48, an uncorrectable memory error (reset since)" in scene.the("gpu-notice").message
    scene.xid(48)
    scene.probe(recovery_action=0)
    assert scene.cordoned


def test_a_probe_shows_a_reset_only_if_the_driver_had_asked_for_one():
    scene = Scene()
    scene.xid(95)
    scene.probe(recovery_action=0)
    assert scene.cordoned
    scene.probe(recovery_action=1)
    scene.probe(recovery_action=0)
    assert not scene.cordoned


def test_an_amd_reset_that_works_ends_one_that_failed_but_no_memory_fault():
    scene = Scene()
    scene.log("reset-failed")
    scene.log("reset-succeeded")
    assert not scene.cordoned
    scene.log("memory-fault")
    scene.log("reset-succeeded")
    assert scene.cordoned


def test_a_card_that_is_absent_after_the_reboot_is_reported_and_the_others_are_sold(broken):
    without = (replace(CARDS[0], presence="absent"), CARDS[1])
    broken.reboot(without)
    assert not broken.cordoned
    assert not broken.the("gpu-fault").details["gpus_unsellable"]
    broken.clear_fault("node1")
    broken.reboot(without)
    assert broken.findings() == []
    broken.card(presence="present")
    broken.card(presence="absent")
    assert broken.cordoned


def test_clear_fault_ends_what_came_before_it_and_hides_nothing_later(broken):
    broken.xid(79)
    broken.xid(109, B)
    broken.card(presence="unreachable")
    broken.reject()
    broken.clear_fault("node1")
    broken.restart()
    assert (broken.findings(), broken.cordoned) == ([], False)
    broken.xid(79)
    assert broken.codes() == ["gpu-fault"]
    broken.reject()
    assert broken.codes() == ["gpu-fault", "pod-storm"]


@pytest.mark.parametrize("skew", [timedelta(hours=1), timedelta(hours=-1)], ids=["ahead", "behind"])
def test_clear_fault_does_not_depend_on_the_nodes_clock(skew):
    scene = Scene()
    scene.xid(79, at=scene.now + skew)
    scene.xid(79, at=scene.now + skew)
    scene.clear_fault("node1")
    scene.advance(7200)
    assert not scene.cordoned
    scene.clear_fault("node1")
    scene.xid(48, at=scene.now + skew)
    assert scene.cordoned


def test_clear_fault_hides_nothing_of_the_next_boot(broken):
    broken.clear_fault("node1")
    broken.reboot()
    broken.report(events=LOST)
    assert broken.cordoned


@pytest.mark.parametrize("outcome", ["hung", "failed", "off"])
@pytest.mark.parametrize(
    "seen", [{"probe_error": 15}, {"recovery_action": 1}, {"remap_failed": True}], ids=str
)
def test_what_a_probe_found_outlasts_probes_that_reach_no_card(seen, outcome):
    scene = Scene()
    scene.probe(**seen)
    scene.report(probe=outcome, cards=CARDS)
    scene.restart()
    assert scene.cordoned
    scene.probe()
    assert not scene.cordoned


def test_a_probe_that_hangs_does_not_undo_clear_fault():
    scene = Scene()
    scene.probe(remap_failed=True)
    scene.clear_fault("node1")
    scene.report(probe="hung", cards=CARDS)
    scene.probe(remap_failed=True)
    assert scene.findings() == []


def test_a_card_gone_in_mid_boot_stays_a_fault_when_the_agent_forgets_it():
    scene = Scene()
    scene.card(presence="absent")
    scene.report(cards=CARDS[1:])
    scene.restart()
    assert scene.cordoned
    scene.reboot(CARDS[1:])
    assert ([each.severity for each in scene.findings()], scene.cordoned) == (["warning"], False)
    scene.report(cards=CARDS)
    assert scene.findings() == []
