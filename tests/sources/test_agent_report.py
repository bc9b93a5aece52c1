"""The report of an agent that is newer than the controller."""

import json

import pytest

from akash_ext import GpuEvent
from akash_ext.sources.gpus.agent_report import REPORT, decode_heartbeat

XID = {"kind": "xid", "code": 79, "pci": "0000:a1:00"}


def decoded(report, format=1):
    annotations = {REPORT: json.dumps({"format": format, "report": report})}
    lease = {"metadata": {"name": "agent-node1", "annotations": annotations}}
    return decode_heartbeat(json.dumps(lease).encode()).report


@pytest.mark.parametrize(
    "report",
    [
        {"events": [{"kind": "thermal-trip", "pci": "0000:b1:00"}, XID]},
        {"events": [XID | {"cause": "riser"}]},
        {"events": [XID], "probe": "throttled"},
        {"events": [XID], "cards": [{"pci": "0000:b1:00", "presence": "degraded"}]},
        {"events": [XID], "oom_kills": [{"pod_uid": "a", "container_id": "b", "scope": "numa"}]},
    ],
    ids=str,
)
def test_what_is_unknown_is_skipped_aloud_and_the_rest_counts(report):
    read = decoded(report | {"boot_id": "boot-1"})
    assert (read.events, read.boot_id) == ((GpuEvent(**XID),), "boot-1")
    assert read.follows_kernel_log and not read.cards
    assert "upgrade the controller" in read.problems[0]


def test_a_new_field_is_no_problem():
    assert decoded({"events": [XID | {"fan": 3}], "power": 1}).problems == ()


@pytest.mark.parametrize(("report", "format"), [({}, 2), ([], 1), ({"events": "none"}, 1)])
def test_a_newer_format_or_damage_gives_no_report(report, format):
    assert decoded(report, format) is None
