"""The steps of a repair, its failures and its messages."""

import pytest
from msgspec.structs import replace

from akash_ext import Cordon, Finding, Impact, RebootNode
from akash_ext.testing import START, Replay, make_node
from akash_ext_node_repair import NodeRepair
from tests.alerts.night import CARD, PCI, line
from tests.host.support import Saying, say
from tests.plugins.node_repair.site import (
    ALLOW,
    DEADLINE,
    EVIDENCE,
    NOTICE,
    Site,
    system_pod,
)

LOST = replace(CARD, presence="unreachable")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_lost_card_is_repaired_with_one_reboot_and_one_message(restarts):
    site = Site()

    def later(seconds):
        if restarts:
            site.restart()
        site.wait(seconds)

    site.lose()
    later(NOTICE - 10)
    assert site.node.unschedulable and len(site.warnings) >= 2 and site.orders == []
    later(12)
    site.answer(evidence=EVIDENCE)
    later(5)
    site.shut_down()
    later(900)
    site.come_up(cards=None)
    later(10)
    assert site.node.unschedulable, "the cards have not been verified"
    site.report(boot_id=site.node.boot_id, cards=(CARD,), events=())
    later(20)
    assert not site.node.unschedulable
    site.register_gpus()
    later(20)
    assert "not started again" in site.findings("repair-running")[0].message
    assert site.chat.notices == [] and site.standing.needing_a_person == []
    site.restart_pods()
    later(3600)

    assert [order.boot_id for order in site.orders] == ["boot-1"]
    assert site.chat.titles == ["RESOLVED: gpu-fault on node2"]
    (notice,) = site.chat.notices
    assert not notice.is_urgent
    assert (
        line(notice, "Done") == "Cordoned node2. Ordered the reboot of node2. Removed the cordon."
    )
    assert "Xid 79" in line(notice, "The first report was")
    assert site.findings() == []
    ((fault,),) = site.period().cards
    assert (fault.serial, fault.evidence, fault.xids[0].code) == ("1321", EVIDENCE, 79)


def test_a_node_without_leases_waits_for_no_tenant():
    site = Site()
    site.lose("node3")
    assert [action.node for action in site.actions if action.action == "reboot-node"] == ["node3"]


def test_any_plugins_lost_card_is_repaired_and_cordoned_first():
    theirs = Saying()
    replay = Replay({"theirs": theirs, "node-repair": NodeRepair}, allow=ALLOW)
    agent = replace(Site().node.agent, cards=(LOST,))
    provider = system_pod("akash-provider-0")
    replay.put(make_node("node1", agent=agent), make_node("node2"), provider)
    impact = Impact(gpus_unsellable=True, pci=PCI, xids=())
    fault = Finding(code="gone", severity="critical", message="gone", node="node1", impact=impact)

    say(replay, theirs, fault)

    assert [action.action for action in replay.actions] == ["cordon", "reboot-node"]


@pytest.mark.parametrize(
    ("xid", "card"),
    [
        (119, {"probe_error": 15}),
        (119, {"probe_error": 999}),
        (154, {"recovery_action": 2}),
        (48, {}),
        (13, {"probe_error": 16}),
    ],
)
def test_what_a_tenant_may_provoke_reboots_nothing(xid, card):
    site = Site()
    site.log_xid(xid)
    site.wait(1)
    site.report(cards=(replace(CARD, **card),), probe="ok", probed_at=site.now)
    site.reject(5)
    site.wait(1800)
    assert site.findings("gpu-fault")[0].severity == "critical"
    assert (site.orders, site.warnings) == ([], [])


def test_the_driver_can_confirm_a_logged_loss():
    site = Site()
    site.log_xid(79)
    site.report(cards=(replace(CARD, probe_error=15),), probe="failed", probed_at=site.now)
    site.wait(NOTICE + 2)
    assert len(site.orders) == 1


def test_a_card_that_stays_missing_calls_a_person_and_the_node_reopens():
    site = Site()
    site.lose_and_order()
    site.answer(evidence=EVIDENCE)
    site.come_up(cards=(replace(CARD, presence="absent"),))
    assert not site.node.unschedulable
    site.wait(70)

    (alert,) = site.chat.notices
    assert alert.is_urgent
    assert "1 of its 1 card did not come back" in " ".join(alert.lines)
    assert EVIDENCE in " ".join(alert.lines)
    site.wait(600)
    assert len(site.orders) == 1 and not site.node.unschedulable
    site.clear_fault("node2")
    assert site.findings("repair-failed") == []


def test_a_card_that_is_still_lost_gets_no_second_reboot_however_long_it_stays():
    site = Site()
    site.lose_and_order()
    site.come_up(cards=(LOST,))
    site.wait(90_000)
    assert len(site.orders) == 1 and site.findings("repair-failed")


