"""One incident, one story: what is told, and when."""

import re

import pytest
from msgspec.structs import replace

from akash_ext import Diagnosis, RestartInventory
from akash_ext.alerts.grouping import by_cause
from akash_ext.testing import make_inventory, make_lease_id, make_node, make_pod, make_status
from tests.alerts.night import VICTIM, Night, line, saying
from tests.host.support import finding, kinds


@pytest.mark.parametrize("restarts", [False, True])
def test_a_lost_card_is_two_messages_and_the_second_waits_for_the_gpus(restarts):
    night = Night()
    steps = (lambda: night.lose_card(rejected=30), night.shut_down, lambda: night.boot(gpus=0))
    for step in steps:
        step()
        night.wait(240)
        if restarts:
            night.restart()
    assert night.chat.titles == ["CRITICAL: gpu-fault on node2"]
    [open] = night.incidents.open
    assert open.incident.waiting_for.startswith("On node2, 5 GPUs are unavailable")

    night.register_gpus()
    night.wait(3600)

    opened, closed = night.chat.notices
    assert opened.title == "CRITICAL: A GPU has failed (gpu-fault on node2)"
    assert opened.lines[0].startswith("GPU 0000:a1:00 on node2: Xid 79")
    assert opened.lines[1] == "Done: Cordoned node2; 5 free GPUs are unavailable."
    assert opened.lines[2].startswith("Next: Run nvidia-bug-report.sh")
    assert "Leases: 7001 (akash1qq..7x2p) and 7002 (akash1qq..7x2p)" in opened.lines
    assert closed.title == "RESOLVED: gpu-fault on node2 is over" and closed.is_resolved
    assert (
        closed.lines[0] == "Ended by a reboot. All 8 GPUs are back on node2: 3 leased, 5 for rent."
    )
    # After a crash, the time since the last write is named as not observed.
    hours = r"\(\d+ min of it not observed\), .*" if restarts else r", 1\.0 GPU-hours unavailable"
    assert re.fullmatch(rf"Cost: 12 min ?{hours},? 2 leases affected.", closed.lines[1])
    assert closed.lines[2].startswith("Done: Cordoned node2.")
    assert not re.search(r"\w=|[a-z0-9]{40}", " ".join(opened.lines + closed.lines))


def test_by_default_the_alert_has_the_command_and_a_forgotten_cordon_calls_for_a_person():
    night = Night(allow=["publish-event"])
    night.lose_card()
    night.wait(60)
    [opened] = night.chat.notices
    assert line(opened, "Done") == (
        "NOT cordoned: run `kubectl cordon node2` (cordon is not in actions.allow)."
    )
    assert night.incidents.open[0].incident.blocked == (line(opened, "Done"),)

    night.change_node("node2", unschedulable=True)
    assert night.incidents.open[0].incident.blocked == ()
    night.boot()
    night.wait(700)
    assert night.chat.notices[1].lines[0] == (
        "On node2, 5 GPUs are unavailable: the node is cordoned."
    )
    night.change_node("node2", unschedulable=False)
    night.wait(1)
    assert [title.split()[0] for title in night.chat.titles] == [
        "CRITICAL:",
        "ESCALATED",
        "RESOLVED:",
    ]


def test_a_node_that_never_comes_back_keeps_its_instruction_until_it_is_dismissed():
    night = Night(allow=[])
    night.lose_card()
    night.change_node("node2", unschedulable=True)
    night.wait(60)
    night.boot()
    night.wait(40 * 86400)

    [open] = night.incidents.open
    assert "`kubectl uncordon node2`" in open.incident.advice
    assert "`akash-ext dismiss gpu-fault node2`" in open.incident.advice
    assert not any(notice.is_end for notice in night.chat.notices)
    night.dismiss("gpu-fault node2")
    assert night.chat.titles[-1] == "CLOSED: gpu-fault on node2"
    assert night.chat.notices[-1].lines[0].startswith("It was dismissed. On node2, 5 GPUs are")


def test_a_second_card_is_news_and_a_consequence_is_not():
    night = Night()
    night.lose_card()
    night.wait(60)
    night.reject(10)
    night.wait(120)
    assert len(night.chat.notices) == 1
    agent = night.cluster.nodes["node2"].agent
    second = replace(agent.events[0], pci="0000:a2:00")
    night.change_node("node2", agent=replace(agent, events=(*agent.events, second)))
    night.wait(5)

    assert "Why: another card has failed" in night.chat.notices[1].lines


def test_a_storm_that_came_first_is_the_cards_consequence():
    night = Night()
    night.reject(10)
    night.advance(1)
    night.lose_card()
    night.wait(60)

    assert night.chat.titles == ["CRITICAL: gpu-fault on node2"]
    [[lead, *rest]] = by_cause(night.findings(), night.cluster, night.now, {})
    assert lead.code == "gpu-fault" and "pod-storm" in [each.code for each in rest]


def test_a_tenants_own_crash_on_a_faulty_node_is_no_consequence():
    night = Night()
    night.lose_card()
    night.put(pod := make_pod("api-0", namespace="c" * 45, node="node2"))
    night.exit(pod, 137, "OOMKilled")
    night.wait(5)

    assert [each.incident.code for each in night.incidents.open] == ["gpu-fault", "service-exited"]
    assert [each.code for each in night.period().incidents] == ["gpu-fault"]


