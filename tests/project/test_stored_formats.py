"""What a release has stored opens, whole, in every later one.

Each `stored_format_N.json` is what a run left behind: four exits of lease 4242, a restart of the
inventory operator, a refresh, Xid 79 with a cordon on node2, a cleared fault and a pause. Each
later one is what its release made of the one before. A released format's file is never changed.
"""

import base64
import gzip
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest

from akash_ext import Hold
from akash_ext.actions.budgets import Spending
from akash_ext.agent.memory import MEMORY, Memory
from akash_ext.kube.configmaps import FORMAT, Document
from akash_ext.kube.control import Control
from akash_ext.labels import HOLD
from akash_ext.sources.gpus.agent_report import REPORT, StoredReport
from akash_ext.stored import SHAPES
from tests.host.support import ALL_ACTIONS
from tests.rig import eventually, objects

formats = pytest.mark.parametrize("number", range(1, FORMAT + 1))
PREFIXES_ADDED = {
    1: ("history", "memory", "incident"),
    2: ("story", "fault", "hour", "hours-latest", "notice", "digest"),
}
FAULT_OPENED = datetime(2026, 12, 25, 12, 49, 41, tzinfo=UTC)
RAN_FOR = {1: timedelta(0), 2: timedelta(days=1)}
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")


def stored(number):
    return json.loads(Path(__file__).with_name(f"stored_format_{number}.json").read_text())


def moved(cluster, by):
    """The same state with every time moved, because alerts, history and incidents expire."""

    def move(text):
        return TIME.sub(lambda time: (datetime.fromisoformat(time[0]) + by).isoformat(), text)

    cluster = json.loads(move(json.dumps(cluster)))
    for packed in filter(None, (each.get("binaryData") for each in cluster["objects"])):
        text = gzip.decompress(base64.b64decode(packed["state.json.gz"])).decode()
        packed["state.json.gz"] = base64.b64encode(gzip.compress(move(text).encode())).decode()
    return cluster


def records(cluster):
    """Each stored value, with the shape that reads it."""
    yield json.loads(cluster["node2"]["annotations"][HOLD]), Hold
    for each in cluster["objects"]:
        if each["kind"] == "Lease":
            annotations = each["metadata"]["annotations"]
            yield json.loads(annotations[REPORT]), StoredReport
            yield json.loads(annotations[MEMORY]), Memory
        elif (document := Document(each)).role == "state":
            for key, value in document.content(dict).items():
                yield value, SHAPES[key.partition("/")[0]]
        else:
            yield document.content(dict), {"budgets": Spending, "control": Control}[document.role]


def is_within(stored, read):
    """Field by field, since writing it again would leave out what is at its default."""
    if isinstance(read, msgspec.Struct):
        fields = {f.encode_name: getattr(read, f.name) for f in msgspec.structs.fields(read)}
        read = fields | {read.__struct_config__.tag_field: read.__struct_config__.tag}
    if isinstance(read, dict):
        return all(key in read and is_within(value, read[key]) for key, value in stored.items())
    if isinstance(read, list | tuple):
        return len(stored) == len(read) and all(map(is_within, stored, read))
    return stored == json.loads(msgspec.json.encode(read))


@formats
def test_every_record_is_read_without_loss(number):
    shapes = []
    for value, shape in records(stored(number)):
        read = msgspec.json.decode(json.dumps(value), type=shape)
        assert is_within(value, read), value
        shapes.append(shape)
    expected = {SHAPES[prefix] for n in range(number) for prefix in PREFIXES_ADDED[n + 1]}
    assert set(shapes) == expected | {Hold, StoredReport, Memory, Spending, Control}


@formats
def test_a_run_goes_on_from_it(rig, number):
    opened = datetime.now(UTC).replace(microsecond=0) - RAN_FOR[number] - timedelta(hours=2)
    opened_at = f"{opened:%Y-%m-%dT%H:%M:%SZ}"
    cluster = moved(stored(number), by=opened - FAULT_OPENED)
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    rig.api.patch_status(rig.node("node2"), {"nodeInfo": {"bootID": cluster["node2"]["bootID"]}})
    node = rig.node("node2")
    rig.api.request(
        "PATCH",
        f"/api/v1/nodes/{node['metadata']['name']}",
        {
            "metadata": {"annotations": cluster["node2"]["annotations"]},
            "spec": {"unschedulable": True},
        },
        {"fieldManager": "akash-ext"},
    )
    rig.api.create(objects.lease_namespace(objects.Lease(4242)))
    for each in cluster["objects"]:
        rig.api.create(each)

    product = rig.start_product({"actions": {"allow": ALL_ACTIONS}})
    history = json.loads(product.command("lease", "4242", "--json").stdout)["history"]
    assert sorted(exit["exit_code"] for exit in history) == [1, 1, 137, 139]
    assert product.wait_for_finding("gpu-fault")["opened_at"] == opened_at
    assert "akash_ext_paused 1" in product.get("/metrics").text

    assert product.stop() == 0
    written = rig.api.list("configmaps", "akash-ext", "akash-ext.io/role=state")
    assert str(FORMAT) in {each["data"]["format"] for each in written}
    product.start().wait_ready()
    assert json.loads(product.command("lease", "4242", "--json").stdout)["history"] == history

    product.command("resume")
    rig.kubelet.reboot("node2")
    eventually(lambda: not rig.is_cordoned("node2"))
    assert product.logs("finding opened", code="gpu-fault") == []

    def reported():
        incidents = json.loads(product.command("report", "--json").stdout)["incidents"]
        return [each["opened_at"] for each in incidents if each["code"] == "gpu-fault"]

    eventually(reported, equals=[opened_at])
    assert product.logs(level="error") == []
