"""RESOLVED needs evidence, no alert is lost, and a person is called only when one is needed."""

import contextlib
from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import (
    AgentReport,
    Bidding,
    Cordon,
    GpuCard,
    GpuEvent,
    Order,
    Unavailable,
    hookimpl,
)
from akash_ext.alerts import summary
from akash_ext.testing import make_inventory, make_node, make_pod, make_status
from tests.alerts.night import BYSTANDER, CARD, OWNER, PCI, VICTIM, Listener, Night, line, saying
from tests.host.support import finding

DAY = 86_400


def report(night, **fields):
    night.change_node("node2", agent=replace(night.cluster.nodes["node2"].agent, **fields))


def ends(night):
    return [title for title in night.chat.titles if title.startswith(("RESOLVED", "CLOSED"))]


def storm_and_silence(night):
    night.reject(5)
    night.wait(60)
    night.remove(*night.cluster.nodes["node2"].rejections)


def probe_that_stops(night):
    report(night, probe="failed")
    night.wait(600)
    report(night, probe="off")


def memory_errors_and_no_probe(night):
    report(night, probe="ok", cards=(replace(CARD, uncorrected_errors=2),))
    night.wait(60)
    report(night, probe="off", cards=(CARD,))


def forgotten_card(night):
    report(night, cards=(replace(CARD, presence="absent"),))
    night.wait(60)
    others = AgentReport(boot_id="boot-2", cards=(GpuCard(pci="0000:a2:00"),))
    night.change_node("node2", boot_id="boot-2", agent=others)


def boot_without_gpus(night):
    night.end_lease(VICTIM)
    night.end_lease(BYSTANDER)
    night.lose_card()
    night.wait(60)
    night.put(make_node("node2", gpus=0, boot_id="boot-2", ready_since=night.now))


@pytest.mark.parametrize("plugins", [{}, {"inventory-gate": {"enabled": False}}])
@pytest.mark.parametrize(
    "happen",
    [
        storm_and_silence,
        probe_that_stops,
        memory_errors_and_no_probe,
        forgotten_card,
        boot_without_gpus,
    ],
)
def test_time_lost_evidence_and_a_restart_resolve_nothing(happen, plugins):
    happen(night := Night(allow=[], plugins=plugins))
    for _ in range(2):
        night.wait(9 * DAY)
        night.restart()
    night.wait(60)

    assert ends(night) == [] and night.headline[0] != "ok"
    assert night.standing.needing_a_person[0].advice


def test_an_agent_that_is_taken_away_resolves_nothing():
    night = Night()
    report(night, silent=True)
    night.wait(60)
    night.change_node("node2", agent=None)
    assert ends(night) == ["CLOSED: agent-silent on node2"]


def test_clear_fault_is_the_admins_word_and_no_evidence():
    night = Night()
    night.lose_card()
    night.wait(60)
    night.clear_fault("node2")
    night.wait(1)
    assert ends(night) == ["CLOSED: gpu-fault on node2"]


def test_a_warning_that_ends_with_a_reboot_waits_for_the_gpus():
    night = Night()
    report(night, events=(GpuEvent(kind="xid", code=119, pci=PCI),))
    night.wait(60)
    night.boot(gpus=0)
    night.wait(60)
    assert ends(night) == []
    night.register_gpus()
    assert "RESOLVED: gpu-fault on node2" in ends(night)


def test_any_plugins_fault_that_outlasts_a_reboot_is_said_to():
    replay, tell, chat = saying()
    tell(finding(node="node1"))
    replay.change_node("node1", boot_id="boot-2")
    replay.advance(700)
    assert [line(each, "Why") for each in chat.notices[1:]] == ["the reboot did not help"]


def test_a_bid_that_was_not_closed_stays_until_it_is_dismissed():
    night = Night()
    order = Order(id=f"{OWNER}/7/1/1", owner=OWNER, ended_at=night.now, detail="out of gas")
    night.put(bidding=Bidding(unclosed=(order,)))
    night.wait(7200)
    night.put(bidding=Bidding())
    night.restart()
    night.wait(40 * DAY)
    [open] = night.standing.needing_a_person
    assert f"bid close --owner {OWNER} --dseq 7 --gseq 1 --oseq 1`" in open.advice

    night.dismiss("bid-not-closed")
    assert (ends(night), night.headline[0]) == (["CLOSED: bid-not-closed"], "ok")


def test_a_dismissed_fault_is_quiet_and_not_green_until_something_new_happens():
    night = Night()
    night.lose_card()
    night.wait(60)
    night.dismiss("gpu-fault node2")
    night.wait(3 * DAY)
    assert (len(night.chat.notices), night.standing.needing_a_person) == (1, [])
    assert night.cluster.nodes["node2"].held and night.headline[0] != "ok"

    night.shut_down()
    night.wait(60)
    assert night.chat.notices[1].is_urgent


def test_a_tenants_exit_after_the_reboot_ends_with_the_incident():
    night = Night()
    pod = next(each for each in night.cluster.nodes["node2"].lease_pods if each.namespace == VICTIM)
    night.lose_card()
    night.wait(60)
    night.shut_down()
    night.wait(60)
    night.boot()
    night.exit(pod, 255, "Unknown")
    night.wait(30)

    assert night.chat.titles == ["CRITICAL: gpu-fault on node2", "RESOLVED: gpu-fault on node2"]
    assert [each.severity for each in night.findings()] == ["info"]
    assert night.headline[0] == "ok"


