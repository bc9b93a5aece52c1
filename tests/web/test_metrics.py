import re
import time
from pathlib import Path

from akash_ext import (
    AgentReport,
    Finding,
    OfferedNode,
    ProviderStatus,
    Resources,
    RestartInventory,
    hookimpl,
)
from akash_ext.testing import make_node, make_pod
from akash_ext.web.metrics import MAX_CODES
from tests.rig import eventually
from tests.web.desk import Desk, metric, samples

ROOT = Path(__file__).parents[2]


def finding(code="trouble", severity="warning", **fields):
    return Finding(code=code, severity=severity, message="m", **fields)


def test_a_finding_is_counted_while_open_and_timed_when_it_closes(desk):
    desk.world.put_node(make_node())
    began = time.time()
    desk.report(finding(node="node1", escalate=True, remedies=(RestartInventory(),)))

    about = {"plugin": "script", "code": "trouble"}
    assert metric(desk, "findings_open", **about, scope="node", node="node1") == [1]
    assert metric(desk, "findings_escalated", **about) == [1]
    assert metric(desk, "actions_total", action="restart-inventory", result="held") == [1]

    desk.report()

    assert metric(desk, "findings_open") == []
    assert metric(desk, "finding_changes_total", **about) == [1, 1, 1]
    assert metric(desk, "finding_duration_seconds_count", **about) == [1]
    assert 0 < metric(desk, "finding_duration_seconds_sum", **about)[0] < time.time() - began


def test_kubernetes_and_the_offer_stand_side_by_side_until_unknown(desk):
    wrapped = OfferedNode(name="node1", available=Resources(cpu=1500, gpu=2**64 - 1))
    desk.world.put_node(make_node())
    desk.world.put_pod(make_pod(gpus=2))
    desk.world.update(status=ProviderStatus(nodes=(wrapped,)))
    desk.report()

    names = ("node_allocatable", "node_free", "node_offered")
    assert [metric(desk, name, resource="gpu") for name in names] == [[8], [6], [-1]]
    assert [metric(desk, name, resource="cpu") for name in names] == [[64], [63], [1.5]]

    desk.world.set_source("provider", "unknown", "down")
    desk.report()

    assert [metric(desk, name, resource="gpu") for name in names] == [[8], [6], []]
    assert metric(desk, "source_state", source="provider", state="unknown") == [1]


def test_neither_tenants_nor_plugins_can_add_series_without_end(desk):
    desk.report(finding(namespace="lease0"))
    few = len(samples(desk))
    desk.report(*(finding(namespace=f"lease{n}", node=f"n{n}", key=f"p{n}") for n in range(900)))
    desk.report(*(finding(namespace=f"lease{n}") for n in range(900)))

    assert metric(desk, "findings_open", scope="lease") == [900]
    assert len(samples(desk)) < few + 20
    assert "lease0" not in desk.get("/metrics").text

    desk.report(*(finding(f"code-{n}") for n in range(2 * MAX_CODES)))

    assert len(metric(desk, "findings_open")) == MAX_CODES
    assert sum(metric(desk, "findings_open")) == 2 * MAX_CODES


def test_two_hosts_in_one_process_count_apart(desk):
    class Broken:
        @hookimpl
        def inventory_gate(self):
            raise RuntimeError

    with Desk(broken=Broken()) as other:
        desk.report(finding())
        eventually(lambda: other.loop.turn() or other.loop.plugin_failures)

        assert metric(other, "finding_changes_total", code="trouble") == []
        assert metric(other, "plugin_up", plugin="broken") == [0]
        assert metric(desk, "plugin_up") == [1]


def test_health_and_heartbeat_follow_the_loop(desk):
    assert (desk.get("/healthz").status_code, desk.get("/readyz").status_code) == (200, 200)

    desk.loop.last_turn -= 1000
    assert desk.get("/healthz").status_code == 503
    assert time.time() - metric(desk, "heartbeat_timestamp_seconds")[0] > 999

    desk.world.set_source("kubernetes", "unknown", "no answer")
    desk.loop.turn()
    assert desk.get("/healthz").status_code == 200
    assert (desk.get("/readyz").status_code, desk.get("/readyz").text) == (503, "no answer\n")


def test_findings_come_as_json_the_worst_first(desk):
    desk.report(finding("mild", "info"), finding("grave", "critical", escalate=True))

    grave, mild = desk.get("/findings").json()["findings"]
    assert (grave["code"], grave["escalation"]) == ("grave", "it needs a person")
    assert (mild["code"], mild["escalation"]) == ("mild", None)
    assert re.fullmatch(r"[\d-]{10}T[\d:]{8}Z", mild["opened_at"])


def test_the_docs_list_exactly_the_metrics_that_are_served(desk):
    desk.world.put_node(make_node())
    desk.world.put_report("node1", AgentReport())
    desk.report(finding())

    served = set(re.findall(r"^# TYPE (\S+)", desk.get("/metrics").text, re.MULTILINE))
    documented = re.findall(
        r"^\| `(akash_ext_\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.M
    )
    assert served == set(documented)
