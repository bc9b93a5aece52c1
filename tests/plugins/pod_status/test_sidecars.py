"""A container that the provider's cluster adds to a tenant's pod has its own limit and side."""

import json

from akash_ext.sources.kubernetes.pods import decode_pod
from tests.plugins.pod_status.statuses import container, notes, running, start, terminated

MI = 2**20
KILLED = terminated(137, "OOMKilled")


def pod_with_sidecar(web=None, sidecar=None, **spec):
    def declared(name, memory):
        return {"name": name, "resources": {"limits": {"memory": memory}}}

    labels = {"akash.network/manifest-service": "web"}
    statuses = [
        container(running(), last, restarts=int(bool(last)), name=name)
        for name, last in (("attestation", sidecar), ("web", web))
    ]
    containers = [declared("web", "1024Mi"), declared("attestation", "64Mi")]
    document = {
        "metadata": {"name": "web-0", "namespace": "lease1", "uid": "uid", "labels": labels},
        "spec": {"nodeName": "node1", "containers": containers, **spec},
        "status": {"phase": "Running", "containerStatuses": statuses},
    }
    return decode_pod(json.dumps(document).encode())


def test_the_sidecars_oom_kill_is_the_providers_and_names_the_sidecars_limit():
    replay = start()
    replay.put(pod_with_sidecar(sidecar=KILLED))

    [note] = notes(replay)
    assert "ran out of memory at its own memory limit of 64Mi" in note
    assert "Side: provider. The container attestation stopped" in note


def test_the_tenants_oom_kill_names_its_own_limit_and_not_the_pods():
    replay = start()
    replay.put(pod_with_sidecar(web=KILLED))

    [note] = notes(replay)
    assert ("memory limit of 1Gi" in note, "Side: tenant" in note) == (True, True)


def test_a_reboot_is_one_stop_however_many_containers_the_pod_has():
    lost = terminated(255, "Unknown")
    replay = start()
    replay.put(pod_with_sidecar(web=lost, sidecar=lost))

    assert replay.lease().exit_counts == {"web": 1}


def test_overhead_counts_for_the_scheduler_but_not_for_the_inventory_operator():
    replay = start()
    replay.put(pod_with_sidecar(overhead={"memory": "160Mi"}))

    node = replay.cluster.nodes["node1"]
    assert (node.used.memory, node.requested.memory) == (1248 * MI, 1088 * MI)
