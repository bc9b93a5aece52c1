"""The inventory incidents on a real control plane, each after its control."""

import json

import pytest

from tests.rig import consistently, eventually, objects
from tests.rig.product import merged

ALLOW = {"actions": {"allow": ["restart-inventory", "delete-dead-pods"]}}
GATE_ON = ALLOW | {"plugins": {"inventory-gate": {"confirm_seconds": 1}}}
GATE_OFF = ALLOW | {"plugins": {"inventory-gate": {"enabled": False, "confirm_seconds": 0}}}


def gate_findings(product):
    return product.findings(plugin="inventory-gate")


def test_an_operator_that_counted_too_early_is_restarted_once(rig):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8, plugin=False)
    provider = rig.start_provider("0.6.2")
    rig.kubelet.register_plugin("node1")

    control = rig.start_product(GATE_OFF)
    consistently(lambda: (provider.available("gpu"), provider.operator.restarts), equals=(0, 0))
    control.stop()

    rig.kubelet.stop_plugin("node1", long_ago=True)
    product = rig.start_product(GATE_ON)
    product.wait_for_finding("gpus-not-allocatable", node="node1")
    assert provider.operator.restarts == 0
    rig.kubelet.register_plugin("node1")
    rig.kubelet.register_plugin("node2")

    eventually(lambda: provider.available("gpu"), equals=16)
    eventually(lambda: gate_findings(product), equals=[])
    consistently(lambda: provider.operator.restarts, equals=1)
    writes = rig.audit.writes(namespace="akash-services")
    assert [(write.verb, write.resource) for write in writes] == [("delete", "pods")]


def test_a_wrapped_count_is_decoded_corrected_and_fixed_without_a_restart(rig):
    rig.add_node("node1", gpus=1)
    provider = rig.start_provider("0.6.7")
    lease = rig.add_lease(gpu=1)
    rig.kubelet.evict(rig.pod(lease))
    eventually(lambda: provider.available("gpu"), equals=2**64 - 1)

    control = rig.start_product(GATE_OFF)
    consistently(lambda: provider.available("gpu"), equals=2**64 - 1)
    control.stop()
    report = json.loads(rig.command("check", "--json").stdout)
    (finding,) = (each for each in report["findings"] if each["code"] == "count-impossible")
    assert (finding["details"]["cause"], finding["actions"]) == ("dead-pods", ["delete-dead-pods"])

    product = rig.start_product(GATE_ON | {"provider": {"status_seconds": 2}})
    eventually(lambda: provider.available("gpu"), equals=0)
    assert rig.pods(lease, phase="Failed") == []
    eventually(lambda: gate_findings(product), equals=[])

    rig.kubelet.stop_plugin("node1")
    finding = product.wait_for_finding("count-impossible", node="node1")
    assert finding["details"]["available"] == -1
    (node,) = product.get("/status").json()["cluster"]["inventory"]["available"]["nodes"]
    assert (node["available"]["gpu"], node["available"]["cpu"]) == (0, 31_000)
    assert provider.available("gpu") == 2**64 - 1
    product.wait_for_finding("gpus-not-allocatable")
    rig.kubelet.register_plugin("node1")
    eventually(lambda: gate_findings(product), equals=[])
    assert provider.operator.restarts == 0

    provider.endpoint.fault = "html"
    eventually(lambda: product.get("/status").status_code, equals=503)


def test_a_restart_that_costs_the_labels_is_escalated(rig):
    rig.add_node("node1", gpus=8)
    rig.add_node("node2", gpus=8, model="h100")
    provider = rig.start_provider()
    provider.operator.unknown_models.add("a100")
    provider.operator.miss_node("node2")

    product = rig.start_product(GATE_ON)

    lost = product.wait_for_finding("labels-lost", node="node1")
    assert lost["escalation"]
    assert objects.model_label("a100") not in rig.node("node1")["metadata"]["labels"]
    eventually(lambda: [each["code"] for each in gate_findings(product)], equals=["labels-lost"])
    assert provider.operator.restarts == 1


@pytest.mark.parametrize("batch", [100, 4])
def test_deleting_small_pods_leaves_the_cpu_count_right(rig, batch):
    rig.add_node("node1")
    provider = rig.start_provider("0.6.9")
    rig.add_lease("large", cpu=20)
    lease = rig.add_lease("small", cpu="100m")

    def evict(times):
        for _ in range(times):
            rig.kubelet.evict(rig.pod(lease))
        rig.pod(lease)
        return rig.pods(lease, phase="Failed")

    for pod in evict(10):
        rig.api.delete(pod)
    eventually(lambda: provider.available("cpu"), equals=20_000)

    provider.operator.list_again("node1")
    evict(10)
    rig.start_product(merged(GATE_ON, {"actions": {"delete_batch": batch}}))

    eventually(lambda: rig.pods(lease, phase="Failed"), equals=[])
    eventually(lambda: "akash-ext.io/recount" not in rig.node("node1")["status"]["capacity"])
    provider.operator.settle()
    assert (provider.available("cpu"), provider.operator.restarts) == (11_900, 0)


def test_nothing_is_deleted_where_the_count_could_not_be_put_right(rig):
    rig.add_node("node1", gpus=8)
    rig.start_provider()
    lease = rig.add_lease(gpu=1, cpu="100m")
    rig.kubelet.evict(rig.pod(lease))
    proxy = rig.start_proxy()
    refusal = proxy.refuse(403, "PATCH", "/nodes/node1/status")

    product = rig.start_product(GATE_ON, kubeconfig=proxy.kubeconfig())
    eventually(lambda: product.logs("action failed", action="delete-dead-pods"))
    assert len(rig.pods(lease, phase="Failed")) == 1

    held = proxy.hold("DELETE", "/pods/")
    refusal.release()
    held.wait()
    product.kill()
    held.discard()
    rig.api.delete(rig.api.get("leases", "akash-ext-leader", "akash-ext"))
    assert "recount on node node1" in product.command("cleanup", "--yes").stdout
    status = rig.node("node1")["status"]
    assert "akash-ext" not in json.dumps(status)


def test_a_recount_that_a_crash_left_undone_is_made_by_the_next_leader(rig):
    mark = {"akash-ext.io/recount": "1"}
    for name in ("node1", "node2"):
        rig.api.patch_status(rig.add_node(name), {"capacity": mark, "allocatable": mark})

    rig.start_product(GATE_ON)

    eventually(lambda: "recount" not in json.dumps([n["status"] for n in rig.api.list("nodes")]))


def test_neither_a_withdrawn_card_nor_a_second_vendor_brings_a_restart(rig):
    for name in ("withdrawn", "mixed"):
        rig.add_node(name, gpus=8)
    provider = rig.start_provider("0.6.2")
    product = rig.start_product(GATE_ON)

    rig.kubelet.register_plugin("withdrawn", unhealthy=1)
    amd = {"amd.com/gpu": "2"}
    rig.api.patch_status(rig.node("mixed"), {"capacity": amd, "allocatable": amd})

    for node, advice in (("withdrawn", "a workload's Xid"), ("mixed", "only one vendor")):
        finding = product.wait_for_finding("gpu-count-stale", node=node)
        assert advice in finding["advice"] and finding["actions"] == []
    consistently(lambda: provider.operator.restarts, equals=0)
