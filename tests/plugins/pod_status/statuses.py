"""Pods as the API server sends them, so that the decoder is tested along with the plugin."""

import json
from datetime import timedelta

from akash_ext import PublishEvent
from akash_ext.sources.kubernetes.pods import decode_pod
from akash_ext.testing import START, Replay, make_node
from akash_ext_pod_status import PodStatus

SECRET = "tenant-secret"


def at(seconds):
    return f"{START + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def terminated(code, reason="Error", message=SECRET, started=-600, finished=0):
    started_at = "1970-01-01T00:00:00Z" if reason == "StartError" else at(started)
    body = {"exitCode": code, "reason": reason, "message": message}
    return {"terminated": body | {"startedAt": started_at, "finishedAt": at(finished)}}


def running(since=0):
    return {"running": {"startedAt": at(since)}}


def waiting(reason):
    return {"waiting": {"reason": reason, "message": SECRET}}


def container(state, last=None, restarts=0, name="web"):
    return {"name": name, "state": state, "lastState": last or {}, "restartCount": restarts}


def pod(
    *containers,
    name="web-0",
    gpus=0,
    node="node1",
    deleting=False,
    created=-900,
    written=None,
    **status,
):
    limits = {"memory": "16Gi", "ephemeral-storage": "10Gi", "nvidia.com/gpu": str(gpus)}
    metadata = {
        "name": name,
        "namespace": "lease1",
        "uid": f"uid-{name}-{created}",
        "labels": {"akash.network/manifest-service": name.partition("-")[0]},
        "creationTimestamp": at(created),
        "deletionTimestamp": at(0) if deleting else None,
    }
    if written is not None:
        metadata["managedFields"] = [{"manager": "kubelet", "time": at(written)}]
    spec = {"nodeName": node, "containers": [{"name": "web", "resources": {"limits": limits}}]}
    status = {"phase": "Running", "containerStatuses": containers, **status}
    return decode_pod(json.dumps({"metadata": metadata, "spec": spec, "status": status}).encode())


def crashed(code, reason="Error", message=SECRET, restarts=1, **options):
    return pod(container(running(), terminated(code, reason, message), restarts), **options)


def ended(reason, message, **options):
    return pod(
        container(terminated(137)), phase="Failed", reason=reason, message=message, **options
    )


def rejected(reason="UnexpectedAdmissionError", message="Pod was rejected", created=0, **options):
    return pod(phase="Failed", reason=reason, message=message, created=created, **options)


def disrupted(reason, state, **options):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": "gone"}
    condition["lastTransitionTime"] = at(0)
    return pod(container(state), conditions=[condition], deleting=True, **options)


def unschedulable(message="0/4 nodes are available: 4 Insufficient nvidia.com/gpu.", **options):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return pod(phase="Pending", node=None, conditions=[condition | {"message": message}], **options)


def start(others=None, settings=None, **options):
    replay = Replay({"pod-status": PodStatus(**settings or {}), **(others or {})}, **options)
    replay.put(make_node())
    return replay


def notes(replay, reason=None):
    return [event.note for event in replay.done(PublishEvent) if reason in (None, event.reason)]
