"""Whoever explains an exit, and whatever its name, everything says the same."""

import threading

import pytest

from akash_ext import Diagnosis, Explain, Host, PublishEvent, hookimpl, load_config
from akash_ext.testing import Replay, make_pod
from akash_ext_pod_status import PodStatus
from tests.host.support import crash
from tests.rig import consistently, eventually


def saying(cause):
    return Diagnosis(cause=cause, side="tenant", next_step="Do this.")


class Diagnosing:
    def __init__(self, cause, first=lambda: None):
        self._cause, self._first = cause, first

    @hookimpl
    def diagnose(self, exit):
        self._first()
        return saying(self._cause)


class Explaining:
    def __init__(self, cause):
        self._cause = cause

    @hookimpl
    def pod_status(self, lease):
        return [Explain(exit.id, saying(self._cause)) for exit in lease.history]


def causes(replay):
    """In the history, the pod's row and the finding."""
    view = replay._world.lease_view("lease1")
    rows = (*view.history(), *view.pods(replay.now))
    found = (finding.for_tenant.cause for finding in replay.findings("service-exited"))
    return {*(row["diagnosis"]["cause"] for row in rows), *found}


@pytest.mark.parametrize("plugin", [Diagnosing, Explaining])
@pytest.mark.parametrize("name", ["aaa", "zzz"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_plugin_replaces_the_built_in_diagnosis(plugin, name, order):
    replay = Replay(dict([("pod-status", PodStatus()), (name, plugin("Ours."))][::order]))
    replay.exit(make_pod())
    replay.restart()
    replay.advance(60)
    assert causes(replay) == {"Ours."}
    told = [
        "Ours." in e.note for e in replay.done(PublishEvent) if e.reason != "ContainerRestarted"
    ]
    assert told == ([True] if plugin is Diagnosing else [False, True])


@pytest.mark.parametrize("tables", [("a", "b"), ("b", "a")])
def test_of_two_plugins_the_first_table_wins(tables):
    plugins = {"pod-status": PodStatus(), "a": Diagnosing("a"), "b": Diagnosing("b")}
    replay = Replay(plugins, config={"plugins": {name: {} for name in tables}})
    replay.exit(make_pod())
    assert causes(replay) == {tables[0]}


def running(rig, plugin, timeout, **others):
    tables = {
        "kubernetes": {"kubeconfig": str(rig.control_plane.kubeconfig())},
        "http": {"operator_listen": ""},
        "hooks": {"timeout_seconds": timeout},
    }
    rig.add_node("node1")
    return Host(load_config(tables), {"advice": plugin, **others})


def notes(rig, lease):
    return [event["note"] for event in rig.lease_events(lease, "web", reason="ContainerExited")]


def test_the_event_waits_for_a_slow_diagnosis_that_outranks_a_quick_one(rig):
    asked, released = threading.Event(), threading.Event()
    slow = Diagnosing("Ours.", lambda: asked.set() or released.wait(60))
    with running(rig, slow, 120, abrupt=Diagnosing("Theirs.")):
        crash(rig, lease := rig.add_lease())
        assert asked.wait(60)
        consistently(lambda: not notes(rig, lease), 1)
        released.set()
        assert ["Ours." in note for note in eventually(lambda: notes(rig, lease))] == [True]


@pytest.mark.parametrize("hangs", [True, False])
def test_a_diagnosis_that_fails_leaves_the_built_in_one(rig, hangs):
    released = threading.Event()
    with running(rig, Diagnosing("Ours.", released.wait if hangs else lambda: 1 / 0), 1) as host:
        crash(rig, lease := rig.add_lease())
        try:
            assert ["Ours." in note for note in eventually(lambda: notes(rig, lease))] == [False]
            eventually(lambda: "plugin-failed" in [each.code for each in host.findings()])
        finally:
            released.set()
