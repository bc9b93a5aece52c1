"""When hardware should be replaced, and whether its cordon outlasts a reboot."""

import pytest
from msgspec.structs import replace

from akash_ext import AgentReport, GpuCard
from akash_ext.testing import make_pod
from tests.plugins.gpu_health.scene import CARDS, DAY, A, B, Scene, waiting_pod


@pytest.fixture
def worn():
    """The third fault is open."""
    scene = Scene()
    scene.put(make_pod(gpus=4))
    scene.fail_and_reboot(2)
    assert scene.findings() == []
    scene.xid(79)
    assert scene.the("replace-hardware").message.startswith(f"replace hardware: GPU {A} on node1")
    return scene


def test_the_cordon_outlasts_the_reboot_where_there_is_room(worn):
    since = worn.node.hold.since
    worn.reboot()
    worn.restart()
    worn.advance(30 * DAY)
    assert worn.codes() == ["replace-hardware"]
    assert worn.node.hold.since == since


@pytest.mark.parametrize(
    "no_room",
    [
        lambda scene: scene.fill("node2", "node3", gpus=5),
        lambda scene: scene.put(make_pod("db-0", has_volumes=True)),
        lambda scene: scene.put(waiting_pod(gpus=1)),
    ],
    ids=["fragmented", "volume", "a pod waits"],
)
@pytest.mark.parametrize("after_the_reboot", [False, True])
def test_it_is_given_up_for_a_lease_and_not_set_again(worn, no_room, after_the_reboot):
    steps = [no_room, Scene.reboot]
    for step in reversed(steps) if after_the_reboot else steps:
        step(worn)
    assert not worn.cordoned
    for namespace in list(worn.cluster.leases):
        worn.end_lease(namespace)
    worn.restart()
    assert (worn.codes(), worn.cordoned) == (["replace-hardware"], False)
    worn.xid(79)
    assert worn.cordoned and len(worn.the("replace-hardware").details["faults"]) == 4


def test_leases_do_not_share_the_same_spare_room(worn):
    worn.put(make_pod(namespace="second", gpus=4))
    worn.fill("node2", gpus=4)
    worn.fill("node3")
    worn.reboot()
    assert not worn.cordoned


def test_config_can_insist():
    scene = Scene(insist=True)
    scene.fill("node1", "node2", "node3", gpus=7)
    scene.fail_and_reboot(2)
    assert not scene.cordoned
    scene.fail_and_reboot(1)
    scene.put(waiting_pod())
    assert scene.cordoned


@pytest.mark.parametrize(
    "ending",
    [
        lambda scene: scene.clear_fault("node1"),
        lambda scene: scene.card(uuid="GPU-new"),
        lambda scene: scene.report(cards=(GpuCard(pci="0000:01:00", uuid="GPU-x"),)),
    ],
    ids=["clear-fault", "new card", "new machine"],
)
def test_it_ends_and_the_count_starts_afresh(worn, ending):
    worn.reboot()
    ending(worn)
    assert (worn.findings(), worn.cordoned) == ([], False)
    worn.fail_and_reboot(2)
    assert worn.findings() == []


def test_it_does_not_end_with_another_card_or_a_swap(worn):
    worn.reboot((CARDS[0], replace(CARDS[1], uuid="GPU-new")))
    worn.reboot((GpuCard(pci=A, uuid="GPU-new"), GpuCard(pci=B, uuid="GPU-a")))
    worn.reboot((GpuCard(pci=A), GpuCard(pci=B)))
    assert worn.codes() == ["replace-hardware"]


def test_a_card_takes_its_faults_to_another_slot():
    scene = Scene()
    scene.fail_and_reboot(2)
    scene.reboot((GpuCard(pci=A, uuid="GPU-b"), GpuCard(pci=B, uuid="GPU-a")))
    scene.xid(79, B)
    assert scene.the("replace-hardware").details["uuid"] == "GPU-a"


def test_a_slot_keeps_its_faults_under_a_new_card():
    scene = Scene()
    scene.fail_and_reboot(2)
    scene.card(uuid="GPU-new")
    scene.xid(79)
    assert "in this slot" in scene.the("replace-hardware").advice


def test_different_cards_old_faults_and_provoked_ones_do_not_add_up():
    scene = Scene()
    scene.fail_and_reboot(2)
    scene.fail_and_reboot(2, B)
    for code in (13, 119, 119):
        scene.xid(code)
        scene.reboot()
    scene.advance(7 * DAY)
    scene.fail_and_reboot(2)
    assert scene.findings() == []


def test_one_fault_counts_once_whatever_restarts_repeats_or_flaps():
    scene = Scene(replace_after_faults=2)
    for _ in range(3):
        scene.card(presence="unreachable")
        scene.card(presence="present")
    scene.reject()
    for _ in range(3):
        scene.xid(79)
        report = scene.node.agent
        scene.change_node("node1", agent=None)
        scene.restart()
        scene.change_node("node1", agent=report)
        scene.advance(4 * DAY)
    assert scene.codes() == ["gpu-fault", "pod-storm"]


def test_faults_between_resets_count_apart():
    scene = Scene()
    for _ in range(3):
        assert not scene.findings("replace-hardware")
        scene.xid(48)
        scene.xid(154, recovery_action=1)
        scene.probe(recovery_action=0)
    assert scene.findings("replace-hardware")


def test_three_storms_without_an_agent():
    scene = Scene(agent=False)
    for _ in range(3):
        assert not scene.cordoned
        scene.reject()
        scene.reboot(after=10)
    assert (scene.codes(), scene.cordoned) == (["replace-hardware"], True)


def test_it_does_not_end_when_the_card_stays_away_and_the_log_names_another():
    scene = Scene(agent=False)
    without_a_probe = (CARDS[0], GpuCard(pci=B))
    scene.change_node("node1", agent=AgentReport(boot_id="boot-1", cards=without_a_probe))
    scene.fail_and_reboot(3)
    scene.reboot((replace(CARDS[0], presence="absent"), GpuCard(pci=B)))
    scene.card(B, uuid="GPU-b")
    assert scene.findings("replace-hardware")
