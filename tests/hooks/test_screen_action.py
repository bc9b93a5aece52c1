"""One plugin holds back another's actions, and can neither lift a cordon nor stop the loop."""

import threading

import pytest

from akash_ext import Cordon, Host, RefreshInventory, RestartInventory, hookimpl, load_config
from akash_ext.testing import Replay, make_node, make_pod
from tests.host.support import ALL_ACTIONS, Saying, finding, only, say
from tests.rig import eventually

HOT = finding("hot", node="node1", requests=(Cordon(reason="hot", suspected=True),))
STALE = finding("stale", requests=(RefreshInventory(),), remedies=(RestartInventory(),))


class Screen:
    def __init__(self, answer=lambda finding: None):
        self.answer, self.asked = answer, []

    @hookimpl
    def screen_action(self, request, finding):
        self.asked.append(request)
        return self.answer(finding)


@pytest.fixture
def scene():
    asker, screen = Saying(), Screen()
    replay = Replay({"asker": asker, "screen": screen}, allow=ALL_ACTIONS)
    replay.put(make_node("node1"), make_node("node2"))
    return replay, asker, screen


def test_what_is_held_is_told_once_spends_nothing_and_runs_afterwards(scene):
    replay, asker, screen = scene
    screen.answer = lambda finding: "not now"
    say(replay, asker, HOT, STALE)
    replay.advance(600)
    assert sorted((a.action, a.result, a.detail) for a in replay.actions) == [
        (action, "held", "screen: not now")
        for action in ("cordon", "refresh-inventory", "restart-inventory")
    ]
    assert (HOT.requests[0] in screen.asked, {c.kind for c in replay.changes}) == (True, {"opened"})

    screen.answer = lambda finding: None
    replay.advance(2)
    assert [len(replay.done(kind)) for kind in (Cordon, RefreshInventory, RestartInventory)] == [
        1
    ] * 3


def test_it_is_asked_neither_about_a_lift_nor_about_closing_again_after_a_trial(scene):
    replay, asker, screen = scene
    lasting = finding("hot", node="node1", requests=(Cordon(reason="hot"),))
    say(replay, asker, HOT)
    screen.answer, screen.asked = lambda finding: "not now", []
    replay.advance(45)
    assert not replay.cluster.nodes["node1"].held

    rejected = make_pod(
        "web-1", phase="Failed", reason="UnexpectedAdmissionError", created_at=replay.now
    )
    replay.put(rejected)
    assert replay.cluster.nodes["node1"].held
    say(replay, asker, lasting)
    replay.advance(3600)
    assert replay.cluster.nodes["node1"].held
    say(replay, asker)
    assert (replay.cluster.nodes["node1"].held, screen.asked) == (False, [])


def test_one_finding_that_is_let_through_gets_its_cordon(scene):
    replay, asker, screen = scene
    screen.answer = lambda finding: "only heat can wait" if finding.code == "hot" else None
    say(replay, asker, HOT, finding("lost", node="node1", requests=(Cordon(reason="lost"),)))
    assert replay.cluster.nodes["node1"].held


def running(rig, screens, timeout):
    for name in ("node1", "node2"):
        rig.add_node(name)
    provider = rig.start_provider()
    tables = {
        "kubernetes": {"kubeconfig": str(rig.control_plane.kubeconfig())},
        "provider": {"status_url": provider.url, "inventory_url": provider.operator.url},
        "http": {"operator_listen": ""},
        "actions": {"allow": ALL_ACTIONS},
        "hooks": {"timeout_seconds": timeout},
        "plugins": only(),
    }
    return Host(load_config(tables), {"asker": Saying(HOT, STALE), **screens})


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: True, "not a reason"),
        (None, "within 1 s"),
    ],
)
def test_a_screen_that_fails_holds_only_what_is_disruptive_and_is_reported(rig, fault, cause):
    released = threading.Event()
    screen = Screen(fault or (lambda _: released.wait() and None))
    try:
        with running(rig, {"screen": screen}, timeout=1) as host:
            eventually(lambda: any(cause in each.message for each in host.findings()))
            eventually(lambda: rig.api.find("pods", "akash-ext-refresh", "akash-ext"))
            assert (rig.is_cordoned("node1"), rig.provider.operator.restarts) == (False, 0)
            screen.answer = lambda _: None
            released.set()
            eventually(lambda: rig.audit.requests(verb="patch", resource="nodes"))
    finally:
        released.set()


def test_two_slow_screens_that_object_to_nothing_let_it_through(rig):
    def taking(seconds):
        return Screen(lambda _: threading.Event().wait(seconds) or None)

    with running(rig, {"slow": taking(0.3), "slower": taking(3)}, timeout=60):
        eventually(lambda: rig.is_cordoned("node1") and rig.provider.operator.restarts)