def test_shutting_a_node_down_resolves_nothing():
    night = Night(allow=[])
    dead = {"namespace": VICTIM, "gpus": 1, "node": "node2", "phase": "Failed", "reason": "Evicted"}
    night.put(*(make_pod(f"llm-x{n}", ready=False, **dead) for n in range(108)))
    night.wait(120)
    assert night.findings("dead-pods-counted") and night.findings("count-clamped")

    night.shut_down()
    night.wait(600)
    night.restart()
    night.boot()
    night.advance(20)
    night.wait(300)

    assert set(kinds(night, "dead-pods-counted") + kinds(night, "count-clamped")) == {"opened"}
    ended = [title for title in night.chat.titles if title.startswith(("RESOLVED", "ENDED"))]
    assert ended == []


def test_a_remedy_needs_no_alert_unless_it_is_blocked_or_fails():
    replay, tell, chat = saying(allow=["restart-inventory"])
    stale = {"advice": "Restart it.", "remedies": (RestartInventory(),)}
    tell(finding("one", **stale), wait=60)
    [open] = replay._loop.incidents.open
    assert open.incident.advice.startswith("Nothing to do.")
    tell(finding("two", **stale))

    [blocked] = chat.notices
    assert line(blocked, "Done").startswith("Restart is blocked until 2030-01-01 12:15 UTC: the")
    assert (line(blocked, "Next"), blocked.is_urgent) == ("Restart it.", False)
    replay.advance(1500)
    [failed] = chat.notices[1:]
    assert line(failed, "Why") == "it is still there after restart-inventory" and failed.is_urgent


def test_a_finding_that_opens_escalated_is_one_message():
    _, tell, chat = saying()
    tell(finding(escalate=True))
    assert chat.titles == ["WARNING: trouble"] and chat.notices[0].is_urgent


def test_a_rise_in_severity_does_not_use_up_the_call_for_a_person():
    _, tell, chat = saying()
    for fields in ({"severity": "info"}, {}, {"severity": "critical"}):
        tell(finding(**fields))
    tell(finding(severity="critical", escalate=True))
    assert [title.split()[0] for title in chat.titles] == ["WARNING:", *["ESCALATED"] * 2]


def test_a_storm_over_many_leases_is_one_incident_also_across_a_restart():
    replay, tell, chat = saying()
    told = Diagnosis(cause="", side="provider", next_step="")
    storm = [finding(namespace=f"l{n}", for_tenant=told) for n in range(500)]
    replay.start_lease("l0", make_lease_id())
    tell(*storm[:100])
    tell(*storm)
    replay.restart()
    tell(*storm[:1])
    assert chat.titles == ["WARNING: trouble"]
    tell()

    assert chat.titles == ["WARNING: trouble", "RESOLVED: trouble"]
    assert "500 leases affected" in chat.notices[1].lines[1]


def test_other_nodes_and_later_leases_are_incidents_of_their_own():
    replay, tell, chat = saying()
    replay.put(make_node("node3"))
    first = [finding(node="node1", key="a"), finding(node="node1", key="b"), finding(node="node2")]
    tell(*first, one := finding("stuck", namespace="one"), wait=601)
    tell(*first, one, finding("stuck", namespace="two"))

    places = sorted(title.partition(": ")[2] for title in chat.titles)
    assert places == ["stuck", "stuck", "trouble on node1", "trouble on node2"]


def test_one_that_is_over_at_once_is_recorded_and_not_alerted():
    replay, tell, chat = saying()
    tell(finding(), wait=0)
    tell()
    assert chat.titles == []
    assert [each.code for each in replay._loop.incidents.record.incidents] == ["trouble"]


def test_what_outlasts_its_cause_is_named_at_the_end_and_not_told_anew():
    _, tell, chat = saying()
    fault = finding("fault", node="node1", details={"gpus_unsellable": True})
    tell(fault, finding(node="node1"))
    tell(finding(node="node1"))
    tell()

    assert chat.titles == ["WARNING: fault on node1", "RESOLVED: fault on node1"]
    assert chat.notices[1].lines[-1] == "Still open: trouble. Run `akash-ext status`."


def test_a_provider_that_is_down_explains_why_it_cannot_be_read():
    night = Night()
    down = {"service": "", "ready": False, "running_since": None}
    night.put(provider_pod=make_pod("akash-provider-0", waiting_reason="CrashLoopBackOff", **down))
    night.set_source("provider", "unknown")
    night.advance(300)

    assert night.findings("source-unknown")
    assert night.chat.titles == ["CRITICAL: provider-down"]


def test_a_count_that_a_cordon_hides_is_not_resolved():
    replay, tell, chat = saying()
    inventory = make_inventory(replay.cluster.nodes.values())
    replay.put(inventory=inventory, status=make_status(inventory))
    tell(finding(node="node1"))
    replay.change_node("node1", unschedulable=True)
    tell()

    assert chat.titles[1] == "CLOSED: trouble on node1"


@pytest.mark.parametrize("restarts", [False, True])
def test_the_end_waits_for_a_provider_that_cannot_be_read(restarts):
    replay, tell, chat = saying()
    tell(finding(node="node1", details={"gpus_unsellable": True}))
    replay.set_source("provider", "unknown")
    tell()
    if restarts:
        replay.restart()
    assert chat.titles == ["WARNING: trouble on node1"]
    replay.set_source("provider", "ok")
    assert chat.titles[1:] == ["RESOLVED: trouble on node1"]
