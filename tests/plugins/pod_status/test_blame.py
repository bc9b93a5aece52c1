"""After a card is lost: whose exits it explains, and the word that it is over."""

import pytest

from akash_ext import AgentReport, GpuCard, GpuEvent, PublishEvent
from akash_ext.testing import Replay, make_node, make_pod
from akash_ext_gpu_health import GpuHealth
from akash_ext_pod_status import PodStatus

LOST, SOUND = "0000:a1:00", "0000:c1:00"
POD = make_pod(gpus=1)


def with_a_lost_card(had):
    cards = tuple(GpuCard(pci=pci, pod_uids=(POD.uid,) * (pci in had)) for pci in (LOST, SOUND))
    report = AgentReport(
        boot_id="boot-1", cards=cards, events=(GpuEvent(kind="xid", code=79, pci=LOST),)
    )
    replay = Replay({"gpu-health": GpuHealth(), "pod-status": PodStatus()})
    replay.put(make_node(agent=report), POD)
    return replay


@pytest.mark.parametrize(
    ("had", "reason", "side"),
    [
        ([SOUND], "Error", "tenant"),
        ([SOUND], "StartError", "provider"),
        ([LOST], "Error", "provider"),
        ([LOST, SOUND], "Error", "provider"),
        ([], "Error", "provider"),
    ],
)
def test_it_explains_no_exit_of_a_program_known_to_be_on_another_card(had, reason, side):
    replay = with_a_lost_card(had)
    replay.exit(POD, 1, reason)
    assert replay.lease().history[0].diagnosis.side == side


def test_after_the_reboot_save_your_work_gives_way_to_an_all_clear():
    replay = with_a_lost_card([SOUND])
    cards = (GpuCard(pci=LOST), GpuCard(pci=SOUND))
    replay.change_node("node1", boot_id="boot-2", agent=AgentReport(boot_id="boot-2", cards=cards))
    first, last = replay.done(PublishEvent)
    assert ("Save your work" in first.note, first.key) == (True, last.key)
    assert last.note.startswith("The GPU fault is over") and not last.warning
