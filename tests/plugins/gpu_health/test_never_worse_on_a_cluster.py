"""Safety rule 9 on the real control plane, in the cases where a hold could cost a lease."""

import time
from datetime import UTC, datetime, timedelta

from akash_ext import Host, load_config
from akash_ext.kube.configmaps import Document
from akash_ext.labels import HOLD
from tests.plugins.gpu_health import cluster
from tests.plugins.gpu_health.cluster import ALLOW, PodLog
from tests.rig import consistently, eventually, objects
from tests.rig.pod_states import NVML_UNKNOWN
from tests.rig.product import merged

RECOVERY_SECONDS = 160


def add_nodes(rig, count, **size):
    names = [f"node{number + 1}" for number in range(count)]
    for name in names:
        rig.add_node(name, **{"gpus": 8} | size)
    return names


def lose_a_card(rig, node="node1"):
    agent = cluster.start_agent(rig, node)
    rig.kubelet.lose_card(node)
    cluster.xid_79(agent)
    eventually(lambda: rig.is_cordoned(node))
    return agent


def lifts(rig):
    return cluster.node_events(rig).count("AkashExtLifted")


def test_an_error_that_passes_on_every_node_costs_no_lease(rig):
    nodes = add_nodes(rig, 5, gpus=1)
    leases = [rig.add_lease(gpu=1) for _ in nodes]
    product = rig.start_product(ALLOW)

    for node in nodes:
        rig.kubelet.lose_card(node, NVML_UNKNOWN)
    for pod in [rig.pod(lease) for lease in leases]:
        rig.api.delete(pod)
    eventually(lambda: all(cluster.hold(rig, node) for node in nodes))
    product.wait_for_finding("storms-common-cause")
    for node in nodes:
        rig.kubelet.restore_card(node)

    eventually(lambda: all(map(rig.running_pods, leases)), RECOVERY_SECONDS)
    eventually(lambda: product.findings(plugin="gpu-health"), equals=[])
    assert [cluster.hold(rig, node) for node in nodes] == [None] * 5


def test_a_tainted_only_node_takes_the_provider_and_the_device_plugin(rig):
    add_nodes(rig, 1)
    rig.add_device_plugin()
    rig.start_provider()
    product = rig.start_product(ALLOW)
    agent = cluster.start_agent(rig)
    rig.kubelet.lose_card("node1")
    cluster.xid_79(agent)
    rig.add_lease(gpu=1, wait=False)

    def running(namespace, name):
        pods = rig.api.list("pods", namespace, fields="status.phase=Running")
        return [pod for pod in pods if pod["metadata"]["name"].startswith(name)]

    with PodLog(rig) as pods:
        for where in (("akash-services", objects.PROVIDER_POD), ("nvidia-device-plugin", "nvdp")):
            eventually(lambda: cluster.taints(rig), equals=[HOLD])
            (old,) = eventually(lambda where=where: running(*where))
            rig.api.delete(old)

            def is_replaced(where=where, uid=old["metadata"]["uid"]):
                return any(pod["metadata"]["uid"] != uid for pod in running(*where))

            eventually(is_replaced, RECOVERY_SECONDS)
        eventually(lambda: cluster.taints(rig), equals=[HOLD])
    assert pods.rejected
    assert "akash-provider-0 fits nowhere else" in product.output()


def crowd_out_the_managers(rig):
    for number in range(12):
        labels = {"metadata": {"labels": {f"example.com/l{number}": str(time.time_ns())}}}
        rig.api.request("PATCH", "/api/v1/nodes/node1", labels, {"fieldManager": f"tool{number}"})
    managers = rig.node("node1")["metadata"]["managedFields"]
    (ancient,) = (each for each in managers if each["manager"] == "ancient-changes")
    return "f:unschedulable" in ancient["fieldsV1"].get("f:spec", {})