def test_a_node_that_stays_down_calls_a_person_at_the_deadline():
    site = Site()
    site.lose_and_order()
    site.shut_down()
    site.wait(DEADLINE - 10)
    assert site.chat.notices == []
    site.wait(20)
    (alert,) = site.chat.notices
    assert alert.is_urgent and "the node is down" in line(alert, "Done")
    assert "console" in line(alert, "Next")

    site.reboot_and_recover()
    assert site.chat.titles[-1] == "RESOLVED: gpu-fault on node2"
    assert len(site.orders) == 1


def test_an_agent_that_does_not_come_back_keeps_no_lease_waiting():
    site = Site()
    site.lose_and_order()
    site.come_up(cards=None)
    site.wait(55)
    assert not site.node.unschedulable


def test_the_agents_refusal_calls_a_person_at_once():
    site = Site()
    site.lose_and_order()
    site.answer(error="the reboot command ended with status 1")
    site.wait(5)
    (alert,) = site.chat.notices
    assert alert.is_urgent and "ended with status 1" in line(alert, "Done")


def test_an_order_that_the_agent_never_takes_up_calls_a_person_once_it_has_expired():
    site = Site()
    site.lose_and_order()
    site.wait(370)
    (alert,) = site.chat.notices
    assert alert.is_urgent and "the order expired" in line(alert, "Done")
    assert len(site.orders) == 1


def test_a_person_is_called_although_the_plugin_can_no_longer_see():
    site = Site()
    site.lose_and_order()
    site.set_source("agents", "unknown")
    site.wait(DEADLINE + 60)
    assert any(each.is_urgent and "gpu-fault" in each.title for each in site.chat.notices)


def test_a_spent_budget_calls_a_person():
    site = Site(actions={"reboots_per_day": 0})
    site.lose()
    site.wait(NOTICE + 320)
    assert site.orders == []
    assert "the budget of 0 in 24 h is spent" in line(site.chat.notices[0], "Done")


@pytest.mark.parametrize(
    "stop",
    [Site.pause, lambda site: site.maintenance("node2", 7200), lambda s: s.clear_fault("node2")],
)
def test_a_person_can_stop_it_during_the_notice(stop):
    site = Site()
    site.lose()
    site.wait(NOTICE - 10)
    stop(site)
    site.wait(3600)
    assert site.orders == []


def test_after_a_pause_the_tenants_get_their_whole_notice_again():
    site = Site()
    site.lose()
    site.pause()
    site.wait(1000)
    site.pause(False)
    site.wait(NOTICE - 10)
    assert site.orders == []
    site.wait(12)
    assert len(site.orders) == 1


def test_a_persons_request_reboots_for_any_fault_and_past_the_gates():
    site = Site(window="01:00-02:00")
    site.ask()
    site.wait(NOTICE - 10)
    assert site.node.unschedulable and site.warnings and site.orders == []
    site.wait(12)
    site.reboot_and_recover()
    site.wait(3600)
    assert len(site.orders) == 1 and site.orders[0].requested_at
    assert site.chat.titles == ["RESOLVED: repair-running on node2"]


def test_a_persons_request_that_was_stopped_does_not_resume():
    site = Site()
    site.ask()
    site.maintenance("node2", 30)
    site.wait(3600)
    assert site.orders == [] and not site.node.unschedulable


def test_a_person_can_try_again_after_a_failure():
    site = Site()
    site.lose_and_order()
    site.answer(error="the reboot command ended with status 1")
    site.ask()
    site.wait(NOTICE + 2)
    assert len(site.orders) == 2 and site.findings("repair-failed") == []


def asking(requests, **agent):
    """A plugin without node-repair's gates asks for reboots."""
    theirs = Saying()
    replay = Replay({"theirs": theirs}, allow=ALLOW, config={"actions": {"cordon_share": 1}})
    report = replace(Site().node.agent, **{"cards": (LOST,), **agent})
    replay.put(*(make_node(f"node{n}", agent=report) for n in (1, 2, 3)))
    fields = {"code": "x", "severity": "critical", "message": "x", "requests": requests}
    say(replay, theirs, *(Finding(node=name, **fields) for name in ("node1", "node2")))
    replay.advance(60)
    return replay


REBOOT = RebootNode(reason="x", boot_id="boot-1")


@pytest.mark.parametrize(
    ("request_", "agent", "refusal"),
    [
        (REBOOT, {"cards": (CARD,)}, "sees no lost card"),
        (REBOOT, {"silent": True}, "no agent that can reboot it"),
        (REBOOT, {}, "does not have our cordon"),
        (replace(REBOOT, boot_id="boot-0"), {}, "has rebooted since"),
        (replace(REBOOT, requested_at=START), {}, "no person has asked"),
    ],
)
def test_the_host_refuses_whichever_plugin_asks(request_, agent, refusal):
    replay = asking((request_,), **agent)
    assert replay.done(RebootNode) == []
    assert refusal in replay.actions[-1].detail


def test_the_host_reboots_one_node_at_a_time_whichever_plugin_asks():
    replay = asking((Cordon(reason="x"), REBOOT))
    assert len(replay.done(RebootNode)) == 1
    assert "is being rebooted" in replay.actions[-1].detail
