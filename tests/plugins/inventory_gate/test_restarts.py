"""When the inventory operator is restarted, and when it is not."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from akash_ext import AgentReport, GpuCard, GpuEvent, Inventory
from akash_ext.testing import make_node, make_pod
from akash_ext_gpu_health import GpuHealth
from tests.plugins.inventory_gate.replayed import MODEL, UNLABELLED, Site, bare_node, foreign_pod

DAY = 86400


def two_nodes(**options):
    return Site(make_node(), make_node("node2"), **options)


def test_a_healthy_cluster_has_no_findings_and_nothing_due_for_days():
    site = Site(make_node(), make_node("cpu1", gpus=0))
    site.put(make_pod(gpus=8))
    site.recount()
    assert (site._loop.next_due - site.now).days >= 1
    site.advance(30 * DAY)
    assert site.changes == site.actions == []


def test_the_restart_comes_once_and_only_after_the_gpus_are_allocatable():
    site = Site(bare_node(labels={MODEL: "8"}))
    site.advance(3600)
    assert (site.codes, site.restarts) == (["gpus-not-allocatable"], 0)
    site.advertise(8)
    site.advance(59)
    assert site.restarts == 0
    site.advance(1)
    assert site.restarts == 1
    site.advance(DAY)
    assert (site.codes, site.restarts) == ([], 1)
    assert site.turns("gpu-count-stale") == ["opened", "closed"]


def test_without_permission_it_only_reports():
    site = Site(allow=())
    site.miscount(gpus=0)
    site.advance(DAY)
    assert site.only("gpu-count-stale").actions == ["restart-inventory"]
    assert (site.turns(), site.restarts) == (["opened"], 0)


def test_nodes_share_one_restart():
    site = two_nodes()
    site.miscount(gpus=0)
    site.miscount("node2", gpus=0)
    site.advance(DAY)
    assert (site.codes, site.restarts) == ([], 1)


@pytest.mark.parametrize("resource", ["gpu", "cpu", "memory", "storage"])
@pytest.mark.parametrize("factor", [0.5, 2])
def test_allocatable_is_compared_in_both_directions(resource, factor):
    site = Site()
    size = site.cluster.nodes["node1"].allocatable
    site.miscount(allocatable=replace(size, **{resource: int(getattr(size, resource) * factor)}))
    site.advance(60)
    finding = site.changes[0].finding
    assert finding.code == ("gpu-count-stale" if resource == "gpu" else "count-stale")
    assert finding.details["resource"] == resource
    assert finding.details["gpus_unsellable"] == (resource == "gpu" and factor > 1)
    assert (site.codes, site.restarts) == ([], 1)


def test_rounding_is_not_a_stale_count():
    site = Site()
    size = site.cluster.nodes["node1"].allocatable
    site.miscount(allocatable=replace(size, memory=size.memory - 4096, cpu=size.cpu + 100))
    site.advance(DAY)
    assert site.changes == []


def test_status_stands_in_for_an_operator_that_cannot_be_read():
    site = Site()
    site.miscount(gpus=0)
    site.set_source("inventory", "unknown")
    site.advance(60)
    assert site.restarts == 1


@pytest.mark.parametrize("lost", [["kubernetes"], ["inventory", "provider"]])
def test_nothing_is_evaluated_on_unknown_facts(lost):
    site = Site()
    site.miscount(gpus=0)
    for source in lost:
        site.set_source(source, "unknown")
    site.advance(3600)
    assert (site.turns("gpu-count-stale"), site.restarts) == ([], 0)


def test_a_count_above_a_downed_device_plugin_is_reported_but_not_restarted():
    site = Site()
    site.advertise(0)
    site.advance(DAY)
    assert site.only("gpu-count-stale").details["gpus_unsellable"]
    assert site.restarts == 0


@pytest.mark.parametrize(("xid", "restarts"), [(8, 0), (69, 0), (119, 0), (79, 1)])
def test_an_xid_that_a_workload_can_provoke_brings_no_restart(xid, restarts):
    site = Site(plugins={"gpu-health": GpuHealth})
    event = GpuEvent(kind="xid", code=xid, pci="0000:01:00", first_at=site.now, last_at=site.now)
    site.advertise(7, agent=AgentReport(boot_id="boot-1", events=(event,)))
    site.advance(DAY)
    assert site.restarts == restarts
    assert restarts or site.only("gpu-count-stale").details["gpus_unsellable"]


@pytest.mark.parametrize(
    ("agent", "restarts"),
    [
        (None, 0),
        (AgentReport(silent=True), 0),
        (AgentReport(problems=("kernel log: cannot read it",)), 0),
        (AgentReport(lost_records=3), 0),
        (AgentReport(), 1),
    ],
)
def test_a_withdrawn_card_brings_a_restart_only_if_an_agent_rules_out_an_xid(agent, restarts):
    site = Site(plugins={"gpu-health": GpuHealth})
    site.advertise(7, agent=agent)
    site.advance(DAY)
    assert site.restarts == restarts


def test_a_wait_that_began_by_a_fast_clock_ends_on_time():
    site = two_nodes()
    site.now += timedelta(hours=8)
    site.advertise(0)
    site.now -= timedelta(hours=8)
    site.restart()
    site.miscount("node2", gpus=0)
    site.advance(301)
    assert site.restarts == 1


def test_a_restart_that_does_not_help_ends_in_one_escalation():
    site = Site()
    site.after_restart = lambda: None
    site.miscount(gpus=0)
    site.advance(120)
    site.restart()
    site.advance(3 * DAY)
    assert (site.turns(), site.restarts) == (["opened", "escalated"], 1)


def test_a_node_that_the_new_operator_lists_late_is_not_taken_for_fixed():
    site = two_nodes()
    site.miscount(gpus=0)
    wrong = site.cluster.inventory
    site.after_restart = lambda: site.unlist("node1")
    site.advance(90)
    site.serve(wrong)
    site.advance(DAY)
    assert (site.turns(), site.restarts) == (["opened", "escalated"], 1)


def test_a_fault_that_keeps_coming_back_meets_the_cool_down_and_the_cap():
    site = Site()
    for _ in range(100):
        site.miscount(gpus=0)
        site.advance(120)
    times = [a.started_at for a in site.actions if a.result == "unknown"]
    assert len(times) == 3
    assert (times[1] - times[0]).total_seconds() >= 900
    assert site.turns().count("escalated") == 1


@pytest.mark.parametrize(
    ("disturb", "seconds"),
    [
        (lambda site: site.change_operator(running_since=site.now), 60),
        (lambda site: site.advertise(0, name="node2"), 300),
        (lambda site: site.change_node("node2", ready=False, ready_since=site.now), 300),
    ],
    ids=["new operator", "another device plugin is away", "another node reboots"],
)
def test_a_restart_waits_for_a_good_moment_but_not_for_ever(disturb, seconds):
    site = two_nodes()
    site.miscount(gpus=0)
    site.advance(50)
    disturb(site)
    site.advance(seconds - 1)
    assert site.restarts == 0
    site.advance(1)
    assert site.restarts == 1


def test_it_stands_down_while_the_provider_is_stopped():
    site = Site()
    site.put(provider_stopped=True)
    site.miscount(gpus=0)
    site.advance(DAY)
    assert (site.turns(), site.restarts) == (["opened"], 0)
    site.put(provider_stopped=False)
    assert site.restarts == 1


def test_a_missing_node_gets_a_restart():
    site = two_nodes()
    site.unlist("node2")
    site.advance(60)
    assert (site.turns("node-missing"), site.restarts) == (["opened", "closed"], 1)


@pytest.mark.parametrize("phase", [None, "Pending"])
def test_an_unlabelled_node_without_a_running_discovery_pod_is_missing_not_excluded(phase):
    site = two_nodes(allow=())
    site.put(foreign_pod("operator-inventory-hardware-discovery-node1"))
    if phase:
        name = "operator-inventory-hardware-discovery-node2"
        site.put(foreign_pod(name, node="node2", phase=phase))
    site.recount()
    site.change_node("node2", labels={})
    site.unlist("node2")
    site.advance(60)
    assert ("discovery-node2 is not running" in site.only("node-missing").message) == bool(phase)


def test_a_discovery_pod_gets_time_to_pull_its_image():
    site = two_nodes()
    name = "operator-inventory-hardware-discovery-node2"
    site.put(foreign_pod(name, node="node2", phase="Pending", created_at=site.now))
    site.recount()
    site.unlist("node2")
    site.advance(299)
    assert (site.changes, site.restarts) == ([], 0)
    site.advance(61)
    assert site.restarts == 1


@pytest.mark.parametrize(
    ("fields", "settings", "codes"),
    [
        ({"unschedulable": True, "labels": {}}, {}, []),
        ({"ready": False, "labels": {}}, {}, []),
        ({"labels": {}}, {}, ["node-left-out"]),
        ({"labels": {}}, {"excluded_nodes": ["e2$"]}, []),
    ],
    ids=["cordoned", "down", "excluded", "excluded, and we are told"],
)
def test_a_node_that_is_left_out_on_purpose_is_no_fault(fields, settings, codes):
    site = two_nodes(**settings)
    site.advertise(0, name="node2", **fields)
    site.unlist("node2")
    site.advance(DAY)
    assert (site.codes, site.restarts) == (codes, 0)
    assert {change.severity for change in site.changes} <= {"info"}


def test_a_booting_node_is_no_fault():
    site = two_nodes()
    site.advertise(0, 0, name="node2", ready_since=site.now)
    site.unlist("node2")
    site.advance(290)
    site.advertise(8, name="node2")
    site.recount()
    site.advance(DAY)
    assert site.changes == site.actions == []


@pytest.mark.parametrize(
    "leave",
    [
        lambda site: site.change_node("node2", unschedulable=True),
        lambda site: site.remove(site.cluster.nodes["node2"]),
    ],
)
def test_a_node_that_should_have_left_the_inventory_is_reported(leave):
    site = two_nodes()
    leave(site)
    site.advance(DAY)
    assert (site.codes, site.restarts) == (["node-lingering"], 0)


@pytest.mark.parametrize("labels", [UNLABELLED, {MODEL: "8"}])
def test_missing_labels_get_a_restart(labels):
    site = Site()
    site.after_restart = lambda: site.put(make_node())
    site.change_node("node1", labels=labels)
    site.advance(DAY)
    assert (site.turns(), site.turns("labels-missing")) == (["opened", "closed"],) * 2
    assert site.restarts == 1


@pytest.mark.parametrize(
    "fault", [lambda site: site.miscount(gpu_models=()), lambda site: site.serve(Inventory())]
)
def test_the_liveness_probe_gets_its_turn_first(fault):
    site = Site()
    site.change_operator(running_since=site.now)
    fault(site)
    site.advance(299)
    assert site.restarts == 0
    site.advance(1)
    assert (site.codes, site.restarts) == ([], 1)


def without_models(site):
    site.change_node("node1", labels=UNLABELLED)
    site.miscount(gpu_models=())


def test_models_that_a_restart_does_not_bring_are_unknown_to_the_registry():
    site = Site()
    site.after_restart = lambda: None
    without_models(site)
    site.advance(DAY)
    assert (site.codes, site.restarts) == (["gpu-model-unknown"], 1)
    assert "provider-configs" in site.only("gpu-model-unknown").advice
    assert site.turns().count("escalated") == 1


def test_it_adds_no_restart_to_those_of_the_liveness_probe():
    site = Site()
    site.change_operator(running_since=site.now)
    without_models(site)
    for count in range(1, 20):
        site.advance(270)
        site.change_operator(running_since=site.now, restart_count=count)
    assert (site.turns("gpu-model-unknown"), site.restarts) == (["opened", "escalated"], 0)


@pytest.mark.parametrize(
    ("known", "fields", "codes"),
    [
        (6, {}, ["gpu-model-unknown"]),
        (2, {}, []),
        (2, {"labels": UNLABELLED | {MODEL: "2", "nvidia.com/gpu.count": "2"}}, []),
        (
            2,
            {"agent": AgentReport(cards=tuple(GpuCard(pci=f"0000:0{n}:00") for n in range(8)))},
            ["gpu-model-unknown"],
        ),
    ],
    ids=["two cards unknown", "time-slicing", "time-slicing with GFD", "the agent sees eight"],
)
def test_a_short_list_of_models_restarts_nothing(known, fields, codes):
    site = Site(make_node(**fields))
    site.miscount(gpu_models=("a100",) * known)
    site.advance(DAY)
    assert (site.codes, site.restarts) == (codes, 0)


def test_labels_lost_in_a_restart_escalate_at_once_and_stop_further_restarts():
    site = two_nodes()
    site.after_restart = lambda: (site.recount(), without_models(site))
    site.miscount("node2", gpus=0)
    site.advance(65)
    lost = site.only("labels-lost")
    assert (lost.node, lost.severity, lost.details["before"]) == ("node1", "critical", 8)
    assert site.turns("labels-lost") == ["opened", "escalated"]

    site.miscount("node2", gpus=0)
    site.advance(3 * DAY)
    assert (site.codes, site.restarts) == (["gpu-count-stale", "labels-lost"], 1)

    site.put(make_node())
    site.after_restart = site.recount
    site.advance(1)
    assert (site.codes, site.restarts) == ([], 2)


def test_no_restart_while_only_rejected_pods_keep_a_broken_node_unavailable():
    site = two_nodes(plugins={"gpu-health": GpuHealth}, allow=["restart-inventory"])
    rejected = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "GPU is lost"}
    site.put(*(make_pod(f"llm-{n}", gpus=2, created_at=site.now, **rejected) for n in range(4)))
    site.recount()
    lost = GpuEvent(kind="xid", code=79, pci="0000:01:00", first_at=site.now)
    site.change_node("node1", agent=AgentReport(boot_id="boot-1", events=(lost,)))
    site.miscount("node2", gpus=0)
    site.advance(3600)
    assert site.restarts == 0
    assert "kubectl cordon node1" in site.only("gpu-count-stale").advice

    site.change_node("node1", unschedulable=True)
    site.unlist("node1")
    site.advance(5)
    assert site.restarts == 1


def test_a_status_that_was_read_before_the_change_restarts_nothing():
    site = Site()
    site.put(status_read_at=site.now)
    site.set_source("inventory", "unknown")
    site.advance(1)
    site.advertise(16, capacity=16)
    site.advance(600)
    assert site.restarts == 0

    site.put(status_read_at=site.now)
    assert site.restarts == 1
