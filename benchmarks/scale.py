"""What a large cluster costs: reading it, one change in it, idling in it, and weeks of changes.

One cluster grows to 1,000 and then 10,000 running lease pods, 5 to a lease and 100 to a node.
At each size, every reader is a new process that reads all pods from the same API server; its CPU
is user plus system time, and the median of three runs counts. A change is a status patch through
the API server: 1 in 10 is an exit and restart in one of 20 leases, and the others flip a pod's
readiness. Changes are paced at 50 a second to measure one's cost, so that few are merged.
"""

import itertools
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.usage import cpu_seconds, measure, resident_mb
from tests.rig import ControlPlane, Rig, eventually, objects, pod_states, program
from tests.rig.product import EXECUTABLE

PODS_PER_LEASE, PODS_PER_NODE, CRASHING_PODS = 5, 100, 20
SHARES = {"CPU": 1 / 8, "memory": 1 / 10}
PEERS = Path(__file__).with_name("peers.py")


def run(quick: bool) -> list[Figure]:
    small, large = (100, 300) if quick else (1000, 10_000)
    paced, idle_seconds, many = (100, 5, 2000) if quick else (1000, 90, 200_000)
    with ControlPlane() as plane, Rig(plane) as rig:
        cluster = _Cluster(rig)
        figures, costs = [], {}
        for size in (small, large):
            cluster.grow_to(size)
            figures += _readers(rig, size, 1 if quick else 3, with_targets=size == large)
            product = rig.start_product()
            eventually(lambda product=product: product.get("/findings").json()["sources"])
            costs[size] = _cost_of_a_change(cluster, product, paced)
            figures.append(Figure(f"one pod change at {size:,} pods: CPU", costs[size], "ms"))
            if size == small:
                product.stop()
        ratio = costs[large] / costs[small]
        figures.append(Figure(f"one change, {large:,} over {small:,} pods", ratio, "x", at_most=2))
        figures += _idle(rig, product, large, idle_seconds)
        return figures + _memory_over(cluster, product, many)


class _Cluster:
    def __init__(self, rig):
        self.rig, self.pods = rig, []
        self._numbers = itertools.count()

    def grow_to(self, size):
        rig = self.rig
        for number in range(len(self.pods) // PODS_PER_NODE, size // PODS_PER_NODE):
            rig.add_node(f"node{number}", gpus=8, cpu=256, memory="1Ti")
        if not rig.provider:
            # The stand-in would copy its whole inventory for each change, and be all we measured.
            silent = {"pushes_on_pod_change": False, "pushes_on_pod_create_and_delete": False}
            rig.start_provider(**silent)
        leases = range(len(self.pods) // PODS_PER_LEASE, size // PODS_PER_LEASE)
        with ThreadPoolExecutor(4) as pool:
            self.pods += itertools.chain.from_iterable(pool.map(self._add_lease, leases))
        eventually(lambda: not rig.api.list("pods", fields="status.phase=Pending"), 900, interval=5)
        rig.provider.operator.settle()
        rig.provider.operator.push()
        self._crashing = [
            rig.api.reread(pod) for pod in self.pods[::PODS_PER_LEASE][:CRASHING_PODS]
        ]

    def _add_lease(self, number):
        lease, api = objects.Lease(20_000_000 + number), self.rig.api
        api.create(objects.lease_namespace(lease))
        api.ensure(objects.manifest("ServiceAccount", "default", lease.namespace))
        node = f"node{number * PODS_PER_LEASE // PODS_PER_NODE}"
        names = (f"web-{replica}" for replica in range(PODS_PER_LEASE))
        return [api.create(objects.lease_pod(lease, name=name, node=node)) for name in names]

    def change(self, _=None):
        number = next(self._numbers)
        if number % 10 == 0:
            index = number // 10 % CRASHING_PODS
            pod = self._crashing[index]
            ended = pod | {"status": pod["status"] | pod_states.exited(pod, 137, "Error")}
            self._crashing[index] = self.rig.api.patch_status(pod, pod_states.restarted(ended))
        else:
            lap, index = divmod(number, len(self.pods))
            ready = {"type": "Ready", "status": str(lap % 2 == 1)}
            scheduled = {"type": "PodScheduled", "status": "True"}
            self.rig.api.patch_status(self.pods[index], {"conditions": [scheduled, ready]})


def _readers(rig, size, runs, with_targets):
    product = rig.product(kubeconfig=rig.control_plane.admin_kubeconfig())
    output = product.folder / "output"
    commands = {
        "`kubectl get pods -A -o json`": [program("kubectl"), "get", "pods", "-A", "-o", "json"],
        "kopf, empty handler": [sys.executable, PEERS, "kopf", size],
        "`SharedInformer`": [sys.executable, PEERS, "informer", size],
        "`akash-ext check`": [EXECUTABLE, "check", "--json", "--config", product.config_file],
    }
    figures, medians = [], []
    for name, command in commands.items():
        usages = [measure(command, output, env=product.env, timeout=600) for _ in range(runs)]
        assert all(usage.status in ((0, 1) if "akash" in name else (0,)) for usage in usages), name
        cpu = statistics.median(usage.cpu_seconds for usage in usages)
        peak = statistics.median(usage.peak_mb for usage in usages)
        medians.append((cpu, peak))
        figures += [
            Figure(f"{name}, {size:,} pods: CPU", cpu, "s"),
            Figure(f"{name}, {size:,} pods: peak memory", peak, "MB"),
        ]
    report = json.loads(output.read_text())
    assert len(report["pods"]) == size
    assert not [source for source in report["sources"] if source["state"] == "unknown"]
    for what, ours, theirs in zip(SHARES, medians[-1], medians[-2], strict=True):
        name = f"`check` over `SharedInformer`, {size:,} pods: {what}"
        figures.append(
            Figure(name, ours / theirs, "x", at_most=SHARES[what] if with_targets else None)
        )
    return figures


def _cost_of_a_change(cluster, product, count):
    def paced(count):
        began = time.monotonic()
        for number in range(count):
            time.sleep(max(0, began + number / 50 - time.monotonic()))
            cluster.change()

    # The first exits of each service are published singly, which later ones are not.
    paced(count)
    before = cpu_seconds(product.process.pid)
    paced(count)
    return (cpu_seconds(product.process.pid) - before) / count * 1000


def _idle(rig, product, size, seconds):
    # A changed summary is published up to a minute after the last exit.
    time.sleep(min(seconds, 65))
    rig.audit.mark()
    before = cpu_seconds(product.process.pid)
    time.sleep(seconds)
    share = 100 * (cpu_seconds(product.process.pid) - before) / seconds
    others = [r for r in rig.audit.requests() if r.verb != "watch" and r.name != "akash-ext-leader"]
    return [
        Figure(f"idle at {size:,} pods: CPU", share, "% of a core", at_most=2),
        Figure(f"idle at {size:,} pods: memory", resident_mb(product.process.pid), "MB"),
        Figure("idle: requests besides watches and leader election", len(others), "", at_most=0),
    ]


def _memory_over(cluster, product, count):
    sizes = []
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            list(pool.map(cluster.change, range(count // 10)))
            sizes.append(resident_mb(product.process.pid))
    assert product.logs(level="error") == []
    return [
        Figure(f"memory after {count // 10:,} changes", sizes[0], "MB"),
        Figure(f"memory after {count:,} changes", sizes[-1], "MB"),
        Figure("growth between the two", 100 * (sizes[-1] / sizes[0] - 1), "%", at_most=5),
    ]
