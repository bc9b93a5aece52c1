"""A node, the provider or its inventory operator is down."""

import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import PublishEvent
from akash_ext.testing import START, Replay, make_exit, make_node, make_pod
from akash_ext_outages import Outages
from tests.rig import eventually, objects

DOWN = {"ready": False, "conditions": {"Ready": "Unknown"}, "ready_since": START}
UP = {"ready": True, "conditions": {"Ready": "True"}}
PROVIDER = make_pod("akash-provider-0", namespace="akash-services", service="")


@pytest.fixture
def replay():
    replay = Replay({"outages": Outages()})
    replay.put(make_node("node1"), make_node("node2"), make_node("node3", unschedulable=True))
    return replay


def told(replay):
    return [(event.warning, event.note[:27]) for event in replay.done(PublishEvent)]


def test_how_severe_a_node_is_depends_on_what_it_holds(replay):
    replay.put(make_pod(gpus=8))
    for name in replay.cluster.nodes:
        replay.change_node(name, **DOWN)
    replay.advance(9)
    assert replay.findings() == []
    replay.advance(1)
    found = replay.findings("node-down")
    assert [each.severity for each in found] == ["critical", "warning", "info"]
    assert found[0].message.endswith(
        "since 2030-01-01T12:00:00Z. It has 8 GPUs and 1 lease: 1000 (akash1tenant)."
    )


@pytest.mark.parametrize("between", ["nothing", "restart", "pause"])
def test_the_tenant_is_told_when_it_begins_and_when_it_is_over(replay, between):
    replay.put(make_pod(gpus=8))
    replay.change_node("node1", **DOWN)
    replay.advance(60)
    if between == "restart":
        replay._world.put_node(replace(replay.cluster.nodes["node1"], **UP))
        replay.restart()
    replay.pause(between == "pause")
    replay.change_node("node1", **UP)
    assert len(told(replay)) == (1 if between == "pause" else 2)
    replay.pause(False)
    replay.advance(7200)
    assert told(replay) == [
        (True, "The machine that runs your "),
        (False, "The machine is up again, or"),
    ]
    assert (len({event.key for event in replay.done(PublishEvent)}), replay.findings()) == (1, [])


def test_no_all_clear_follows_a_fault_that_has_come_back_or_was_never_told(replay):
    replay.put(make_pod(gpus=8))
    replay.change_node("node1", **DOWN)
    replay.advance(60)
    replay.pause()
    for state in (UP, DOWN):
        replay.change_node("node1", **state)
    replay.advance(60)
    replay.pause(False)
    assert [warning for warning, _ in told(replay)] == [True, True]

    silent = Replay({"outages": Outages()}, allow=[])
    silent.put(make_node(**DOWN), make_pod())
    silent.advance(60)
    silent.change_node("node1", **UP)
    assert [each.request.warning for each in silent.actions] == [True]


def test_a_crash_loop_is_one_finding_until_the_provider_has_stayed_up(replay):
    pod = PROVIDER
    for count in (1, 2, 3):
        exit = make_exit(pod, replay.now, 1, started_at=replay.now - timedelta(seconds=5))
        pod = replace(pod, exits=(exit,), restart_count=count, running_since=None, ready=False)
        replay.put(replace(pod, waiting_reason="CrashLoopBackOff" if count > 1 else None))
        replay.advance(20)
        replay.put(pod := replace(pod, running_since=replay.now, ready=True))
        replay.advance(5)
    assert [(c.kind, c.finding.code, c.severity) for c in replay.changes] == [
        ("opened", "provider-down", "critical")
    ]
    replay.advance(55)
    assert replay.findings() == []


def test_a_start_takes_time(replay):
    replay.put(replace(PROVIDER, ready=False, running_since=None, waiting_reason="ErrImagePull"))
    replay.advance(179)
    assert replay.findings() == []
    replay.advance(1)
    assert replay.findings()[0].message == "The provider does not start (ErrImagePull)."


def test_a_provider_that_is_scaled_to_0_on_purpose_is_not_down(replay):
    replay.put(replace(PROVIDER, ready=False))
    replay.advance(30)
    replay.put(provider_pod=None, provider_stopped=True)
    replay.advance(3600)
    assert replay.changes == []


