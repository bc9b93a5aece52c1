"""Requests and remedies on their way through the guard."""

from datetime import timedelta

import pytest

from akash_ext import (
    Action,
    Cordon,
    DeleteDeadPods,
    PluginAction,
    PublishEvent,
    RefreshInventory,
    RestartInventory,
    hookimpl,
)
from akash_ext.actions.budgets import Budget, Budgets, Deferred, Slot
from akash_ext.testing import START, Replay, make_node, make_pod
from tests.host.support import ALL_ACTIONS, Saying, finding, kinds, nudge, say

REFRESH, RESTART = RefreshInventory(), RestartInventory(settle=timedelta(seconds=100))
NO_COOLDOWN = {"actions": {"restart_cooldown_seconds": 0}}


def started(allow=ALL_ACTIONS, config=None, plugin=None):
    plugin = plugin or Saying()
    replay = Replay({"test": plugin}, allow=allow, config=config)
    replay.put(make_node(), make_pod())
    return replay, plugin


def event(key="one", note="a note", **fields):
    return PublishEvent(key=key, reason="Told", note=note, pod="web-0", service="web", **fields)


def test_remedies_are_tried_in_order_and_running_out_escalates_once():
    replay, plugin = started()
    replay.on(RefreshInventory, lambda _: "no-effect")
    say(replay, plugin, finding(remedies=(REFRESH, RESTART)))
    assert [a.action for a in replay.actions] == ["refresh-inventory", "restart-inventory"]
    replay.advance(99)
    assert kinds(replay) == ["opened"]

    replay.advance(7 * 86400)
    replay.restart()
    assert len(replay.actions) == 2
    assert kinds(replay) == ["opened", "escalated"]


def test_a_remedy_that_works_is_repeated_and_never_escalates():
    replay, plugin = started()
    replay.on(RefreshInventory, lambda _: "worked")
    say(replay, plugin, finding(remedies=(REFRESH, RESTART)))
    replay.advance(10)
    assert len(replay.done(RefreshInventory)) == 11
    assert replay.done(RestartInventory) == []
    assert kinds(replay) == ["opened"]


def test_a_remedy_that_keeps_failing_is_logged_once_and_gives_way():
    def refuse(_):
        raise OSError("no")

    replay, plugin = started()
    replay.on(RefreshInventory, refuse)
    say(replay, plugin, finding(remedies=(REFRESH, RESTART)))
    replay.advance(30)
    assert [(a.result, a.detail) for a in replay.actions] == [
        ("failed", "OSError: no"),
        ("unknown", None),
    ]


def test_what_is_not_allowed_is_told_once_and_the_next_remedy_gets_its_turn():
    replay, plugin = started(allow=["refresh-inventory"])
    for message in ("one", "two"):
        say(replay, plugin, finding(message=message, remedies=(RESTART, REFRESH)))
    assert [(a.action, a.result) for a in replay.actions] == [
        ("restart-inventory", "held"),
        ("refresh-inventory", "unknown"),
    ]


def test_a_finding_whose_remedies_are_all_forbidden_does_not_escalate():
    replay, plugin = started(allow=[])
    say(replay, plugin, finding(remedies=(RESTART,)))
    replay.advance(3600)
    assert kinds(replay) == ["opened"]


def test_one_restart_serves_every_finding_that_asks():
    replay, plugin = started(config=NO_COOLDOWN)
    say(replay, plugin, *(finding(node=f"node{n}", remedies=(RESTART,)) for n in range(3)))
    replay.advance(3600)
    assert len(replay.done(RestartInventory)) == 1


def test_restarts_keep_their_cool_down_and_daily_cap_across_our_own_restarts():
    replay, plugin = started(config={"actions": {"restart_cooldown_seconds": 600}})
    for episode in range(40):
        say(replay, plugin, finding(key=str(episode), remedies=(RESTART,)))
        replay.advance(90)
        replay.restart()
    times = [a.started_at for a in replay.actions if a.result == "unknown"]
    assert [(at - times[0]).total_seconds() for at in times] == [0, 600, 1200]
    assert any("budget of 3 in 24 h" in (change.reason or "") for change in replay.changes)


@pytest.mark.parametrize(
    ("hold", "release"),
    [
        (lambda r: r.pause(), lambda r: r.pause(False)),
        (lambda r: r.put(provider_stopped=True), lambda r: r.put(provider_stopped=False)),
        (lambda r: r.set_source("state", "unknown"), lambda r: r.set_source("state", "ok")),
        (
            lambda r: r.set_source("provider-workload", "unknown"),
            lambda r: r.set_source("provider-workload", "ok"),
        ),
    ],
    ids=["paused", "provider stopped", "pause unknown", "scale unknown"],
)
def test_a_remedy_waits_out_a_stand_down_without_escalating(hold, release):
    replay, plugin = started()
    hold(replay)
    say(replay, plugin, finding(remedies=(RESTART,)))
    replay.advance(600)
    assert (replay.done(RestartInventory), kinds(replay)) == ([], ["opened"])
    release(replay)
    assert replay.done(RestartInventory) == [RESTART]


def test_the_next_remedy_waits_while_the_findings_source_is_unknown():
    replay, plugin = started()
    say(replay, plugin, finding(sources=("provider",), remedies=(REFRESH, RESTART)))
    replay.set_source("provider", "unknown")
    replay.advance(600)
    assert replay.done(RestartInventory) == []
    replay.set_source("provider", "ok")
    assert replay.done(RestartInventory) == [RESTART]


