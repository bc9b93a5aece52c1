"""Why a pod cannot be placed."""

from akash_ext import Resources
from akash_ext.testing import make_pod
from tests.plugins.gpu_health.scene import Scene, waiting_pod


def use(scene, node, **amounts):
    requests = Resources(**amounts)
    scene.put(make_pod("secret-0", namespace=f"other-{node}", node=node, requests=requests))


def explained(scene, **pod):
    scene.put(waiting_pod(**pod))
    scene.advance(5)
    finding = scene.the("pod-unplaceable")
    assert (finding.namespace, finding.key) == ("waiting", "late")
    text = finding.message.partition("cannot be placed: ")[2].partition("; the scheduler")[0]
    assert text in finding.for_tenant.cause
    assert not any(word in repr(finding.for_tenant) for word in ("secret", "other-", "akash1"))
    return finding.details["cause"], text


def test_fragmentation():
    scene = Scene(nodes=2)
    use(scene, "node1", gpu=7, cpu=56_000)
    use(scene, "node2", gpu=8)
    assert explained(scene, gpus=1, cpu=16) == (
        "fragmentation",
        "enough is free in all, but not on one node: "
        "node1 has 1 GPU free but 8 of the 16 CPUs; node2 has the CPUs but no GPU",
    )


def test_shortage_names_the_nearest_nodes():
    scene = Scene(nodes=5)
    scene.fill("node1", "node2", "node3", "node4")
    use(scene, "node5", gpu=7, memory=511 * 2**30)
    cause, text = explained(scene, requests=Resources(gpu=2, memory=2**31))
    assert cause == "shortage"
    assert text.startswith("too little is free in all: node1 has no GPU; ")
    assert text.endswith("nor is there room on 2 other nodes")


def test_memory_is_spelt_as_in_an_sdl():
    scene = Scene(nodes=1)
    use(scene, "node1", memory=511 * 2**30)
    _, text = explained(scene, requests=Resources(cpu=500, memory=2**31))
    assert text.endswith("node1 has the CPUs but 1Gi of the 2Gi of memory")


def test_a_node_that_we_took_out_although_it_has_lost_labels_and_gpus():
    scene = Scene(nodes=2)
    scene.fill("node2")
    scene.xid(79)
    scene.change_node("node1", labels={}, allocatable=Resources(cpu=64_000))
    assert explained(scene, gpus=1) == (
        "taken-out",
        "node1 has room but was taken out of service for a fault; node2 has the CPUs but no GPU",
    )


def test_a_node_that_a_person_cordoned():
    scene = Scene(nodes=1)
    scene.change_node("node1", unschedulable=True, labels={})
    assert explained(scene, gpus=1) == ("node-closed", "node1 has room but is cordoned")


def test_a_label_that_no_node_has():
    needed = ("akash.network", "akash.network/capabilities.gpu.vendor.nvidia.model.h100")
    assert explained(Scene(), required_labels=needed) == (
        "no-such-node",
        f"no node has {needed[1]}",
    )


def test_a_pod_that_fits_is_held_by_something_else():
    scene = Scene(nodes=1)
    assert explained(scene, message="unbound claim")[0] == "other"
    assert scene.the("pod-unplaceable").message.endswith("the scheduler says: unbound claim")


def test_replicas_share_a_finding_and_a_short_wait_gets_none():
    scene = Scene(nodes=1)
    pods = [waiting_pod(f"late-{number}", gpus=9) for number in range(3)]
    scene.put(*pods)
    scene.advance(4)
    assert scene.findings() == []
    scene.advance(1)
    assert scene.codes() == ["pod-unplaceable"]
    scene.remove(*pods)
    assert scene.findings() == []
