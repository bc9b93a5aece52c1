"""Cordons, taints and people, on the real control plane."""

from akash_ext.labels import HOLD
from tests.agent import machine
from tests.plugins.gpu_health import cluster
from tests.plugins.gpu_health.cluster import ALLOW, LOST, PodLog, dead_pods
from tests.rig import consistently, eventually


def test_application_errors_cordon_nothing_and_a_person_has_the_last_word(rig):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    product = rig.product(ALLOW).start("run")
    agent = cluster.start_agent(rig)
    product.wait_ready()

    imitation = "pid=1, name=x): 79, Fatal, GPU has fallen off the bus."
    agent.write_kernel_log(*(machine.xid(code, LOST, imitation) for code in (13, 31, 43)))
    eventually(lambda: product.findings("gpu-notice")[0]["details"]["xids"], equals=[13, 31, 43])
    consistently(lambda: rig.audit.writes(resource="nodes"), 0.5, equals=[])

    # A person lifts our cordon, and later sets their own.
    cluster.xid_79(agent)
    eventually(lambda: cluster.node_events(rig), equals=["AkashExtCordoned"])
    rig.cordon("node1", False)
    eventually(lambda: "a person removed our cordon" in product.output())
    product.stop()
    product.start().wait_ready().wait_for_finding("gpu-fault")
    consistently(lambda: not rig.is_cordoned("node1"), 0.5)
    rig.cordon("node1")
    agent.set_boot_id(rig.kubelet.reboot("node1"))
    eventually(lambda: (cluster.hold(rig), cluster.condition(rig)), equals=(None, None))
    assert rig.is_cordoned("node1")

    # The next fault is ours to contain as soon as their cordon is gone.
    cluster.xid_79(agent)
    product.wait_for_finding("gpu-fault")
    rig.cordon("node1", False)
    eventually(lambda: cluster.hold(rig) and rig.is_cordoned("node1"))
    assert product.command("clear-fault", "node1").returncode == 0
    eventually(lambda: not rig.is_cordoned("node1"))
    assert product.findings("gpu-fault") == []


def test_a_storm_on_the_only_node_without_an_agent(rig):
    rig.add_node("node1", gpus=8)
    theirs = {"key": "example.com/theirs", "effect": "PreferNoSchedule"}
    rig.api.patch(rig.node("node1"), {"spec": {"taints": [theirs]}})
    product = rig.start_product(ALLOW)
    rig.kubelet.lose_card("node1")

    with PodLog(rig) as pods:
        lease = rig.add_lease(gpu=1, wait=False)
        eventually(lambda: cluster.taints(rig), equals=[theirs["key"], HOLD])
        waiting = product.wait_for_finding("pod-unplaceable", namespace=lease.namespace)
        assert waiting["details"]["cause"] == "taken-out"
        pods.catch_up()
        consistently(lambda: len(dead_pods(rig)), 0.5, equals=len(pods.rejected))
    assert not rig.is_cordoned("node1")
    assert product.findings("pod-storm", node="node1")

    # A lease that needs no GPU gets in, and the taint returns behind it.
    rig.add_lease("site")
    eventually(lambda: HOLD in cluster.taints(rig))

    # With a second GPU node a cordon takes its place, and the dead pods can go.
    rig.add_node("node2", gpus=8)
    eventually(lambda: rig.is_cordoned("node1") and HOLD not in cluster.taints(rig))
    eventually(lambda: dead_pods(rig), equals=[])
    rig.kubelet.reboot("node1")
    eventually(lambda: rig.node("node1")["spec"], equals={"taints": [theirs]})
    assert rig.pod(lease)["spec"]["nodeName"] == "node2"
