"""The storm as a detector, on nodes without an agent."""

from datetime import timedelta

import pytest

from akash_ext import Cordon
from akash_ext.labels import HOLD
from akash_ext.testing import make_pod
from tests.plugins.gpu_health.scene import DAY, Scene
from tests.rig.pod_states import NO_HEALTHY_DEVICES, NVML_UNKNOWN

QUERY = "device plugin GetPreferredAllocation rpc failed with err: rpc error: code = "


@pytest.mark.parametrize("ending", [Scene.reboot, lambda scene: scene.clear_fault("node1")])
def test_a_storm_outlasts_its_pods_and_a_restart(ending):
    scene = Scene(agent=False)
    scene.reject(2)
    assert not scene.cordoned
    scene.reject(1)
    scene.advance(5)
    assert scene.cordoned and scene.node.dead_pods == 0
    scene.restart()
    scene.advance(20)
    storm = scene.the("pod-storm")
    assert storm.for_tenant.side == "provider" and storm.details["gpus_unsellable"]
    ending(scene)
    assert (scene.findings(), scene.cordoned) == ([], False)


@pytest.mark.parametrize("ending", [Scene.reboot, lambda scene: scene.clear_fault("node1")])
def test_dead_pods_that_linger_start_no_second_storm(ending):
    scene = Scene(agent=False, allow=["cordon"])
    scene.reject(50)
    ending(scene)
    scene.restart()
    scene.advance(60)
    assert (scene.findings(), scene.node.dead_pods) == ([], 50)
    scene.reject()
    assert scene.cordoned


@pytest.mark.parametrize(
    "cause",
    [
        NO_HEALTHY_DEVICES,
        "requested number of devices unavailable for nvidia.com/gpu. Requested: 1, Available: 0",
        QUERY + "Unavailable desc = connection refused",
        QUERY + "Unknown desc = nvml: Driver/library version mismatch",
        QUERY + "Unknown desc = error calling nvml.Init: ERROR_NO_PERMISSION",
        QUERY + "Unknown desc = not enough available devices to satisfy allocation",
    ],
)
def test_other_admission_errors_only_warn_for_a_while(cause):
    scene = Scene(agent=False)
    scene.reject(50, cause)
    scene.advance(10)
    assert (scene.codes(), scene.actions) == (["pods-rejected"], [])
    scene.advance(600)
    assert scene.codes() == []


def test_another_device_plugins_failure_is_no_storm():
    scene = Scene(agent=False)
    scene.reject(50, QUERY + "Unknown desc = no such virtual function", gpus=0)
    assert scene.findings("pod-storm") == []


def test_rejections_count_only_within_the_window():
    scene = Scene(agent=False)
    for _ in range(5):
        scene.reject(1)
        scene.advance(400)
    assert scene.codes() == ["pods-rejected"]


def test_a_stateful_set_storms_one_pod_at_a_time():
    scene = Scene(agent=False)
    for _ in range(3):
        scene.remove(*scene.reject(1))
    assert scene.cordoned


def test_the_only_node_is_tainted_once_the_storm_runs_and_keeps_its_dead_pods():
    scene = Scene(nodes=1)
    scene.xid(79)
    assert scene.node.takes_pods
    assert scene.escalations() == ["it is not cordoned: it is the last node that takes pods"]
    scene.reject()
    scene.advance(60)
    assert (scene.node.taints, scene.cordoned, scene.node.dead_pods) == ((HOLD,), False, 3)
    scene.reboot()
    assert scene.node.takes_pods


@pytest.mark.parametrize(("ready_after", "storm"), [(1, True), (2, False)])
def test_at_first_sight_only_rejections_since_the_node_turned_ready_count(ready_after, storm):
    scene = Scene(agent=False)
    scene.change_node("node1", ready_since=scene.now + timedelta(seconds=ready_after))
    scene.reject()
    assert scene.cordoned == storm


def admit(scene, node="node1"):
    scene.put(make_pod("new-0", gpus=1, node=node, namespace=f"on-{node}", created_at=scene.now))


def test_a_storm_is_tried_with_back_off_and_is_over_once_a_gpu_pod_starts():
    scene = Scene(agent=False)
    scene.put(make_pod("old-0", gpus=1))
    scene.reject()
    for pause in (30, 60, 120, 240):
        scene.advance(pause - 1)
        assert scene.cordoned
        scene.advance(1)
        assert not scene.cordoned
        scene.advance(600)
        assert not scene.cordoned and not scene.the("pod-storm").details["gpus_unsellable"]
        scene.reject(1)
    scene.advance(480)

    admit(scene)

    scene.advance(600)
    assert (scene.findings(), scene.cordoned, scene.escalations()) == ([], False, [])


def test_a_node_that_no_pod_tries_is_left_open_after_a_day_but_not_called_healthy():
    scene = Scene(agent=False)
    scene.reject()
    scene.advance(DAY - 1)
    assert scene.codes() == ["pod-storm"] and len(scene.done(Cordon)) == 2
    scene.advance(1)
    [storm] = scene.findings()
    assert (storm.severity, storm.requests, storm.impact.gpus_unsellable) == ("warning", (), False)
    admit(scene)
    assert scene.codes() == []


def test_storms_that_pass_count_against_no_hardware():
    scene = Scene(agent=False)
    for _ in range(4):
        scene.reject()
        scene.advance(30)
        admit(scene)
        scene.end_lease("on-node1")
    assert (scene.codes(), scene.cordoned) == ([], False)


def test_a_storm_on_a_card_that_is_known_to_be_lost_gets_no_trial():
    scene = Scene()
    scene.xid(79)
    scene.reject()
    scene.advance(30 * DAY)
    assert scene.cordoned and scene.the("pod-storm").details["gpus_unsellable"]
    assert [a.summary for a in scene.actions if a.summary.startswith("lift")] == []


def test_storms_on_many_nodes_are_told_once_and_one_that_outlasts_the_others_by_itself():
    scene, nodes = Scene(nodes=5, agent=False), [f"node{n}" for n in range(1, 6)]
    for node in nodes * 3:
        scene.reject(1, NVML_UNKNOWN, node)
    assert [c.finding.code for c in scene.changes if c.severity == "critical"] == [
        "storms-common-cause"
    ]
    assert scene.the("storms-common-cause").details["nodes"] == nodes

    scene.advance(30)
    for node in nodes[1:]:
        admit(scene, node)
    scene.reject(1)
    assert [(f.code, f.severity) for f in scene.findings() if f.severity != "info"] == [
        ("pod-storm", "critical")
    ]


@pytest.mark.parametrize(
    "cause",
    [
        "can't allocate for container nvml: no devices",
        "pod nvml-init-0 of nvml.init has no devices",
        'container "GPU is lost" cannot be allocated',
    ],
)
def test_nothing_that_a_tenant_names_makes_a_storm(cause):
    scene = Scene(agent=False)
    scene.reject(50, cause)
    assert (scene.findings("pod-storm"), scene.actions) == ([], [])