def test_an_event_is_published_once_for_its_key_also_across_a_restart():
    replay, plugin = started()
    say(replay, plugin, finding(namespace="lease1", requests=(event(), event("two"))))
    replay.restart()
    say(replay, plugin, finding(namespace="lease1", requests=(event(note="changed"),)))
    replay.advance(7200)
    assert [each.key for each in replay.done(PublishEvent)] == ["one", "two"]


def test_a_current_event_is_renewed_before_it_expires_and_paced_when_it_changes():
    replay, plugin = started()
    for note in ("first", "second", "third"):
        current = event(note=note, keep_current=True)
        say(replay, plugin, finding(namespace="lease1", requests=(current,)))
        replay.advance(10)
    replay.advance(3600)
    start = replay.actions[0].started_at
    assert [(a.request.note, (a.started_at - start).seconds) for a in replay.actions] == [
        ("first", 0),
        ("third", 60),
        ("third", 60 + 45 * 60),
    ]


def test_no_event_goes_to_a_namespace_that_is_not_a_lease():
    replay, plugin = started()
    say(replay, plugin, finding(namespace="akash-services", requests=(event(),)))
    assert replay.actions == []


def test_only_ended_tenant_pods_are_deleted_in_paced_batches():
    limits = {"actions": {"delete_batch": 10, "deletes_per_minute": 20}}
    replay, plugin = started(config=limits)
    dead = [make_pod(f"web-dead{n}", phase="Failed") for n in range(25)]
    others = make_pod("job-1", namespace="default", service="", phase="Failed")
    replay.put(*dead, others, make_pod("web-bare", phase="Failed", controller_kind=None))
    say(replay, plugin, finding(node="node1", requests=(DeleteDeadPods(),)))
    replay.advance(59)
    assert replay.cluster.nodes["node1"].dead_pods == 5
    replay.advance(2)
    assert [pod.name for pod in replay.lease().pods] == ["web-0", "web-bare"]
    assert replay.cluster.nodes["node1"].dead == others.requests * 2


def test_dead_pods_of_a_faulty_node_stay_until_it_is_cordoned():
    replay, plugin = started()
    replay.put(make_pod("web-dead", phase="Failed"))
    careful = DeleteDeadPods(only_while_cordoned=True)
    say(replay, plugin, finding(node="node1", requests=(careful,)))
    replay.advance(60)
    assert replay.cluster.nodes["node1"].dead_pods == 1
    replay.change_node("node1", unschedulable=True)
    replay.advance(5)
    assert replay.cluster.nodes["node1"].dead_pods == 0


class WithItsOwnAction(Saying):
    def __init__(self, answer="unknown"):
        super().__init__()
        self.answer, self.ran = answer, []

    @hookimpl
    def declare_actions(self):
        yield Action(name="poke", run=self.poke, per_day=2, cooldown=timedelta(0))

    def poke(self, arguments):
        self.ran.append(arguments["n"])
        return self.answer


def poking(n):
    return finding(key=str(n), remedies=(PluginAction(name="poke", arguments={"n": n}),))


@pytest.mark.parametrize(("allow", "ran"), [(ALL_ACTIONS, []), (["test/poke"], [0, 1])])
def test_a_plugins_own_action_needs_allowing_and_has_a_budget(allow, ran):
    replay, plugin = started(allow=allow, plugin=WithItsOwnAction())
    for n in range(4):
        say(replay, plugin, poking(n))
    assert plugin.ran == ran


def test_an_own_action_that_answers_an_invalid_result_has_failed():
    replay, plugin = started(allow=["test/poke"], plugin=WithItsOwnAction(answer=True))
    say(replay, plugin, poking(0))
    nudge(replay)
    assert [a.result for a in replay.actions] == ["failed"]


def test_a_remedy_that_only_failed_is_tried_again_later():
    def refuse(_):
        raise OSError("no")

    replay, plugin = started()
    replay.on(RefreshInventory, refuse)
    say(replay, plugin, finding(remedies=(REFRESH,)))
    replay.advance(30)
    assert replay.changes[-1].reason.endswith("refresh-inventory (which failed)")
    replay.on(RefreshInventory, lambda _: "no-effect")
    replay.advance(600)
    assert replay.done(RefreshInventory) == [REFRESH]
    assert kinds(replay) == ["opened", "escalated"]


def test_an_outage_does_not_use_up_a_waiting_pods_chance():
    replay, plugin = started()
    replay.put(make_node("node2"))
    say(replay, plugin, finding(node="node1", requests=(Cordon(reason="faulty"),)))
    assert replay.cluster.nodes["node1"].unschedulable
    replay.put(make_pod("web-1", node=None, phase="Pending", reason="Unschedulable"))
    replay.set_source("kubernetes", "unknown")
    replay.advance(600)
    replay.set_source("kubernetes", "ok")
    assert not replay.cluster.nodes["node1"].unschedulable


def test_trying_one_cordon_again_spends_its_budget_once():
    budgets, budget = Budgets(lambda: START), Budget(name="c", limit=2, window=timedelta(hours=1))
    for node in ("node1", "node1", "node1", "node2"):
        budgets.spend(budget, slot=Slot(name=node, limit=5, taken=frozenset()))
    with pytest.raises(Deferred, match="budget of 2"):
        budgets.spend(budget, slot=Slot(name="node3", limit=5, taken=frozenset()))
