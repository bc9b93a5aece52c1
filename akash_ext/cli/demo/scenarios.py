"""The five incidents. Each plays the cluster's part, and ends with what the facts then show."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace

from akash_ext import (
    AgentReport,
    GpuEvent,
    Pod,
    PublishEvent,
    RefreshInventory,
    Resources,
    RestartInventory,
)
from akash_ext.cli.demo.timeline import Timeline
from akash_ext.testing import START, Replay, make_inventory, make_node, make_pod, make_status

_EIGHT_GPUS = Resources(cpu=32_000, gpu=8, memory=2**38)
_GPU_LOST = "Pod was rejected: Allocate failed due to error getting NVLink: GPU is lost"


@dataclass(frozen=True)
class Scenario:
    title: str
    play: Callable[[Timeline], str]


def _silent_exit(timeline: Timeline) -> str:
    replay, pod = (
        timeline.replay,
        make_pod("vllm-0", gpus=1, running_since=START - timedelta(hours=2)),
    )
    replay.put(make_node(), pod)
    timeline.see("The container vllm exits with 137 and restarts. Its own log does not say why.")
    replay.exit(pod, 137, "Error")
    replay.advance(60)
    return f"Events about it in the tenant's lease-events: {len(replay.done(PublishEvent))}."


def _ghost_capacity(timeline: Timeline) -> str:
    replay = timeline.replay
    replay.put(make_node())
    replay.on(RefreshInventory, lambda _: _count_afresh(replay))
    counted = make_inventory(replay.cluster.nodes.values())
    timeline.see("An order reserves all 8 GPUs of node1.")
    replay.put(inventory=counted, status=make_status(counted, pending=[_EIGHT_GPUS]))
    replay.advance(18)
    timeline.see("The order closes unaccepted. The reservation goes, but its GPUs stay taken.")
    replay.put(status=make_status(counted, ghosts=[_EIGHT_GPUS]))
    replay.advance(10)
    return _on_offer(replay)


def _zero_gpus(timeline: Timeline) -> str:
    replay = timeline.replay
    replay.on(RestartInventory, lambda _: _count_afresh(replay))
    timeline.see("node1 reboots. The inventory operator counts 0 GPUs: no device plugin is up yet.")
    replay.put(make_node(gpus=0, ready_since=replay.now))
    _count_afresh(replay)
    replay.advance(40)
    timeline.see("The device plugin registers 8 GPUs. The operator does not count again.")
    replay.put(make_node(gpus=8, ready_since=replay.cluster.nodes["node1"].ready_since))
    replay.advance(600)
    return _on_offer(replay)


def _wrapped_count(timeline: Timeline) -> str:
    replay, node = timeline.replay, make_node()
    replay.put(node, make_pod(gpus=1))
    replay.on(RestartInventory, lambda _: _count_afresh(replay))
    timeline.see("The device plugin of node1 goes away while one GPU is leased.")
    replay.put(replace(node, allocatable=make_node(gpus=0).allocatable))
    counted = make_inventory(replay.cluster.nodes.values())
    [offered] = (status := make_status(counted)).nodes
    wrapped = replace(offered, available=replace(offered.available, gpu=2**64 - 1))
    replay.put(inventory=counted, status=replace(status, nodes=(wrapped,)))
    replay.advance(30)
    timeline.see("The device plugin is back. The count stays wrong.")
    replay.put(node)
    replay.advance(600)
    return _on_offer(replay)


def _lost_gpu(timeline: Timeline) -> str:
    replay, rejected = timeline.replay, 0
    replay.put(*(make_node(f"node{number}") for number in range(1, 6)))
    timeline.see("A GPU of node1 dies. The node stays Ready and rejects a new pod every second.")
    lost = GpuEvent(kind="xid", code=79, pci="0000:a1:00", first_at=replay.now, last_at=replay.now)
    for second in range(600):
        if replay.cluster.nodes["node1"].takes_pods:
            replay.put(_rejected(replay, rejected := rejected + 1))
        if second == 1:
            timeline.see("The node's agent reports Xid 79 from the kernel log.")
            replay.change_node("node1", agent=AgentReport(boot_id="boot-1", events=(lost,)))
        replay.advance(1)
    timeline.see("A person reboots node1, and all 8 GPUs come back.")
    healthy = AgentReport(boot_id="boot-2")
    replay.change_node("node1", boot_id="boot-2", ready_since=replay.now, agent=healthy)
    replay.advance(3600)
    node = replay.cluster.nodes["node1"]
    state = "takes pods" if node.takes_pods else "is cordoned"
    return f"node1 {state}. Of {rejected} rejected pods, {node.dead_pods} are left."


def _rejected(replay: Replay, number: int) -> Pod:
    pod = make_pod(f"llm-{number}", gpus=1, phase="Failed", ready=False, running_since=None)
    return replace(pod, reason="UnexpectedAdmissionError", message=_GPU_LOST, created_at=replay.now)


def _count_afresh(replay: Replay) -> None:
    """What the inventory operator and the provider do after a push or a restart."""
    counted = make_inventory(replay.cluster.nodes.values())
    replay.put(inventory=counted, status=make_status(counted))


def _on_offer(replay: Replay) -> str:
    assert replay.cluster.status
    [offered], [node] = replay.cluster.status.nodes, replay.cluster.nodes.values()
    free = node.free.gpu if node.free else 0
    return f"/status offers {offered.available.gpu} GPUs, and {free} are free."


SCENARIOS = (
    Scenario("A tenant cannot see why its container died", _silent_exit),
    Scenario("A closed order keeps its GPUs", _ghost_capacity),
    Scenario("0 GPUs after a reboot", _zero_gpus),
    Scenario("A GPU count wraps around", _wrapped_count),
    Scenario("A GPU falls off the bus", _lost_gpu),
)
