"""Maintenance of one node."""

from akash_ext import Cordon, PublishEvent
from akash_ext.alerts.outbox import MaintenanceSilence
from akash_ext.labels import HOLD
from akash_ext.testing import make_pod
from tests.alerts.night import Night, line, saying
from tests.host.support import finding


def test_the_node_is_silent_and_left_alone_and_the_end_says_how_it_stands():
    night = Night()
    night.maintenance("node2", 7200)
    night.shut_down()
    night.wait(3600)
    night.restart()
    night.boot()
    night.wait(3599)
    assert (night.chat.notices, night.done(Cordon)) == ([], [])
    night.wait(1)

    [end] = night.chat.notices
    assert end.title == "RESOLVED: maintenance on node2 is over"
    assert end.lines[0] == (
        "The maintenance is over. All 8 GPUs are back on node2: 3 leased, 5 for rent."
    )
    told = [each.note for each in night.done(PublishEvent) if each.reason == "ProviderMaintenance"]
    assert "until about 2030-01-01T14:00Z" in told[0]
    assert told[-1].startswith("The maintenance is over")
    assert night.period().gpu_hours.unavailable.keys() == {"maintenance"}


def test_gpus_that_are_not_back_at_the_end_call_for_a_person():
    night = Night()
    night.maintenance("node2", 7200)
    night.boot(gpus=0)
    night.wait(600)
    night.maintenance("node2", 0)
    night.wait(60)

    [end] = night.chat.notices
    assert end.is_urgent and end.lines[0].startswith("On node2, 5 GPUs are unavailable")
    night.register_gpus()
    assert night.chat.titles[1:] == ["RESOLVED: maintenance on node2"]


def test_a_fault_meanwhile_is_acted_on_and_told_at_the_end():
    night = Night()
    night.maintenance("node2", 600)
    night.lose_card()
    night.wait(599)
    assert (night.chat.notices, night.done(Cordon)) == ([], [])
    night.wait(30)

    assert night.chat.titles == ["CRITICAL: gpu-fault on node2"]
    assert line(night.chat.notices[0], "Done").startswith("Cordoned node2")


def test_a_fault_that_was_told_before_is_told_again_if_it_outlasts_the_work():
    night = Night()
    night.lose_card()
    night.wait(60)
    night.maintenance("node2", 600)
    night.restart()
    night.wait(4 * 3600)

    assert night.chat.titles[1:] == ["ESCALATED (critical): gpu-fault on node2"]
    assert "Why: the maintenance is over, but the fault is not" in night.chat.notices[1].lines


def test_a_fault_that_the_work_has_fixed_keeps_its_name_if_it_was_told():
    night = Night()
    night.shut_down()
    night.wait(200)
    night.maintenance("node2", 900)
    night.boot()
    night.wait(1000)
    assert night.chat.titles == ["CRITICAL: node-down on node2", "RESOLVED: node-down on node2"]


def test_a_fault_that_came_and_went_meanwhile_pages_nobody():
    night = Night()
    night.maintenance("node2", 600)
    night.lose_card()
    night.wait(60)
    night.boot()
    night.wait(700)

    assert night.chat.titles == ["RESOLVED: maintenance on node2"]
    assert [each.code for each in night.period().incidents] == ["gpu-fault"]


def test_the_end_of_an_earlier_alert_is_not_held():
    replay, tell, chat = saying()
    tell(finding(node="node1"), wait=600)
    replay.maintenance("node1", 3600)
    tell()
    assert chat.titles == ["WARNING: trouble on node1", "RESOLVED: trouble on node1"]


def test_a_critical_finding_that_outlasts_it_gets_its_own_alert():
    replay, tell, chat = saying()
    replay.maintenance("node1", 600)
    tell(finding(node="node1", severity="critical"), wait=700)
    assert chat.titles == ["RESOLVED: maintenance on node1", "CRITICAL: trouble on node1"]


def test_a_lease_on_another_node_is_not_silenced_with_its_like():
    replay, tell, chat = saying()
    tell(first := finding(node="node1", namespace="one"), wait=180)
    replay.maintenance("node1", 7200)
    tell(first, finding(node="node2", namespace="two", severity="critical"))

    assert chat.titles[1:] == ["ESCALATED (critical): trouble"]
    assert chat.notices[1].lines[-1] == "Earlier alerts: trouble on node1"


def test_a_taint_without_its_record_goes_when_a_pod_waits_for_the_node():
    night = Night()
    night.maintenance("node2", 7200)
    night.change_node("node2", taints=(HOLD,))
    night.put(make_pod("api-0", node=None, phase="Pending", reason="Unschedulable", container=None))
    night.wait(600)
    assert night.cluster.nodes["node2"].taints == ()


def test_other_nodes_are_watched_as_ever():
    night = Night()
    night.maintenance("node1", 600)
    night.lose_card()
    night.wait(30)
    assert night.cluster.nodes["node2"].held and len(night.chat.notices) == 1


def test_our_cordon_stays_over_a_reboot_unless_a_pod_waits_for_the_node():
    night = Night()
    night.lose_card()
    night.maintenance("node2", 7200)
    night.boot()
    night.wait(600)
    assert night.cluster.nodes["node2"].held

    night.put(make_pod("api-0", node=None, phase="Pending", reason="Unschedulable", container=None))
    night.wait(5)
    assert not night.cluster.nodes["node2"].held


def test_the_notify_hook_hears_at_the_end_only_of_what_is_still_open():
    night, heard = Night(), []
    silence = MaintenanceSilence(lambda: night.cluster, heard.append)
    night._loop._journal.change_listeners.append(silence.note_change)
    night.maintenance("node2", 600)
    night.shut_down()
    night.wait(60)
    night.boot()
    night.lose_card()
    night.wait(60)
    assert [change.finding.code for change in heard] == ["maintenance"]
    night.wait(600)

    codes = [change.finding.code for change in heard]
    assert "gpu-fault" in codes and "node-down" not in codes
