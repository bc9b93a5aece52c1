"""Each kind of file becomes the right facts."""

import json

import pytest

from akash_ext import InputError, Resources
from tests.sources.files.inputs import (
    EVERY_KIND,
    INVENTORY,
    KERNEL_LOG,
    NOW,
    NVIDIA_SMI,
    ORDER,
    PODS,
    PROVIDER_LOG,
    QUIET_LINE,
    kube,
    listed,
    node,
    pod,
)

LEASE_LABELS = {
    f"akash.network/lease.id.{part}": value
    for part, value in {
        "owner": "o",
        "dseq": "7",
        "gseq": "1",
        "oseq": "1",
        "provider": "p",
    }.items()
}


def states(report):
    return {s.name: s.state for s in report.cluster.sources.values() if s.state != "absent"}


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("pods", "kubernetes"),
        ("pods-yaml", "kubernetes"),
        ("status", "provider"),
        ("inventory", "inventory"),
        ("kernel-log", "agents"),
        ("nvidia-smi", "agents"),
        ("provider-log", "provider-log"),
    ],
)
def test_a_file_speaks_for_its_own_source_alone(check, kind, source):
    assert states(check(EVERY_KIND[kind])) == {source: "ok"}


def test_a_pod_is_reported_without_its_namespace(check):
    report = check(PODS)
    [row] = report.as_dict()["pods"]
    assert report.cluster.leases == {row["namespace"]: None}
    assert (row["exit_code"], row["reason"], row["oom"]) == (137, "Error", "maybe")
    assert (row["restart_count"], row["running_seconds"]) == (1, 118)


def test_a_mixed_list_gives_nodes_leases_classes_and_reports(check):
    stored = {"format": 1, "report": {"events": [{"kind": "xid", "code": 48}]}}
    agent = kube("Lease", "agent-node2", {"akash-ext.io/role": "agent"}, spec={"renewTime": NOW})
    agent["metadata"]["annotations"] = {"akash-ext.io/report": json.dumps(stored)}
    cluster = check(
        listed(
            pod("web-0", requests={"cpu": "1500m"}),
            kube("Deployment", "web"),
            kube("Lease", "kube-scheduler"),
            agent,
            node("node1", cpu="8"),
            kube("Namespace", "lease1", LEASE_LABELS),
            kube("StorageClass", "beta3", {"akash.network": "true"}),
        )
    ).cluster
    assert list(cluster.nodes) == ["node1", "node2"]
    assert cluster.nodes["node1"].free == Resources(cpu=6500)
    assert cluster.nodes["node2"].agent.events[0].code == 48
    assert str(cluster.leases["lease1"]) == "o/7/1/1"
    assert cluster.storage_classes == {"beta3": True}


def test_a_typed_list_names_the_kind_of_its_items(check):
    item = {key: value for key, value in pod("web-0").items() if key not in ("kind", "apiVersion")}
    assert [p.name for p in check(listed(item, kind="PodList")).pods] == ["web-0"]


def test_an_empty_list_is_an_empty_cluster(check):
    report = check(listed())
    assert (states(report), report.exit_status) == ({"kubernetes": "ok"}, 0)


@pytest.mark.parametrize(
    ("items", "leases"),
    [
        ([pod("a", "one"), pod("b", "kube-system", service=None)], ["one"]),
        ([pod("a", "one", service=None), pod("b", "two", service=None)], ["one", "two"]),
        ([pod("a", "one"), kube("Namespace", "one")], []),
    ],
)
def test_which_namespaces_are_leases(check, items, leases):
    assert list(check(listed(*items)).cluster.leases) == leases


def test_a_storm_shows_in_a_file_of_pods_alone(check):
    message = "Pod was rejected: Allocate failed due to error getting NVLink: GPU is lost"
    rejected = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
    pods = [pod(f"web-{n}", requests={"nvidia.com/gpu": 1}, **rejected) for n in range(50)]
    for each in pods:
        each["metadata"]["creationTimestamp"] = "2025-01-15T11:59:30Z"
    assert [f.node for f in check(listed(*pods)).findings if f.code == "pod-storm"] == ["node1"]


def test_logs_and_nvidia_smi_merge_into_one_nameless_node(check):
    report = check(KERNEL_LOG, NVIDIA_SMI, KERNEL_LOG + QUIET_LINE)
    [nameless] = report.cluster.nodes.values()
    events = [(event.kind, event.count) for event in nameless.agent.events]
    assert (nameless.name, nameless.agent.probe) == (None, "failed")
    assert events == [("probe-error", 1), ("xid", 2)]
    assert [(f.code, f.node) for f in report.findings] == [("gpu-fault", None)]


def test_a_kernel_log_without_gpu_lines_is_healthy(check):
    report = check(QUIET_LINE * 3)
    assert (report.findings, states(report)) == ((), {"agents": "ok"})


@pytest.mark.parametrize("newest_first", [False, True])
def test_an_order_may_span_two_files_of_a_rotated_log(check, newest_first):
    lines = PROVIDER_LOG.splitlines(keepends=True)
    parts = ["".join(lines[:2]), "".join(lines[2:])][:: -1 if newest_first else 1]
    expected = [
        {"id": ORDER, "outcome": "closed", "held_seconds": 12.5, "reason": None, "detail": None}
    ]
    assert check(PROVIDER_LOG).as_dict()["orders"] == expected
    assert check(*parts).cluster.orders == check(PROVIDER_LOG).cluster.orders


def test_of_two_snapshots_the_last_counts_and_that_is_said(check):
    report = check(INVENTORY + INVENTORY.replace("node1", "node9"))
    assert [counted.name for counted in report.cluster.inventory.nodes] == ["node9"]
    assert ["another snapshot counts" in each.why for each in report.unread] == [True]


@pytest.mark.parametrize(("name", "cause"), [("missing", "No such file"), ("", "is a directory")])
def test_a_path_that_cannot_be_read(host, tmp_path, name, cause):
    with pytest.raises(InputError, match=f"{tmp_path / name}: .*{cause}"):
        host.check([tmp_path / name])
