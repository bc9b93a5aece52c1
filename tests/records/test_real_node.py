"""What tenants are told about pods that were recorded on a real node."""

import json

import pytest
from msgspec.structs import replace

from akash_ext import AgentReport, OomKill, PublishEvent
from akash_ext.sources.gpus.kernel_log import parse_line
from akash_ext.sources.gpus.oom_kills import OomKills, read_oom_kill
from akash_ext.sources.kubernetes.pod_events import PodEvents, ProbeKill
from akash_ext.sources.kubernetes.pods import decode_pod
from akash_ext.testing import Replay, make_node
from akash_ext_pod_status import PodStatus
from tests.actions.test_cordon_rules import Yard
from tests.plugins.pod_status import statuses
from tests.records.node_recordings import FOLDER, Recording


def notes(replay, reason=None):
    return [event.note for event in replay.done(PublishEvent) if reason in (None, event.reason)]


def report_kills(replay, *kills):
    replay.change_node("node1", agent=AgentReport(boot_id="boot-1", oom_kills=kills))


def recorded_kills(at, without=b"no such text"):
    kills = OomKills(())
    for line in (FOLDER / "oom.kmsg").read_bytes().splitlines():
        if without not in line and (kill := read_oom_kill(parse_line(line))):
            kills.add(kill, at)
    return kills.kills()


@pytest.mark.parametrize(
    ("name", "stops", "cause", "side"),
    [
        ("arm64-binary", 4, "may be built for another CPU architecture", "tenant"),
        ("bad-command", 3, "The command was not found", "tenant"),
        ("disk-eviction", 1, "going over its disk limit of 10Mi", "tenant"),
        ("liveness-kill", 1, "after a failed liveness probe", "unknown"),
        ("oom-of-child", 1, "the memory limit of 48Mi", "tenant"),
        ("reboot-cpu-pod", 2, "The node rebooted", "provider"),
        ("reboot-gpu-pod", 2, "The node rebooted", "provider"),
    ],
)
def test_each_stop_is_told_once_with_its_cause(name, stops, cause, side):
    replay = Recording(name).play()

    assert sum(replay.lease(replay.pod.namespace).exit_counts.values()) == stops
    assert [(cause in e.diagnosis.cause, e.diagnosis.side) for e in replay.history] == [
        (True, side)
    ] * stops
    singles = notes(replay, "ContainerExited") + notes(replay, "PodEnded")
    assert [cause in note for note in singles] == [True] * min(stops, 3)
    assert "1970" not in str(notes(replay))


def test_a_failed_pull_is_told_once_and_is_no_stop():
    replay = Recording("failed-pull").play(until=lambda pod: pod.deleting)

    assert sum(note.startswith("The image cannot be pulled") for note in notes(replay)) == 1
    assert replay.play().history == ()


def test_a_kill_of_the_whole_container_is_not_told_as_one_lost_process():
    """The exit reached the API server 17 s after the kernel's lines."""
    told = {}
    for without in (b"no such text", b"memory.oom.group"):
        replay = Recording("oom-of-child").play(until=lambda pod: pod.running_since)
        replay.advance(19)
        report_kills(replay, *recorded_kills(replay.now, without))
        replay.play()
        told[without] = len(notes(replay, "ProcessKilled"))
        [exit] = notes(replay, "ContainerExited")
        assert exit.startswith("The kernel killed a process at your memory limit of 48Mi.")

    assert told == {b"no such text": 0, b"memory.oom.group": 1}


def test_a_node_that_ran_out_of_memory_is_the_providers_side():
    replay = Recording("node-oom").play(until=lambda pod: pod.running_since)
    kill = OomKill(pod_uid=replay.pod.uid, container_id=replay.pod.container_id, scope="node")
    report_kills(replay, replace(kill, at=replay.now, whole_container=True))

    [note] = notes(replay.play(), "ContainerExited")
    assert note.startswith("The provider's machine ran out of memory")


@pytest.mark.parametrize(
    ("agent", "ruled_out"),
    [({}, True), ({"silent": True}, False), ({"problems": ("kernel log: denied",)}, False)],
)
def test_exit_137_is_not_put_down_to_memory_if_a_healthy_agent_saw_no_kill(agent, ruled_out):
    replay = Recording("liveness-kill")
    replay.change_node("node1", agent=AgentReport(boot_id="boot-1", **agent))

    [note] = notes(replay.play(), "ContainerExited")
    assert ("The kernel logged no out-of-memory kill" in note) == ruled_out
    assert ("resources.memory.size" in note) != ruled_out


