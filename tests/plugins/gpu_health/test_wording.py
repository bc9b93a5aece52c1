"""What the operator reads."""

import re

import pytest

from akash_ext import LeaseId, Resources
from akash_ext.testing import make_pod
from tests.plugins.gpu_health.scene import DAY, A, Scene, waiting_pod

OWNER = "akash1" + "q" * 34 + "7x2p"


def add_leases(scene, count):
    pods = [make_pod("llm-0", namespace=f"{n}{'n' * 44}", gpus=1) for n in range(count)]
    for dseq, pod in enumerate(pods, 1200):
        scene.start_lease(
            pod.namespace, LeaseId(owner=OWNER, dseq=dseq, gseq=1, oseq=1, provider="akash1us")
        )
    scene.put(*pods)
    return pods


@pytest.mark.parametrize("allow", [(), ("cordon",)])
def test_a_fault_says_who_had_the_card_and_nothing_is_raw(allow):
    scene = Scene(allow=allow)
    pods = add_leases(scene, 8)
    scene.fill("node2", "node3")
    scene.card(pod_uids=(pods[0].uid,), model="NVIDIA L40S", serial="1320000000042")
    scene.report(driver="570.86.15")
    scene.xid(79)
    scene.reject()

    fault = scene.the("gpu-fault")
    assert fault.message.endswith("off the bus. Lease 1200 (akash1qq..7x2p) had the card.")
    assert "has 8 leases" in fault.advice and "and 6 more" in fault.advice
    for_vendor = [fault.details[key] for key in ("model", "serial", "driver")]
    assert for_vendor == ["NVIDIA L40S", "1320000000042", "570.86.15"]
    for finding in scene.findings():
        assert not re.search(r"\w{30}|\w=|(?i:cordon|allow)", finding.message + finding.advice)


@pytest.mark.parametrize(("uuid", "part"), [("GPU-a", "of this card"), ("GPU-z", "in this slot")])
def test_a_fault_that_has_come_back_says_so(uuid, part):
    scene = Scene()
    scene.xid(79)
    assert scene.the("gpu-fault").message.endswith("off the bus")
    scene.reboot(after=2.5 * DAY)
    scene.card(uuid=uuid)
    scene.xid(79)
    scene.advance(2 * DAY)
    assert scene.the("gpu-fault").message.endswith(f". It is the second fault {part} in 3 days.")
    assert scene.node.hold.reason == f"GPU {A} on node1: Xid 79, the GPU has fallen off the bus"


@pytest.mark.parametrize("allow", [(), ("cordon",)])
@pytest.mark.parametrize(("gpus", "blamed"), [(8, "node1"), (9, None)])
def test_a_waiting_pod_is_put_down_to_a_faulty_node_only_if_it_would_fit(allow, gpus, blamed):
    scene = Scene(allow=allow)
    scene.fill("node2", "node3")
    scene.xid(79)
    scene.change_node("node1", allocatable=scene.node.capacity - Resources(gpu=1))
    scene.put(waiting_pod(gpus=gpus))
    scene.advance(10)
    assert scene.the("pod-unplaceable").details.get("because_of") == blamed
