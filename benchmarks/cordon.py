"""From a line in the kernel log to the cordon, and how many pods die meanwhile.

A real agent reads a pipe, as it would /dev/kmsg. The clock starts before Xid 79 is written, and
stops when a watch on the real API server shows the cordon. A new boot id then ends the fault, and
the time to the lift is taken likewise. The budget of cordons is raised to allow the repeats.

For the dead pods, the stand-in kubelet starts to reject GPU pods, one Deployment's pod ends, and
the line is written at that moment. The real scheduler and ReplicaSet controller make the storm,
and every rejected pod is counted. The worst round is reported, with the agent and without.
"""

import os
import queue
import time

from benchmarks.figures import Figure, percentile
from tests.plugins.gpu_health import cluster
from tests.rig import ControlPlane, Rig, eventually

CONFIG = {
    "actions": {**cluster.ALLOW["actions"], "cordons_per_hour": 10_000},
    "plugins": {"gpu-health": {"replace_within_days": 1e-6}},
}
REST_SECONDS = 0.1


def run(quick: bool) -> list[Figure]:
    faults, storms = (10, 1) if quick else (150, 5)
    with ControlPlane() as plane, Rig(plane) as rig:
        for name in ("node1", "node2", "node3"):
            rig.add_node(name, gpus=8)
        agent = rig.product()
        agent.kernel_log.unlink()
        os.mkfifo(agent.kernel_log)
        with open(agent.kernel_log, "r+b", buffering=0):
            agent.set_boot_id(rig.kubelet.machines["node1"].boot_id)
            agent.start("agent", "--node", "node1")
            rig.start_product(CONFIG)
            eventually(lambda: cluster.report(rig))
            cordons, lifts = zip(*_cycles(rig, agent, faults), strict=True)
            with_agent = max(_storm(rig, agent, logged=True) for _ in range(storms))
            without = max(_storm(rig, agent, logged=False) for _ in range(storms))
    return [
        Figure("log line to cordon: median", percentile(list(cordons), 0.5), "ms"),
        Figure("log line to cordon: p99", percentile(list(cordons), 0.99), "ms", at_most=250),
        Figure("new boot id to lift: slowest", max(lifts), "ms", at_most=5000),
        Figure("dead pods after a fault: most", with_agent, "", at_most=10),
        Figure("the same without a log line: most", without, "", at_most=10),
    ]


def _cycles(rig, agent, count):
    flips = queue.SimpleQueue()

    def note(old, new):
        if old and new and old["spec"].get("unschedulable") != new["spec"].get("unschedulable"):
            flips.put(time.monotonic())

    def until_it_flips(cause):
        time.sleep(REST_SECONDS)
        began = time.monotonic()
        cause()
        return 1000 * (flips.get(timeout=60) - began)

    watch = rig.api.watch("nodes", note)
    try:
        for _ in range(count):
            cordon = until_it_flips(lambda: cluster.xid_79(agent))
            yield cordon, until_it_flips(lambda: _reboot(rig, agent))
            _await_report(rig)
    finally:
        watch.stop()


def _storm(rig, agent, logged):
    lease = rig.add_lease(gpu=1, prefer="node1")
    pod = rig.pod(lease)
    assert pod["spec"]["nodeName"] == "node1"
    with cluster.PodLog(rig) as pods:
        pods.catch_up()
        earlier = set(pods.rejected)
        rig.kubelet.lose_card("node1")
        rig.kubelet.evict(pod)
        if logged:
            cluster.xid_79(agent)
        assert rig.pod(lease)["spec"]["nodeName"] != "node1"
        pods.catch_up()
    _reboot(rig, agent)
    eventually(lambda: not rig.is_cordoned("node1"))
    _await_report(rig)
    # Rejections are dated to the second, and those in the second of a boot do not count.
    time.sleep(1)
    return len(pods.rejected - earlier)


def _reboot(rig, agent):
    agent.set_boot_id(rig.kubelet.reboot("node1"))
    # Any line makes the agent look at the boot id; a real reboot restarts it.
    agent.write_kernel_log("booted")


def _await_report(rig):
    eventually(lambda: rig.kubelet.machines["node1"].boot_id in cluster.report(rig))
