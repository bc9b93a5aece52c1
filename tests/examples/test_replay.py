"""`akash_ext.testing`, as a plugin's author relies on it."""

from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from akash_ext import Cordon, Finding, Remember, Resources, RestartInventory, Wake, hookimpl
from akash_ext.testing import START, Replay, make_inventory, make_node, make_pod, make_status


def replay_of(hook, **options):
    return Replay({"mine": SimpleNamespace(**{hook.__name__: hookimpl(hook)})}, **options)


def finding(**fields):
    return Finding(code="mine", severity="warning", message="Mine", **fields)


def test_a_plugin_that_raises_fails_the_test():
    def gpu_health(node):
        raise KeyError("oops")

    with pytest.raises(RuntimeError, match="mine failed: KeyError"):
        replay_of(gpu_health).put(make_node())


def test_a_misspelt_hook_fails_the_test():
    def gpu_helth(node): ...

    with pytest.raises(RuntimeError, match="gpu_helth"):
        replay_of(gpu_helth)


def test_time_stops_at_a_wake_up_and_memory_outlasts_a_restart():
    def inventory_gate(memory, now):
        due = START + timedelta(seconds=90)
        yield Wake(due) if now < due else Remember("woken", memory.get("woken", now.isoformat()))
        if "woken" in memory:
            yield finding(details=dict(memory))

    replay = replay_of(inventory_gate)
    replay.advance(3600)
    replay.restart()
    assert replay.findings()[0].details == {"woken": "2030-01-01T12:01:30+00:00"}


def test_a_cordon_waits_while_paused_and_then_changes_the_node():
    def gpu_health(node):
        if "broken" in node.labels:
            yield finding(node=node.name, requests=(Cordon(reason="broken"),))

    replay = replay_of(gpu_health, allow=["cordon"])
    replay.pause()
    replay.put(make_node("node1", labels={"broken": ""}), make_node("node2"))
    assert replay.done(Cordon) == []
    replay.pause(False)
    assert replay.cluster.nodes["node1"].unschedulable
    replay.change_node("node1", labels={})
    assert replay.cluster.nodes["node1"].takes_pods


def test_a_reaction_plays_the_clusters_part():
    def inventory_gate(cluster):
        if cluster.inventory is None:
            yield finding(remedies=(RestartInventory(),))

    replay = replay_of(inventory_gate, allow=["restart-inventory"])
    replay.on(RestartInventory, lambda _: replay.put(inventory=make_inventory([])))
    replay.put(inventory=make_inventory([]))
    replay.advance(3600)
    replay.put(inventory=None)
    assert (len(replay.done(RestartInventory)), replay.findings()) == (2, [])


def test_the_builders_agree_with_each_other():
    replay = Replay({})
    replay.put(make_node(gpus=8), make_pod(gpus=1), storage_classes={"beta3": True})
    counted = make_inventory(replay.cluster.nodes.values())
    status = make_status(counted, pending=[Resources(gpu=2)], ghosts=[Resources(gpu=4)])
    assert (status.nodes[0].available.gpu, len(status.pending)) == (1, 1)
    assert replay.cluster.knows("storage-classes")


def test_a_leases_history_outlives_it():
    replay = Replay({})
    replay.put(make_node(), pod := make_pod())
    replay.exit(replay.exit(pod, 1), 137, "OOMKilled")
    replay.end_lease("lease1")
    assert [exit.oom for exit in replay.lease().history] == ["no", "yes"]
    assert (replay.lease().ended_at, replay.lease().pods) == (START, ())


def test_impossible_times_are_refused():
    with pytest.raises(ValueError, match="time zone"):
        Replay({}, start=datetime.fromisoformat("2030-01-01"))
    with pytest.raises(ValueError, match="cannot go back"):
        Replay({}).advance(-1)