@pytest.mark.parametrize("stopped, said", [(True, "is scaled to 0"), (False, "has no pod")])
def test_taking_away_a_pod_that_is_down_fixes_nothing(replay, stopped, said):
    replay.put(replace(PROVIDER, ready=False, waiting_reason="CrashLoopBackOff"))
    replay.put(provider_pod=None, provider_stopped=stopped)
    replay.restart()
    replay.advance(3600)
    assert [each.message for each in replay.findings()] == [f"The provider {said}."]

    replay.put(provider_pod=PROVIDER, provider_stopped=False)
    assert [change.kind for change in replay.changes] == ["opened", "closed"]


def test_on_a_cluster_the_tenants_event_is_replaced_when_the_node_is_back(rig):
    rig.add_node("node1", gpus=8)
    lease = rig.add_lease(gpu=8)
    product = rig.start_product({"plugins": {"outages": {"node_seconds": 0}}})

    def events():
        found = rig.lease_events(lease, "web", reason="ProviderNodeDown")
        return [(each["type"], "is up again" in each["note"]) for each in found]

    rig.kubelet.shut_down("node1")
    assert product.wait_for_finding("node-down")["details"] == {
        "gpus": 8,
        "leases": [lease.order_id],
    }
    eventually(events, equals=[("Warning", False)])
    rig.kubelet.reboot("node1")
    eventually(events, equals=[("Normal", True)])


def test_on_a_cluster_both_programs_crash_and_their_releases_are_named(rig):
    rig.add_node("node1", gpus=8)
    rig.start_provider()
    product = rig.start_product()
    pods = rig.api.list("pods", objects.SERVICES_NAMESPACE)
    for line in ("Error: post failed: https://rpc.test/key refused", "Usage:"):
        rig.kubelet.logs.write(objects.SERVICES_NAMESPACE, objects.PROVIDER_POD, line)
    for pod in pods:
        containers = [pod["spec"]["containers"][0] | {"image": "provider:0.6.4"}]
        rig.api.patch(pod, {"spec": {"containers": containers}})
        rig.kubelet.exit_container(pod, 1, restart=False)

    said = "exit code 1 (Error); restart count 0. "
    said += 'Its last error: "Error: post failed: https://rpc.test refused"'
    eventually(lambda: product.wait_for_finding("provider-down")["message"].endswith(said))
    assert product.wait_for_finding("inventory-down")["severity"] == "critical"
    found = json.loads(product.command("check", "--json").stdout)["findings"]
    assert [f["message"].endswith(said) for f in found if f["code"] == "provider-down"] == [True]
    assert [f["advice"] for f in found if f["code"] == "release-faults"] == [
        "Upgrade it to v0.6.7 or later.",
        "Upgrade it to v0.10.6 or later.",
    ]


def test_pressure_is_reported_for_as_long_as_the_node_has_it(replay):
    replay.change_node("node1", conditions={"Ready": "True", "DiskPressure": "True"})
    [found] = replay.findings("node-pressure")
    assert (found.title, found.alert_after) == (
        "A node is short of disk space",
        timedelta(minutes=10),
    )
    replay.change_node("node1", **UP)
    assert replay.findings() == []


def test_on_a_cluster_pressure_and_a_probe_that_keeps_killing_are_named(rig):
    rig.add_node("node1")
    conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "MemoryPressure")]
    rig.api.patch_status(objects.manifest("Node", "node1"), {"conditions": conditions})
    probed = rig.pod(rig.add_lease(liveness_probe=True))
    name = objects.PROVIDER_POD
    rig.api.create(objects.manifest("Namespace", objects.SERVICES_NAMESPACE))
    rig.api.create(
        objects.manifest("Pod", name, objects.SERVICES_NAMESPACE)
        | {"spec": {"nodeName": "node1", "containers": probed["spec"]["containers"]}}
    )

    def provider():
        return rig.api.get("pods", name, objects.SERVICES_NAMESPACE)

    eventually(lambda: provider()["status"]["phase"], equals="Running")
    for _ in range(2):
        rig.kubelet.fail_liveness_probe(provider(), ran_for=330)
    product = rig.start_product()

    assert "liveness probe fails" in product.wait_for_finding("killed-by-probe")["message"]
    assert product.wait_for_finding("node-pressure")["details"] == {"short_of": ["memory"]}
