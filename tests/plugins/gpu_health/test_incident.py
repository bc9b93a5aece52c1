"""The whole incident, with the real scheduler and ReplicaSet controller."""

import pytest

from tests.agent import machine
from tests.plugins.gpu_health import cluster
from tests.plugins.gpu_health.cluster import ALLOW, LOST, PodLog, dead_pods
from tests.rig import consistently, eventually


class Incident:
    """Three nodes of eight GPUs. The victim's pod is on node1's bad card whenever it fails."""

    def __init__(self, rig, fully_leased):
        self.rig, self.fully_leased = rig, fully_leased
        for name in ("node2", "node3", "node1"):
            rig.add_node(name, gpus=8)
        self.provider = rig.start_provider()
        self.product = rig.product(ALLOW).start("run")
        self.agent = cluster.start_agent(rig)
        cluster.name_cards(self.agent)
        self.bystander = rig.add_lease("stays", gpu=7, prefer="node1")
        self.victim = rig.add_lease("llm", gpu=1, prefer="node1") if fully_leased else None
        for name in ("node2", "node3") if fully_leased else ():
            rig.add_lease("full", gpu=8, cpu=32, prefer=name)
        self.product.wait_ready()

    def node_of(self, lease):
        return self.rig.pod(lease)["spec"]["nodeName"]

    def fault(self, storm_first=False):
        """The card goes, and the victim's pod with it."""
        rig = self.rig
        if not self.fully_leased:
            self.victim = rig.add_lease("llm", gpu=1, prefer="node1")
        assert self.node_of(self.victim) == "node1"
        pod, bystander = rig.pod(self.victim), rig.pod(self.bystander)
        machine.write_checkpoint(self.agent.kubelet_checkpoint, {pod["metadata"]["uid"]: ["0"]})
        rig.kubelet.lose_card("node1")
        rig.kubelet.evict(pod, "The pod's GPU is gone.")
        if storm_first:
            self.product.wait_for_finding("pod-storm", node="node1")
        cluster.xid_79(self.agent)

        eventually(lambda: rig.is_cordoned("node1"))
        eventually(lambda: f"GPU {LOST} on node1: Xid 79" in (cluster.hold(rig) or {})["reason"])
        eventually(lambda: "akash.network" not in rig.node("node1")["metadata"]["labels"])
        rig.kubelet.stop_plugin("node1", long_ago=True)
        eventually(lambda: dead_pods(rig), equals=[])
        if not self.fully_leased:
            assert self.node_of(self.victim) != "node1"
        assert rig.pod(self.bystander)["metadata"]["uid"] == bystander["metadata"]["uid"]
        return self.product.wait_for_finding("gpu-fault", node="node1")

    def reboot(self, agent_first=False):
        """The device plugin comes back only with the node's labels."""
        rig = self.rig
        if agent_first:
            rig.kubelet.shut_down("node1")
            self.agent.set_boot_id("a-boot-that-the-kubelet-never-saw")
            eventually(lambda: not rig.is_cordoned("node1"))
        boot_id = rig.kubelet.reboot("node1", plugin=False)
        eventually(lambda: self.product.findings("gpu-fault"), equals=[])
        self.agent.set_boot_id(boot_id)
        eventually(lambda: boot_id in cluster.report(rig))

    def is_back(self):
        rig = self.rig
        eventually(lambda: "akash.network" in rig.node("node1")["metadata"]["labels"])
        rig.kubelet.register_plugin("node1")
        eventually(lambda: (cluster.hold(rig), cluster.condition(rig)), equals=(None, None))
        eventually(lambda: "node1" in self.provider.offered_nodes())
        rig.pod(self.victim)
        rig.pod(self.bystander)

    def restart_everything(self):
        assert self.product.stop() == 0
        self.agent.kill()
        self.agent.start()
        self.product.start().wait_ready()


@pytest.mark.parametrize("fully_leased", [False, True], ids=["spare room", "fully leased"])
def test_three_faults_and_new_hardware(rig, fully_leased):
    with PodLog(rig) as pods:
        incident = Incident(rig, fully_leased)
        product = incident.product

        fault = incident.fault(storm_first=True)
        assert len(pods.rejected) >= 3
        assert (fault["details"]["pci"], fault["details"]["xids"]) == (LOST, [79])
        assert "nvidia-bug-report.sh" in fault["advice"]
        assert (incident.bystander.order_id in fault["details"]["nowhere_else"]) == fully_leased
        assert eventually(lambda: cluster.condition(rig))["status"] == "True"
        (told,) = eventually(
            lambda: rig.lease_events(incident.bystander, "stays", reason="ProviderGpuFault")
        )
        assert "the provider's, not yours" in told["note"]
        if fully_leased:
            waiting = product.wait_for_finding("pod-unplaceable")
            assert waiting["namespace"] == incident.victim.namespace
            assert "node1 has room but was taken out of service" in waiting["message"]
        incident.reboot()
        incident.is_back()

        incident.fault()
        incident.restart_everything()
        product.wait_for_finding("gpu-fault")
        assert rig.is_cordoned("node1") and product.findings("replace-hardware") == []
        if fully_leased:
            # It needs no GPU, and every other node's CPUs are leased.
            website = rig.add_lease("site", cpu=2)
            assert incident.node_of(website) == "node1"
            eventually(lambda: rig.is_cordoned("node1"))
        incident.reboot(agent_first=True)
        incident.is_back()

        incident.fault()
        worn = product.wait_for_finding("replace-hardware", node="node1")
        assert len(worn["details"]["faults"]) == 3
        incident.reboot()
        if fully_leased:
            incident.is_back()
        else:
            eventually(lambda: cluster.condition(rig)["message"].startswith("replace hardware"))
        consistently(lambda: rig.is_cordoned("node1"), 0.5, equals=not fully_leased)
        assert product.findings("replace-hardware")

        cluster.name_cards(incident.agent, first=100)
        eventually(lambda: product.findings("replace-hardware"), equals=[])
        incident.is_back()
        pods.catch_up()

    assert set(pods.deleted.values()) == {"Failed"}
    assert rig.pod(incident.bystander)
    assert rig.api.list("pods", fields="status.phase=Pending,metadata.namespace!=akash-ext") == []
    changes = rig.audit.writes(resource="pods")
    assert {(each.verb, each.subresource) for each in changes} == {("delete", None)}
    assert {each.name for each in changes} <= pods.deleted.keys()
    assert cluster.node_events(rig)[:2] == ["AkashExtCordoned", "AkashExtLifted"]


def test_control_without_the_plugin_the_storm_goes_on(rig):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    product = rig.product(ALLOW | {"plugins": {"gpu-health": {"enabled": False}}}).start("run")
    agent = cluster.start_agent(rig)
    product.wait_ready()
    rig.kubelet.lose_card("node1")
    cluster.xid_79(agent)
    eventually(lambda: '"code":79' in cluster.report(rig))

    lease = rig.add_lease(gpu=1, prefer="node1", wait=False)

    eventually(lambda: len(dead_pods(rig)) > 30)
    assert not rig.is_cordoned("node1") and rig.running_pods(lease) == []
