"""How long memory lasts, and what a step of the clock changes."""

from datetime import timedelta

import pytest

from akash_ext import Action, Order, PluginAction, Remember, hookimpl
from akash_ext.clock import SteadyClock, system_time
from akash_ext.testing import Replay, make_node, make_pod
from tests.host.support import finding

DAY = 86_400


class RemembersOnce:
    """It sees a fault once, and from then on knows it only from memory."""

    def __init__(self, **options):
        self.options, self.reports = options, True

    @hookimpl
    def gpu_health(self, node, memory):
        if "fault" in node.labels:
            yield Remember("fault", True, **self.options)
        if memory and self.reports:
            yield finding(node=node.name)


def remembering(plugin):
    replay = Replay({"test": plugin})
    replay.put(make_node(labels={"fault": ""}))
    replay.change_node("node1", labels={})
    return replay


def test_memory_lasts_while_its_plugin_has_an_open_finding_and_30_days_more_at_most():
    replay = remembering(plugin := RemembersOnce())
    for _ in range(4):
        replay.advance(25 * DAY)
        replay.restart()
    assert replay.findings()

    plugin.reports = False
    replay.change_node("node1", labels={"other": ""})
    replay.advance(30 * DAY)
    assert replay._store.read("memory") == {}


@pytest.mark.parametrize("step", [0, 400 * DAY, -400 * DAY])
def test_a_given_lifetime_is_exact_whatever_the_clock_does(step):
    replay = remembering(RemembersOnce(keep_for=timedelta(hours=1)))
    replay.step_clock(step)
    replay.advance(3599)
    assert replay.findings()
    replay.advance(1)
    assert not replay.findings()


@pytest.mark.parametrize("step", [8 * DAY, -8 * DAY])
def test_a_remedy_gets_its_time_to_settle_across_a_step(step):
    class Tries:
        @hookimpl
        def declare_actions(self):
            yield Action(name="fix", run=lambda arguments: "unknown")

        @hookimpl
        def cluster_health(self):
            yield finding(remedies=(PluginAction(name="fix", settle=timedelta(minutes=5)),))

    replay = Replay({"test": Tries}, allow=["test/fix"])
    replay.step_clock(step)
    replay.advance(299)
    assert [change.kind for change in replay.changes] == ["opened"]
    replay.advance(1)
    assert [change.kind for change in replay.changes] == ["opened", "escalated"]


def test_a_clock_that_is_ahead_for_a_while_drops_no_history():
    replay = Replay({})
    replay.exit(make_pod())
    replay.end_lease("lease1")
    for step in (8 * DAY, -8 * DAY):
        replay.step_clock(step)
        replay.advance(3600)
    assert replay.lease().history

    replay.advance(7 * DAY)
    assert replay.lease() is None


def test_a_step_shows_only_once_it_is_followed():
    ahead = [timedelta(0)]
    clock = SteadyClock(lambda: system_time() + ahead[0])
    assert clock.pending_step() is None

    ahead[0] = timedelta(days=8)
    assert round((clock() - system_time()) / timedelta(days=1)) == 0
    assert round(clock.pending_step() / timedelta(days=1)) == 8
    clock.follow()
    assert round((clock() - system_time()) / timedelta(days=1)) == 8
    assert clock.pending_step() is None


def test_a_paused_replay_refuses_no_bid_just_as_the_host():
    class Refuses:
        @hookimpl
        def screen_bid(self):
            return "no"

    replay = Replay({"test": Refuses})
    assert replay.screen(Order()) == "no"
    replay.pause()
    assert replay.screen(Order()) is None