def test_a_restart_without_a_last_state_is_one_stop_of_unknown_cause():
    replay = Recording("liveness-kill")
    for event in replay._events:
        for container in event["object"]["status"].get("containerStatuses", ()):
            container["lastState"] = {}

    replay.play(until=lambda pod: pod.restart_count)
    replay.put(replace(replay.pod, ready=False))
    [note] = notes(replay, "ContainerExited")
    assert note.startswith("The container was restarted, and the node did not report how")
    assert "stopped before" in note and "exit code" not in note
    assert [pod.uid for pod in replay._world.pods_needing_events()] == [replay.pod.uid]

    [exit] = replay.history
    kill = ProbeKill(exit.container, "liveness", exit.at)
    replay._world.put_pod_events(replay.pod.uid, PodEvents(probe_kills=(kill,)))
    replay.advance(1)
    [exit] = replay.play().history
    assert "its liveness probe failed" in exit.diagnosis.cause


@pytest.mark.parametrize("was_seen", [False, True])
def test_a_restart_whose_last_state_went_while_we_were_down_is_one_stop(was_seen):
    replay = Recording("liveness-kill").play(until=lambda pod: pod.restart_count)
    restarted = replace(replay.pod, exits=())
    if was_seen:
        replay._world.replace_pods([])
    else:
        replay = Replay({"pod-status": PodStatus})

    replay.put(restarted)

    [exit] = replay.lease(restarted.namespace).history
    assert exit.is_inferred != was_seen
    assert ("did not report how" in exit.diagnosis.cause) != was_seen


@pytest.mark.parametrize("was_seen", [True, False], ids=["seen running", "while we were down"])
def test_a_running_pod_that_is_rejected_without_its_container_statuses_did_run(was_seen):
    replay = statuses.start()
    if was_seen:
        replay.put(statuses.pod(statuses.container(statuses.running(-890))))
    replay.put(statuses.rejected(created=-900, startTime=statuses.at(-899), written=0))
    # The kubelet then adds a status for the container that it cannot find.
    lost = statuses.container(statuses.terminated(137, "ContainerStatusUnknown"))
    replay.put(statuses.pod(lost, phase="Failed", reason="UnexpectedAdmissionError", written=1))

    [exit] = replay.lease().history
    assert (exit.rejected_pods, exit.at) == (0, replay.now)
    assert "rebooted" in exit.diagnosis.cause


@pytest.mark.parametrize(
    ("created", "started"),
    [(-17, -17), (-900, -1), (-1, -900)],
    ids=["slow kubelet", "long unschedulable", "node's clock behind"],
)
def test_a_new_pod_that_is_rejected_never_ran(created, started):
    replay = statuses.start()
    replay.put(statuses.rejected(created=created, startTime=statuses.at(started), written=0))

    [exit] = replay.lease().history
    assert exit.rejected_pods == 1


def test_a_sandbox_that_the_kernel_killed_is_explained():
    replay = Recording("sandbox-oom").play(until=lambda pod: pod.waiting_reason)
    report_kills(replay, OomKill(pod_uid=replay.pod.uid, container_id="sandbox", at=replay.now))

    assert notes(replay)[0].startswith("The memory limit of 1Mi is too low for the pod to start")
    assert replay.play().history == ()


def test_a_gpu_pod_that_waits_for_the_device_plugin_is_not_told_to_ask_for_less():
    replay = Recording("reboot-gpu-pod").play(until=lambda pod: pod.exits)
    no_gpus = replace(make_node().capacity, gpu=0)
    replay.change_node(
        "node1", boot_id="boot-2", ready_since=replay.now, capacity=no_gpus, allocatable=no_gpus
    )
    replay.play(until=lambda pod: pod.running_since)

    assert "its device plugin is not offering 8 GPUs" in notes(replay, "ServiceSummary")[0]
    assert "Ask for less" not in str(notes(replay))
    opened = {change.finding.code for change in replay.changes}
    assert opened == {"service-exited", "service-cannot-start", "pod-unplaceable"}


@pytest.mark.parametrize(
    ("node", "tolerates", "untainted"),
    [("node2", False, False), ("node1", True, False), ("node1", False, True)],
)
def test_our_taint_is_removed_only_for_a_daemon_that_it_keeps_out(node, tolerates, untainted):
    text = (FOLDER / "daemonset-pod-for-another-node.json").read_text()
    pod = json.loads(text.replace('"node2"', f'"{node}"'))
    if not tolerates:
        del pod["spec"]["tolerations"]
    yard = Yard(1)
    yard.ask(gpus_unusable=True, or_taint=True)

    yard.put(decode_pod(json.dumps(pod).encode()))

    assert yard.node.takes_pods == untainted
