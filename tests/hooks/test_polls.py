"""A plugin's own sources: read off the loop, and unknown only where a read has failed."""

import json
import threading
from collections import Counter
from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import Cordon, Host, Poll, hookimpl, load_config
from akash_ext.testing import Replay, make_node, make_pod
from tests.host.support import finding, only
from tests.rig import Product, consistently, eventually, objects


class Heat:
    def __init__(self, read=lambda node: 50, every=3600):
        self.poll = Poll(name="degrees", read=read, every=every, per_node=True)
        self.seen = {}

    @hookimpl
    def declare_sources(self):
        yield self.poll
        yield Poll(name="limit", read=self.limit, every=3600)

    async def limit(self):
        return 90

    @hookimpl
    def gpu_health(self, node, readings):
        self.seen[node.name] = readings
        if readings.get("degrees", 0) > 90:
            yield finding(
                "hot", node=node.name, sources=("degrees",), requests=(Cordon(reason="hot"),)
            )

    @hookimpl
    def cluster_health(self, readings):
        self.seen[""] = readings


@pytest.fixture
def heat():
    return Heat()


@pytest.fixture
def replay(heat):
    replay = Replay({"heat": heat}, allow=["cordon"], config={"actions": {"cordon_share": 1}})
    replay.put(*map(make_node, ("node1", "node2", "node3")))
    return replay


def held(replay):
    return [name for name, node in replay.cluster.nodes.items() if node.held]


def test_a_node_gets_its_own_reading_and_the_cluster_a_table(replay, heat):
    replay.poll()
    replay.put_reading("heat/degrees", OSError("refused"), node="node2")
    assert (heat.seen["node1"], heat.seen["node2"]) == ({"degrees": 50, "limit": 90}, {"limit": 90})
    assert heat.seen[""] == {"degrees": {"node1": 50, "node3": 50}, "limit": 90}


def test_a_failed_read_stops_only_its_own_node_and_is_reported(replay):
    replay.poll()
    replay.put_reading("heat/degrees", 95, node="node1")
    replay.put_reading("heat/degrees", OSError("refused"), node="node1")
    replay.put_reading("heat/degrees", 95, node="node2")
    assert held(replay) == ["node1", "node2"]
    replay.put_reading("heat/degrees", 60, node="node2")
    assert held(replay) == ["node1"]

    replay.advance(60)
    [unknown] = replay.findings("source-unknown")
    assert unknown.message == "The source heat/degrees is unknown: on node1: refused"
    replay.remove(replay.cluster.nodes["node1"])
    assert replay.findings("source-unknown") == []


def test_a_cordon_stands_across_a_restart_until_its_node_is_read(replay):
    replay.put_reading("heat/degrees", 95, node="node1")
    replay.restart()
    replay.put_reading("heat/degrees", 60, node="node2")
    assert held(replay) == ["node1"]
    replay.put_reading("heat/degrees", 60, node="node1")
    assert held(replay) == []


def test_a_reading_that_stays_unknown_costs_no_lease(replay):
    replay.put_reading("heat/degrees", 95, node="node1")
    replay.put_reading("heat/degrees", OSError("its exporter is gone"), node="node1")
    replay.put(make_pod(node=None, phase="Pending", reason="Unschedulable", gpus=1))
    replay.advance(60)
    assert ("hot" in [f.code for f in replay.findings()], held(replay)) == (True, [])


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda node: object(), "unsupported"),
        (lambda node: "x" * 300_000, "over 256 KiB"),
        (lambda node: {}["gpu"], "KeyError: 'gpu' (test_polls.py, line"),
    ],
)
def test_a_read_that_gives_an_invalid_result(read, cause):
    replay = Replay({"heat": Heat(read)})
    replay.put(make_node())
    replay.poll()
    assert cause in replay.cluster.sources["heat/degrees"].error
    assert replay.cluster.knows("heat/limit")


@pytest.mark.parametrize("every", [0, -1, float("nan"), "soon"])
def test_a_poll_without_a_healthy_period_is_refused(every):
    with pytest.raises(RuntimeError, match="the plugin heat failed"):
        Replay({"heat": Heat(every=every)})


def test_a_poll_named_as_a_source_of_ours_is_refused(heat):
    heat.poll = replace(heat.poll, name="state")
    with pytest.raises(RuntimeError, match="the poll state has the name of one of"):
        Replay({"heat": heat})


def test_reads_that_fail_now_and_then_do_not_keep_a_finding_from_opening():
    class Patient(Heat):
        @hookimpl
        def gpu_health(self, node, readings):
            if "degrees" in readings:
                yield finding(
                    node=node.name, sources=("degrees",), confirm_after=timedelta(minutes=5)
                )

    replay = Replay({"heat": Patient()})
    replay.put(make_node())
    for reading in [95, OSError()] * 5:
        replay.put_reading("heat/degrees", reading, node="node1")
        replay.advance(30)
    assert replay.findings("trouble") == []
    replay.put_reading("heat/degrees", 95, node="node1")
    assert len(replay.findings("trouble")) == 1


def test_without_a_cluster_a_poll_is_no_reason_to_say_no_findings(tmp_path):
    (tmp_path / "one.py").write_text(
        "from akash_ext import *\n@hookimpl\ndef declare_sources():\n"
        "    return [Poll(name=str(n), read=int, every=9, per_node=bool(n)) for n in (0, 1)]"
    )
    said = Product(tmp_path, {"plugins": {"one": {"file": "one.py"}}}).command("check").stdout
    assert ("Cannot read the cluster" in said, "No findings" in said) == (True, False)


def test_nothing_is_polled_for_saved_files(save):
    reads = []
    host = Host(load_config({}), {"heat": Heat(reads.append)})
    report = host.check([save(json.dumps(objects.node("node1")))])
    assert (reads, report.cluster.sources["heat/degrees"].state) == ([], "absent")


def test_reads_follow_the_clock_and_a_hung_one_delays_no_other_node(rig):
    reads, released = Counter(), threading.Event()

    def read(node):
        reads[node.name, node.address] += 1
        return released.wait() if node.name != "node4" else 95

    for name in ("node1", "node2", "node3", "node4"):
        rig.add_node(name, gpus=8)
    tables = {
        "kubernetes": {"kubeconfig": str(rig.control_plane.kubeconfig())},
        "http": {"operator_listen": ""},
        "actions": {"allow": ["cordon"]},
        "hooks": {"timeout_seconds": 200},
        "plugins": only(),
    }
    try:
        with Host(load_config(tables), {"heat": Heat(read)}) as host:
            eventually(lambda: rig.is_cordoned("node4"))
            rig.add_lease(count=20, cpu="0.1")
            consistently(lambda: reads.total() == 4, 1)
            assert set(reads) == {(f"node{n}", "127.0.0.1") for n in range(1, 5)}
            released.set()
            assert {(f.code, f.node) for f in host.check().findings} == {("hot", "node4")}
    finally:
        released.set()
