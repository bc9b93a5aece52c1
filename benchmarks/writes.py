"""What akash-ext writes to etcd: each key and value of our namespace and of our Events.

The history starts with 19,000 exits, 30 to a lease, of which 100 leases run. One node has an agent.
Twenty leases have one exit each, 4 s apart. Then all 100 crash-loop as a kubelet would let them,
once in 5 minutes: they are started, and end a second later. One such round counts, after four
quick ones have used up the Events that an exit gets singly. A day is scaled from each period.
"""

import secrets
import time
from contextlib import closing
from datetime import timedelta

from akash_ext import LeaseId
from akash_ext.clock import system_time
from akash_ext.config import KubernetesConfig
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps
from akash_ext.kube.store import Store
from akash_ext.sources.history import HISTORY, LeaseHistory
from akash_ext.stored import SHAPES
from akash_ext.testing import make_exit, make_pod
from benchmarks.exit_to_event import add_running_lease
from benchmarks.figures import Figure
from tests.rig import ControlPlane, Rig, objects

EXITS_PER_LEASE, DAY = 30, 86400


def run(quick: bool) -> list[Figure]:
    stored, running, period, calm = (600, 5, 10, 5) if quick else (19_000, 100, 300, 60)
    with ControlPlane(scheduler=False) as plane, Rig(plane) as rig:
        rig.add_node("node1", gpus=8, cpu=256, memory="1Ti")
        leases = [objects.Lease(40_000_000 + n) for n in range(stored // EXITS_PER_LEASE + 1)]
        pods = [add_running_lease(rig.api, lease, 1, "node1")[0] for lease in leases[:running]]
        _store_history(plane, leases)
        rig.start_product()
        rig.start_agent("node1")
        # There is no provider here, which is reported, and so stored, after a minute.
        time.sleep(calm * 1.5)
        figures = _daily("at rest", _ours(plane, lambda: time.sleep(calm)), calm)

        singly = pods[:20]
        writes = _ours(
            plane, lambda: _each(singly, 4, lambda pod: rig.kubelet.exit_container(pod, 1))
        )
        size = sum(size for key, size in writes if "/leases/" not in key) / len(singly) / 1024
        figures.append(Figure(f"one exit, with {stored:,} stored", size, "KiB", at_most=10))

        def crash(pod):
            if "waiting" in rig.api.reread(pod)["status"]["containerStatuses"][0]["state"]:
                rig.kubelet.restart_container(pod)
                time.sleep(1.1)
            rig.kubelet.exit_container(pod, 1, restart=False)

        for _ in range(4):
            _each(pods, 0.1, lambda pod: rig.kubelet.exit_container(pod, 1, restart=False))
        time.sleep(calm)
        looping = _ours(plane, lambda: _each(pods, period / running, crash))
        return figures + _daily(f"{running} pods in back-off", looping, period)


def _store_history(plane, leases):
    began = system_time() - timedelta(days=2)
    with closing(Kube(KubernetesConfig(kubeconfig=str(plane.admin_kubeconfig())))) as kube:
        store = Store(SHAPES, ConfigMaps(kube, "akash-ext"), lambda: True)
        for lease in leases:
            times = [
                began + timedelta(seconds=secrets.randbelow(DAY)) for _ in range(EXITS_PER_LEASE)
            ]
            exits = tuple(_exit(number, at) for number, at in enumerate(sorted(times)))
            id = LeaseId(
                owner=lease.owner, dseq=lease.dseq, gseq=1, oseq=1, provider=objects.PROVIDER
            )
            history = LeaseHistory(id=id, exits=exits, counts={"web": len(exits)})
            store.put(HISTORY, lease.namespace, history)
        store.flush()


def _exit(number, at):
    pod = make_pod("web-7c9d8f6b5-x2k4q", restart_count=number)
    times = {"started_at": at - timedelta(seconds=40), "restarted_at": at + timedelta(seconds=9)}
    seen_at = at + timedelta(microseconds=secrets.randbelow(10**6))
    return make_exit(pod, at, 1, id=secrets.token_hex(8), seen_at=seen_at, **times)


def _each(pods, seconds, do):
    began = time.monotonic()
    for number, pod in enumerate(pods, start=1):
        do(pod)
        time.sleep(max(0, began + number * seconds - time.monotonic()))


def _ours(plane, during):
    with plane.etcd.recording_writes() as writes:
        during()
    return [(key, size) for key, size in writes if "/akash-ext" in key]


def _daily(name, writes, seconds):
    kinds = {"the leader's Lease": "-leader", "an agent's Lease": "/agent-"}
    groups = {kind: [s for key, s in writes if part in key] for kind, part in kinds.items()}
    groups["state and Events"] = [size for key, size in writes if "/leases/" not in key]
    return [
        figure
        for kind, sizes in groups.items()
        for figure in (
            Figure(f"{name}, {kind}: writes", len(sizes) * DAY / seconds, "a day"),
            Figure(f"{name}, {kind}: size", sum(sizes) * DAY / seconds / 1e6, "MB a day"),
        )
    ]
