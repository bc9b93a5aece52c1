"""The pod statuses that a kubelet writes, each as a merge patch for a given pod."""

import secrets

from .quantities import timestamp

GPU_LOST = (
    "device plugin GetPreferredAllocation rpc failed with err: rpc error: code = Unknown desc = "
    "error getting list of preferred allocation devices: unable to get device link information: "
    "error getting NVLink for devices (0, 1): GPU is lost"
)
NVML_UNKNOWN = (
    "device plugin GetPreferredAllocation rpc failed with err: rpc error: code = Unknown desc = "
    "error getting list of preferred allocation devices: error calling nvml.Init: Unknown Error"
)
NO_HEALTHY_DEVICES = "no healthy devices present; cannot allocate unhealthy devices nvidia.com/gpu"
_NOT_LOCATED = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}


def is_running(pod):
    """Running, ready, and not being deleted."""
    containers = pod["status"].get("containerStatuses", [])
    all_ready = bool(containers) and all(container["ready"] for container in containers)
    return all_ready and "deletionTimestamp" not in pod["metadata"]


def has_ended(pod):
    return pod["status"]["phase"] in ("Failed", "Succeeded")


def started(pod):
    containers = [_running(_new(container)) for container in pod["spec"]["containers"]]
    done = [
        _terminated(_running(_new(container)), 0, "Completed") | {"ready": True}
        for container in pod["spec"].get("initContainers", [])
    ]
    extra = {"startTime": timestamp(), "initContainerStatuses": done or None}
    return _status(pod, "Running", containers) | extra


def waiting_to_start(pod, reason):
    state = {"state": {"waiting": {"reason": reason}}}
    containers = [_new(container) | state for container in pod["spec"]["containers"]]
    return _status(pod, "Pending", containers) | {"startTime": timestamp()}


def rejected(cause):
    message = f"Allocate failed due to {cause}, which is unexpected"
    return _not_admitted("UnexpectedAdmissionError", message)


def on_the_wrong_node():
    message = "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"
    return _not_admitted("NodeAffinity", message)


def exited(pod, code, reason, message=None, ran_for=None):
    containers = [_terminated(each, code, reason, message, ran_for) for each in _containers(pod)]
    return _status(pod, "Running", containers)


def backing_off(pod):
    state = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 10s restarting"}}
    containers = [_remembering_exit(each) | {"state": state} for each in _containers(pod)]
    return _status(pod, "Running", containers)


def restarted(pod):
    containers = [
        _running(_remembering_exit(each)) | {"restartCount": each["restartCount"] + 1}
        for each in _containers(pod)
    ]
    return _status(pod, "Running", containers)


def ended(pod, code, reason):
    containers = [_terminated(each, code, reason) | {"lastState": {}} for each in _containers(pod)]
    return _status(pod, "Failed" if code else "Succeeded", containers)


def failed_to_run(pod):
    """The runtime could not start the command. No status shows that as the current state."""
    message = 'OCI runtime create failed: exec: "serve": executable file not found in $PATH'
    exit = {"exitCode": 128, "reason": "StartError", "message": message}
    times = {"startedAt": "1970-01-01T00:00:00Z", "finishedAt": timestamp()}
    states = {
        "state": {"waiting": {"reason": "RunContainerError", "message": message}},
        "lastState": {"terminated": exit | times},
    }
    return _status(pod, "Running", [each | states for each in _containers(pod)])


def evicted(pod, message):
    """The first of an eviction's two writes. It counts a restart that never happened."""
    gone = {"state": {"waiting": {"reason": "ContainerCreating"}}, "lastState": _NOT_LOCATED}
    containers = [
        each | gone | {"restartCount": each["restartCount"] + 1, "ready": False, "started": False}
        for each in _containers(pod)
    ]
    return _status(pod, "Failed", containers) | {"reason": "Evicted", "message": message}


def not_located(pod):
    return _status(pod, "Failed", [each | {"state": _NOT_LOCATED} for each in _containers(pod)])


def _not_admitted(reason, message):
    """The kubelet writes this status whole, so the scheduler's `PodScheduled` goes too."""
    return {
        "phase": "Failed",
        "reason": reason,
        "message": f"Pod was rejected: {message}",
        "conditions": None,
        "startTime": timestamp(),
    }


def _containers(pod):
    return pod["status"].get("containerStatuses", [])


def _new(container):
    identity = {"name": container["name"], "image": container["image"], "imageID": ""}
    return identity | {"restartCount": 0, "ready": False, "started": False}


def _running(container):
    return container | {
        "state": {"running": {"startedAt": timestamp()}},
        "containerID": f"containerd://{secrets.token_hex(32)}",
        "ready": True,
        "started": True,
    }


def _terminated(container, code, reason, message=None, ran_for=None):
    started_at = container["state"].get("running", {}).get("startedAt")
    terminated = {
        "exitCode": code,
        "reason": reason,
        "message": message,
        "startedAt": timestamp(ran_for or 0) if ran_for or not started_at else started_at,
        "finishedAt": timestamp(),
        "containerID": container.get("containerID"),
    }
    return container | {"state": {"terminated": terminated}, "ready": False, "started": False}


def _remembering_exit(container):
    if "terminated" in container["state"]:
        return container | {"lastState": container["state"]}
    return container


def _status(pod, phase, containers):
    ready = str(phase == "Running" and all(container["ready"] for container in containers))
    states = {
        "PodScheduled": "True",
        "Initialized": "True",
        "ContainersReady": ready,
        "Ready": ready,
    }
    before = {(each["type"], each["status"]): each for each in pod["status"].get("conditions", [])}
    conditions = [
        before.get(
            (kind, state), {"type": kind, "status": state, "lastTransitionTime": timestamp()}
        )
        for kind, state in states.items()
    ]
    return {"phase": phase, "conditions": conditions, "containerStatuses": containers}