def test_a_cordon_whose_manager_is_forgotten_stays(rig):
    add_nodes(rig, 2)
    product = rig.start_product(ALLOW)
    agent = lose_a_card(rig)
    eventually(lambda: crowd_out_the_managers(rig))
    agent.set_boot_id(rig.kubelet.reboot("node1"))
    eventually(lambda: not product.findings("gpu-fault"))
    assert "kubectl uncordon node1" in product.wait_for_finding("cordon-owner-unknown")["advice"]
    assert rig.is_cordoned("node1")
    rig.cordon("node1", False)
    eventually(lambda: cluster.hold(rig), equals=None)
    assert not product.findings("cordon-owner-unknown")

    cluster.xid_79(agent)
    eventually(lambda: rig.is_cordoned("node1"))
    rig.cordon("node1", False)
    eventually(lambda: cluster.hold(rig)["in_force"], equals=False)
    rig.cordon("node1")
    eventually(lambda: crowd_out_the_managers(rig))
    agent.set_boot_id(rig.kubelet.reboot("node1"))
    eventually(lambda: cluster.hold(rig), equals=None)
    assert rig.is_cordoned("node1")
    eventually(lambda: "remove our record" in product.logs("action done")[-1]["what"])


def test_a_pod_gets_another_lift_when_the_scheduler_was_down(rig):
    rig.add_node("node1", gpus=8)
    rig.add_node("node2", gpus=8, cpu=1)
    product = rig.start_product(ALLOW)
    lose_a_card(rig)
    product.command("pause")
    eventually(lambda: "akash_ext_paused 1" in product.get("/metrics").text)
    lease = rig.add_lease(cpu=2, wait=False)
    product.wait_for_finding("pod-unplaceable")

    with rig.control_plane.scheduler_down():
        product.command("resume")
        eventually(lambda: lifts(rig), equals=1)
        eventually(lambda: rig.is_cordoned("node1"))

    eventually(lambda: rig.running_pods(lease), RECOVERY_SECONDS)
    assert lifts(rig) == 2


def test_damaged_memory_moves_nothing_and_the_trial_can_close_the_node_again(rig):
    add_nodes(rig, 1)
    rig.add_node("node2", gpus=8, cpu=1)
    product = rig.start_product(ALLOW)
    rig.kubelet.lose_card("node1")
    rig.add_lease(gpu=1, cpu=2, wait=False)
    eventually(lambda: rig.is_cordoned("node1"))
    product.wait_for_finding("pod-storm")
    eventually(lambda: cluster.dead_pods(rig), equals=[])
    assert product.stop() == 0
    shards = rig.api.list("configmaps", "akash-ext", "akash-ext.io/role=state")
    (shard,) = (s for s in shards if "memory/gpu-health/node/node1" in Document(s).content(dict))
    rig.api.patch(shard, {"binaryData": {"state.json.gz": "AAAA"}})

    with PodLog(rig) as pods:
        product.start().wait_ready().wait_for_finding("state-damaged")
        consistently(lambda: (rig.is_cordoned("node1"), lifts(rig)), 3, equals=(True, 0))
        assert product.logs("finding closed", code="pod-storm") == []
        eventually(
            lambda: cluster.node_events(rig)[1:], equals=["AkashExtLifted", "AkashExtCordoned"]
        )
        pods.catch_up()
        assert pods.rejected and rig.is_cordoned("node1")


def test_closing_again_for_the_same_fault_spends_no_budget(rig):
    rig.add_node("node1", gpus=8)
    for name in ("node2", "node3"):
        rig.add_node(name, gpus=8, cpu=1)
    rig.start_product(merged(ALLOW, {"actions": {"cordon_share": 0.7}}))
    lease = rig.add_lease(cpu=2)
    lose_a_card(rig)

    for update in range(1, 21):
        rig.api.delete(rig.pod(lease))
        eventually(lambda update=update: lifts(rig) >= update and rig.is_cordoned("node1"))

    lose_a_card(rig, "node2")
    assert rig.running_pods(lease)


def test_a_reboot_seen_by_a_fast_clock_hides_no_storm(rig):
    add_nodes(rig, 2)
    step = [timedelta(hours=8)]
    config = merged(ALLOW, {"kubernetes": {"kubeconfig": str(rig.control_plane.kubeconfig())}})
    host = Host(load_config(rig.product(config).config_file))
    host._clock = lambda: datetime.now(UTC) + step[0]

    def remembered(text):
        shards = rig.api.list("configmaps", "akash-ext", "akash-ext.io/role=state")
        return any(text in str(Document(shard).content(dict)) for shard in shards)

    with host:
        agent = lose_a_card(rig)
        agent.set_boot_id(rig.kubelet.reboot("node1"))
        eventually(lambda: remembered("'began'") and not rig.is_cordoned("node1"))
        step[0] = timedelta(0)

        rig.kubelet.lose_card("node1")
        rig.add_lease(gpu=1, prefer="node1", wait=False)
        eventually(lambda: rig.is_cordoned("node1"))
