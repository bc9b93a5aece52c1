"""What reading upstream's source foretold, each tried on the real programs."""

import json
import time

import pytest

from tests.plugins.gpu_health import cluster
from tests.real.test_incidents import MEND, offers, stays_at, troubles
from tests.rig import consistently, eventually, objects


def cpu_in_use(provider):
    return provider.counted("node1")["cpu"]["quantity"]["allocated"]


def test_deleting_small_pods_leaves_the_cpu_count_right(rig, release, start_provider):
    rig.add_node("node1")
    provider = start_provider()
    lease = rig.add_lease("large", cpu=20)
    # Their owner is the Deployment, which unlike a ReplicaSet neither replaces nor disowns pods.
    (owner,) = rig.api.list("replicasets", lease.namespace)[0]["metadata"]["ownerReferences"]

    def leave_dead_pods():
        pods = [objects.lease_pod(lease, f"small-{n}", cpu="100m") for n in range(40)]
        for pod in pods:
            pod["metadata"]["ownerReferences"] = [owner]
            rig.api.create(pod)
        eventually(lambda: len(rig.running_pods(lease)), equals=41)
        for pod in pods:
            rig.kubelet.evict(pod)
        eventually(lambda: cpu_in_use(provider), equals="24")
        return pods

    for pod in leave_dead_pods():
        rig.api.delete(pod)
    eventually(lambda: cpu_in_use(provider), equals="0" if release.since("0.6.9") else "20")

    provider.restart_operator()
    leave_dead_pods()
    rig.start_product(MEND)
    eventually(lambda: rig.pods(lease, phase="Failed"), equals=[])
    eventually(lambda: provider.available("cpu"), equals=12_000)
    consistently(lambda: cpu_in_use(provider), 2, equals="20")
    assert provider.operator.starts == 2


def test_no_restart_of_ours_puts_a_broken_node_back_for_rent(rig, release, start_provider):
    rig.add_node("node1", gpus=2)
    rig.add_node("node2", gpus=2, model="h100")
    provider = start_provider()
    provider.hardware.failing_gpu_queries = True
    provider.restart_operator()
    rig.kubelet.lose_card("node1")
    lease = rig.add_lease()
    rig.api.patch(rig.node("node1"), {"metadata": {"labels": objects.gpu_labels(2, "a100")}})
    for number in range(3):
        rig.api.create(objects.lease_pod(lease, f"gpu-{number}", gpu=1))
    eventually(lambda: provider.counted("node1")["gpu"]["quantity"]["allocated"], equals="3")

    product = rig.start_product(MEND | {"actions": {"allow": ["restart-inventory"]}})
    product.wait_for_finding("pod-storm", node="node1")
    eventually(lambda: "kubectl cordon node1" in product.findings(node="node2")[0]["advice"])
    consistently(lambda: provider.operator.starts, 20, equals=2)

    provider.restart_operator()
    forgets = release.since("0.6.7")
    assert provider.counted("node1")["gpu"]["quantity"]["allocated"] == ("0" if forgets else "3")


def test_an_operator_that_starts_after_the_lift_labels_the_node(rig, start_provider):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    provider = start_provider()

    def is_labelled():
        return "akash.network" in rig.node("node1")["metadata"]["labels"]

    agent = cluster.start_agent(rig)
    product = rig.start_product(MEND)
    cluster.xid_79(agent)
    eventually(lambda: rig.is_cordoned("node1"))
    eventually(is_labelled, equals=False)

    provider.operator.process.kill()
    product.command("clear-fault", "node1")
    eventually(lambda: rig.is_cordoned("node1"), equals=False)
    (pod,) = rig.api.list("pods", labels="app.kubernetes.io/instance=inventory-service")
    rig.kubelet.exit_container(pod, 255, "Unknown")
    eventually(lambda: provider.counted("node2"))
    eventually(is_labelled)
    offers(provider, 8, "node1")


def test_a_refresh_pod_that_the_kubelet_rejects_still_makes_the_operator_push(
    rig, release, start_provider
):
    rig.add_node("node1", gpus=8)
    provider = start_provider()
    provider.refuse(provider.spammer)
    seen = []
    watch = rig.api.watch("pods", lambda _, pod: pod and seen.append(pod["status"]), "akash-ext")
    product = rig.start_product()

    for _ in range(3):
        provider.wait_for_drop(provider.spammer.order(gpu=8))
        offers(provider, 8)

    watch.stop()
    assert seen
    assert {status["phase"] for status in seen} <= {"Pending", "Failed"}
    assert not any("containerStatuses" in status for status in seen)
    worked = eventually(lambda: product.logs("action done", result="worked")[2:])
    assert ("annotate" if release.since("0.6.7") else "recreate") in worked[-1]["what"]


def test_the_time_that_we_give_a_lease_is_the_providers(rig, start_provider):
    rig.add_node("node1")
    monitor = {"MAX_RETRIES": "6", "RETRY_PERIOD": "4s", "RETRY_PERIOD_JITTER": "1s"}
    environment = {f"AKASH_MONITOR_{name}": value for name, value in monitor.items()}
    provider = start_provider(env=environment)
    rig.start_product()
    rig.kubelet.stuck_images["tenant.invalid/app:1"] = "ImagePullBackOff"

    lease = provider.tenant.deploy()
    began = time.monotonic()

    def told():
        return [event["note"] for event in provider.tenant.events(lease)]

    eventually(lambda: any("after about 27 seconds" in note for note in told()), interval=0.5)
    eventually(lambda: provider.logged_at("deployment failed", lease))
    # The provider's own clock, not a speed of ours: seven checks, each 4 to 5 s after the last.
    assert time.monotonic() - began == pytest.approx(27, abs=10)


def test_a_request_of_a_tenth_of_a_gibibyte_hides_no_leak(rig, start_provider):
    rig.add_node("node1", gpus=8)
    provider = start_provider()
    provider.refuse(provider.spammer)
    rig.api.create(objects.plain_pod("odd", node="node1", requests={"memory": "0.1Gi"}))
    eventually(lambda: provider.available("memory"), equals=128 * 2**30 - 107_374_182)
    provider.wait_for_drop(provider.spammer.order(gpu=8))
    stays_at(provider, 0)

    (ghost,) = troubles(json.loads(rig.command("check", "--json").stdout))

    assert ghost["details"] == {"cpu": 1000, "gpu": 8, "memory": 2**30, "storage": 2**30}
