"""What tenants are told when a GPU fails, with gpu-health and pod-status together."""

import pytest
from msgspec.structs import replace

from akash_ext import PublishEvent, Resources
from akash_ext.testing import make_pod
from akash_ext_pod_status import PodStatus
from tests.plugins.gpu_health.scene import A, B, Scene, waiting_pod


@pytest.fixture
def scene():
    return Scene(others={"pod-status": PodStatus})


def on_card(scene, pci):
    scene.put(pod := make_pod("llm-0", gpus=1, namespace="tenant"))
    scene.card(pci, pod_uids=(pod.uid,))
    return pod


def blames_the_gpu(scene):
    [exit] = scene.lease("tenant").history
    return "GPU" in exit.diagnosis.cause


def fault_notes(scene):
    events = (action.request for action in scene.actions)
    return [e.note for e in events if isinstance(e, PublishEvent) and "Gpu" in e.reason]


@pytest.mark.parametrize(
    ("code", "seconds_before", "pci", "blamed"),
    [(137, 31, A, False), (137, 1, A, False), (1, 31, A, False), (1, 2, A, True), (1, 2, B, False)],
)
def test_a_fault_corrects_only_an_exit_that_it_can_have_caused(
    scene, code, seconds_before, pci, blamed
):
    scene.exit(on_card(scene, pci), code)
    scene.advance(seconds_before)
    scene.xid(79, A)

    assert blames_the_gpu(scene) == blamed


@pytest.mark.parametrize(("pci", "blamed"), [(A, True), (B, False)])
def test_an_exit_after_a_fault_is_blamed_on_it_only_on_the_failed_card(scene, pci, blamed):
    pod = on_card(scene, pci)
    scene.xid(79, A)
    scene.advance(30)
    scene.exit(pod, 1)

    assert blames_the_gpu(scene) == blamed


def test_another_leases_storm_does_not_explain_a_crash_on_a_healthy_card(scene):
    scene.exit(on_card(scene, B), 139)
    scene.reject()

    assert scene.findings("pod-storm") and not blames_the_gpu(scene)


def test_the_all_clear_waits_until_the_service_runs_again(scene):
    scene.put(pod := make_pod("web-0", gpus=1))
    scene.xid(79)
    scene.remove(pod)
    for _ in range(20):
        scene.reject(1)
        scene.advance(1)
    scene.put(waiting := waiting_pod("web-late", gpus=1, namespace="lease1", created_at=scene.now))
    scene.reboot()
    assert not any("is over" in note for note in fault_notes(scene))
    assert "has not started again yet" in fault_notes(scene)[-1]

    scene.put(replace(waiting, node="node1", phase="Running", reason=None))
    scene.advance(60)
    assert "is over" in fault_notes(scene)[-1]


@pytest.mark.parametrize(
    ("offered", "leased", "wanted", "cause", "ask_for_less"),
    [
        (0, 0, 1, "gpus-unavailable", False),
        (7, 7, 1, "gpus-unavailable", False),
        (8, 8, 1, "shortage", False),
        (8, 7, 2, "shortage", True),
    ],
)
def test_ask_for_less_is_said_only_where_less_would_fit(
    offered, leased, wanted, cause, ask_for_less
):
    scene = Scene(nodes=1, agent=False)
    scene.change_node("node1", allocatable=replace(scene.node.allocatable, gpu=offered))
    scene.put(make_pod("other-0", requests=Resources(gpu=leased)), waiting_pod(gpus=wanted))
    scene.advance(5)

    finding = scene.the("pod-unplaceable")
    assert finding.details["cause"] == cause
    assert ("Ask for less" in finding.for_tenant.next_step) == ask_for_less