def test_a_call_for_a_person_ends_when_the_cordon_becomes_possible():
    night = Night()
    lost = AgentReport(boot_id="boot-1", events=(GpuEvent(kind="xid", code=79, pci=PCI),))
    for name in ("node1", "node3"):
        night.change_node(name, agent=lost)
        night.wait(700)
    assert "it is not cordoned" in night.standing.incidents[1].needs_person

    night.change_node("node1", boot_id="boot-2", agent=AgentReport(boot_id="boot-2"))
    night.wait(60)
    [open] = night.standing.incidents
    assert (open.done[:14], open.needs_person) == ("Cordoned node3", None)


def test_the_lease_whose_pods_are_rejected_is_named_before_the_bystanders():
    night = Night()
    night.put(*(make_pod(namespace=f"{n}" * 45, node="node2") for n in range(7)))
    night.reject(5)
    night.wait(60)
    assert line(night.chat.notices[0], "Leases").startswith("7001 (")


def test_a_device_plugin_that_restarts_is_recorded_and_not_alerted():
    night = Night()
    night.change_node("node2", allocatable=make_node(gpus=0).allocatable)
    inventory = make_inventory(night.cluster.nodes.values())
    nodes = list((status := make_status(inventory)).nodes)
    nodes[1] = replace(nodes[1], available=replace(nodes[1].available, gpu=2**64 - 3))
    night.put(inventory=inventory, status=replace(status, nodes=tuple(nodes)))
    night.advance(12)
    assert night.headline[0] == "critical"
    night.register_gpus()
    night.wait(3600)

    assert night.chat.notices == []
    assert [each.code for each in night.period().incidents] == ["count-impossible"]


def test_an_exit_is_alerted_only_once_it_is_known_to_be_the_providers_fault():
    night = Night()
    pods = {pod.namespace: pod for pod in night.cluster.nodes["node2"].lease_pods}
    night.exit(pods[BYSTANDER], 137, "Error")
    night.wait(60)
    assert night.chat.notices == [] and night.findings("service-exited")

    evicted = {"phase": "Failed", "reason": "Evicted", "ready": False, "running_since": None}
    exit = replace(
        night.lease(BYSTANDER).history[0],
        id="second",
        at=night.now,
        reason="Evicted",
        message="The node was low on resource: memory.",
        diagnosis=None,
    )
    night.put(replace(pods[BYSTANDER], exits=(exit,), **evicted))
    night.wait(60)
    assert night.chat.titles == ["WARNING: service-exited"]
    assert "tell the provider" not in " ".join(night.chat.notices[0].lines).lower()


def test_what_waits_for_a_person_is_repeated_once_a_day_also_over_restarts():
    night = Night()
    night.lose_card()
    night.change_node("node1", unschedulable=True)
    night.pause()
    for _ in range(7):
        night.wait(DAY / 2 - 1)
        night.restart()

    reminders = [each for each in night.chat.notices if each.title.startswith("REMINDER")]
    assert [each.title for each in reminders] == [
        "REMINDER: 3 problems still wait for a person"
    ] * 3
    fault, cordon, pause, _ = reminders[0].lines
    assert fault.startswith("A GPU has failed (gpu-fault on node2), for 24 h. Next: Run")
    assert "`kubectl uncordon node1`" in cordon and "`akash-ext resume`" in pause
    assert (reminders[0].severity, reminders[0].is_urgent) == ("critical", False)


def test_a_cordon_under_maintenance_needs_no_reminder():
    night = Night()
    night.maintenance("node1", 5 * DAY)
    night.change_node("node1", unschedulable=True)
    night.wait(4 * DAY)
    assert (night.chat.notices, night.headline[0]) == ([], "info")


class Unreachable(Listener):
    is_down = True

    @hookimpl
    def announce(self, notice):
        if self.is_down:
            raise Unavailable("down")
        super().announce(notice)


def test_an_open_incidents_alert_outlasts_any_outage_of_its_target():
    night = Night(chat=Unreachable())
    night.lose_card()
    for step in (*[lambda: night.advance(DAY)] * 20, night.restart):
        with contextlib.suppress(RuntimeError):  # a replay raises for each failed delivery
            step()
        night.now += timedelta(hours=6)
    night.chat.is_down = False
    night.now += timedelta(minutes=1)
    night.advance(1)
    assert "CRITICAL: gpu-fault on node2" in night.chat.titles


def test_an_error_in_alerting_delays_no_action_and_no_other_alert_and_is_reported(monkeypatch):
    present, night = summary.present, Night()

    def broken(group, *arguments):
        assert group.incident.node != "node2", "a bug"
        return present(group, *arguments)

    monkeypatch.setattr(summary, "present", broken)
    night.lose_card()
    assert night.done(Cordon) and night.chat.titles == ["CRITICAL: alerting-failed"]
    night.put(make_pod(node="node1"))
    night.change_node("node1", ready=False, conditions={"Ready": "Unknown"})
    night.wait(60)
    assert night.chat.titles[1:] == ["CRITICAL: node-down on node1"]

    monkeypatch.undo()
    night.wait(60)
    assert night.chat.titles[2:] == ["CRITICAL: gpu-fault on node2"]
    assert night.findings("alerting-failed") == []
