"""From a container's exit to its Event, in a cluster of 10,000 running lease pods.

The clock starts before the exit is sent to the real API server, and stops when a watch on Events,
as the provider's gateway keeps, delivers it. So both trips through the API server are counted.
Exits come at 10 a second, each in a lease of its own. In the second round one more lease gains
rejected pods all the while, at up to 50 a second.
"""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Figure, percentile
from tests.rig import ControlPlane, Rig, eventually, objects, pod_states

PODS_PER_LEASE, LEASES_PER_NODE = 10, 10


def run(quick: bool) -> list[Figure]:
    leases, exits = (50, 20) if quick else (1000, 200)
    with ControlPlane(scheduler=False) as plane, Rig(plane) as rig:
        for number in range(leases // LEASES_PER_NODE):
            rig.api.create(objects.node(f"node{number}", cpu=256, memory="1Ti"))
        with ThreadPoolExecutor(4) as pool:
            firsts = list(pool.map(lambda number: _populate(rig.api, number), range(leases)))
        rig.start_product()
        calm = _delays(rig.api, firsts[:exits])
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            storm = pool.submit(_storm, rig.api, leases - 1, stop)
            try:
                stormy = _delays(rig.api, firsts[exits : 2 * exits])
            finally:
                stop.set()
    name = f"exit to Event at {leases * PODS_PER_LEASE:,} pods"
    return [
        Figure(f"{name}: median", percentile(calm, 0.5), "ms"),
        Figure(f"{name}: p99", percentile(calm, 0.99), "ms", at_most=250),
        Figure("the same beside a storm: p99", percentile(stormy, 0.99), "ms", at_most=250),
        Figure("pods rejected in that storm", storm.result(), ""),
    ]


def add_running_lease(api, lease, pods, node):
    """Past the scheduler and the kubelet. Gives its pods."""
    api.create(objects.lease_namespace(lease))
    api.ensure(objects.manifest("ServiceAccount", "default", lease.namespace))
    made = (api.create(objects.lease_pod(lease, name=f"web-{n}", node=node)) for n in range(pods))
    return [api.patch_status(pod, pod_states.started(pod)) for pod in made]


def _lease(number):
    return objects.Lease(30_000_000 + number)


def _populate(api, number):
    node = f"node{number // LEASES_PER_NODE}"
    return add_running_lease(api, _lease(number), PODS_PER_LEASE, node)[0]


def _delays(api, pods):
    sent, arrived = {}, {}

    def note(_, event):
        if event and event["reason"] == "ContainerExited":
            arrived.setdefault(event["metadata"]["namespace"], time.monotonic())

    watch = api.watch("events", note)
    try:
        began = time.monotonic()
        for number, pod in enumerate(pods):
            time.sleep(max(0, began + number / 10 - time.monotonic()))
            sent[pod["metadata"]["namespace"]] = time.monotonic()
            api.patch_status(pod, pod_states.exited(pod, 137, "Error"))
        eventually(lambda: all(namespace in arrived for namespace in sent))
    finally:
        watch.stop()
    return [1000 * (arrived[namespace] - at) for namespace, at in sent.items()]


def _storm(api, number, stop):
    began = time.monotonic()
    for count in itertools.count():
        if stop.wait(max(0, began + count / 50 - time.monotonic())):
            return count
        pod = api.create(objects.lease_pod(_lease(number), name=f"web-dead-{count}", node="node0"))
        api.patch_status(pod, pod_states.rejected(pod_states.GPU_LOST))
