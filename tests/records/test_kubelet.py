"""The stand-in kubelet takes a pod through the states that a real kubelet was recorded to."""

import itertools

import pytest

from tests.records.node_recordings import watch_events
from tests.rig import eventually

IMAGE = "tenant.invalid/app:1"


def outline(pod):
    """A pod's status without its times, ids and messages."""
    status = pod["status"]
    containers = [
        (each["restartCount"], describe(each["state"]), describe(each.get("lastState", {})))
        for each in status.get("containerStatuses", [])
    ]
    return status["phase"], status.get("reason"), containers


def describe(state):
    return [(kind, each.get("reason"), each.get("exitCode")) for kind, each in state.items()]


def steps(pods):
    """The outlines of the first pod, without repeats and from its first container status on."""
    own = (pod for pod in pods if pod["metadata"]["uid"] == pods[0]["metadata"]["uid"])
    outlines = (outline(pod) for pod in own if pod["status"].get("containerStatuses"))
    return [each for each, _ in itertools.groupby(outlines)]


def reboot_a_gpu_pod(rig):
    rig.add_lease(gpu=1)
    rig.kubelet.reboot("node1")


def reboot_without_labels(rig):
    rig.add_lease()
    rig.api.patch(rig.node("node1"), {"metadata": {"labels": {"akash.network": None}}})
    rig.kubelet.reboot("node1")


def evict(rig):
    rig.kubelet.evict(rig.pod(rig.add_lease()))


def fail_a_probe_and_delete(rig):
    pod = rig.pod(rig.add_lease(liveness_probe=True))
    rig.api.delete(rig.kubelet.fail_liveness_probe(pod))


def run_a_bad_command(rig):
    rig.kubelet.stuck_images[IMAGE] = "RunContainerError"
    rig.add_lease(wait=False)


def fail_to_pull(rig):
    rig.kubelet.stuck_images[IMAGE] = "ErrImagePull"
    lease = rig.add_lease(wait=False)
    eventually(lambda: "ErrImagePull" in str(rig.pods(lease)))
    for _ in range(2):
        rig.kubelet.retry_pull(rig.pods(lease)[0])


@pytest.mark.parametrize(
    ("recording", "act", "count"),
    [
        ("reboot-gpu-pod", reboot_a_gpu_pod, 4),
        ("reboot-cpu-pod", reboot_without_labels, 4),
        ("disk-eviction", evict, 4),
        ("liveness-kill", fail_a_probe_and_delete, 4),
        ("bad-command", run_a_bad_command, 2),
        ("failed-pull", fail_to_pull, 4),
    ],
)
def test_the_first_steps_are_those_of_the_recording(rig, recording, act, count):
    recorded = steps([event["object"] for event in watch_events(recording)])[:count]
    seen = []
    watch = rig.api.watch("pods", lambda old, new: new and seen.append(new))
    try:
        rig.add_node("node1", gpus=1)
        act(rig)
        assert len(recorded) == count
        eventually(lambda: steps(seen), equals=recorded)
    finally:
        watch.stop()
