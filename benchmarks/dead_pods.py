"""Clearing 12,000 rejected pods, and what that does to other work.

The pods are copies of a real Deployment's pod, written straight into etcd, since making them
through the API server takes minutes. The node's agent has read Xid 79, so the node is not
uncordoned for a test, which would pause deleting. akash-ext then starts, cordons and deletes.
`deletes_per_minute` is raised, so this is the heaviest load that clearing can be; at the default of
3,000 it takes at least three minutes. Meanwhile a container in another lease exits twice a second,
and the time to its Event is taken by a watch on the real API server.
"""

import base64
import itertools
import json
import queue
import time
import uuid

import requests

from benchmarks.figures import Figure, percentile
from benchmarks.usage import resident_mb
from tests.plugins.gpu_health import cluster
from tests.rig import ControlPlane, Rig, eventually, objects, pod_states

CONFIG = {"actions": {**cluster.ALLOW["actions"], "deletes_per_minute": 1_000_000}}
PUTS_PER_TRANSACTION = 100
GIVE_UP_SECONDS = 900


def run(quick: bool) -> list[Figure]:
    count = 600 if quick else 12_000
    with ControlPlane() as plane, Rig(plane) as rig:
        for name in ("node1", "node2"):
            rig.add_node(name, gpus=8, cpu=64)
        stormy = rig.add_lease(gpu=1, prefer="node2")
        others = [rig.add_lease(prefer="node2") for _ in range(10)]
        cluster.xid_79(cluster.start_agent(rig))
        # Following 12,000 pods would cost the stand-in more than akash-ext.
        rig.kubelet.close()
        _plant(plane.etcd.url, rig.pod(stormy), count)
        eventually(lambda: _pods_in(rig, stormy), equals=count + 1)
        product = rig.start_product(CONFIG)
        eventually(lambda: rig.is_cordoned("node1"))
        began = time.monotonic()
        delays = list(_exits_until_cleared(rig, others, stormy, began + GIVE_UP_SECONDS))
        seconds = time.monotonic() - began
        resident = resident_mb(product.process.pid)
        left = _pods_in(rig, stormy) - 1
    return [
        Figure(f"dead pods left of {count:,}", left, "", at_most=0),
        Figure("time to clear them, unpaced", seconds, "s"),
        Figure("another lease's exit to Event meanwhile: median", percentile(delays, 0.5), "ms"),
        Figure("the same: p99", percentile(delays, 0.99), "ms", at_most=1000),
        Figure("memory afterwards", resident, "MB"),
    ]


def _plant(etcd_url, model, count):
    with requests.Session() as session:
        session.trust_env = False
        for start in range(0, count, PUTS_PER_TRANSACTION):
            numbers = range(start, min(count, start + PUTS_PER_TRANSACTION))
            puts = [{"request_put": _entry(model, number)} for number in numbers]
            answer = session.post(f"{etcd_url}/v3/kv/txn", json={"success": puts}, timeout=60)
            answer.raise_for_status()


def _entry(model, number):
    kept = ("namespace", "labels", "ownerReferences", "creationTimestamp")
    metadata = {key: model["metadata"][key] for key in kept}
    metadata |= {"name": f"web-dead-{number}", "uid": str(uuid.uuid4())}
    pod = objects.manifest("Pod", "") | {
        "metadata": metadata,
        "spec": model["spec"] | {"nodeName": "node1"},
        "status": pod_states.rejected(pod_states.GPU_LOST),
    }
    key = f"/registry/pods/{metadata['namespace']}/{metadata['name']}"
    return {"key": _encoded(key), "value": _encoded(json.dumps(pod))}


def _encoded(text):
    return base64.b64encode(text.encode()).decode()


def _pods_in(rig, lease):
    page = rig.api.request("GET", f"/api/v1/namespaces/{lease.namespace}/pods", query={"limit": 1})
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


def _exits_until_cleared(rig, leases, stormy, deadline):
    """Each exit is in a service of its own, so that none is held back as a repeat."""
    arrivals = queue.SimpleQueue()

    def note(old, event):
        if event and not old and event["reason"] == "ContainerExited":
            arrivals.put(time.monotonic())

    watch = rig.api.watch("events", note)
    try:
        for number in itertools.count():
            pod = _running_pod(rig, leases[number % len(leases)], f"probe{number}")
            began = time.monotonic()
            rig.api.patch_status(pod, pod_states.exited(pod, 137, "Error"))
            yield 1000 * (arrivals.get(timeout=60) - began)
            if _pods_in(rig, stormy) == 1 or time.monotonic() > deadline:
                return
            time.sleep(max(0, began + 0.5 - time.monotonic()))
    finally:
        watch.stop()


def _running_pod(rig, lease, service):
    pod = rig.api.create(objects.lease_pod(lease, service, node="node2", cpu="1m", memory="1Mi"))
    return rig.api.patch_status(pod, pod_states.started(pod))
