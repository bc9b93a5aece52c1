"""Writing a hold to a real node that others write to as well."""

import json
from contextlib import closing

import pytest

from akash_ext import Hold
from akash_ext.actions.budgets import Deferred
from akash_ext.actions.cordon.patch import HoldChange, change_hold
from akash_ext.clock import system_time
from akash_ext.config import KubernetesConfig
from akash_ext.errors import Unavailable
from akash_ext.kube.client import Kube
from akash_ext.labels import HOLD
from akash_ext.sources.kubernetes.nodes import decode_node
from tests.plugins.gpu_health import cluster


@pytest.fixture
def kube(rig):
    rig.add_node("node1", gpus=8)
    with closing(Kube(KubernetesConfig(kubeconfig=str(rig.control_plane.kubeconfig())))) as kube:
        yield kube


def seen(rig):
    return decode_node(json.dumps(rig.api.get("nodes", "node1")).encode())


def change(kube, node, step, kind="cordon"):
    hold = node.hold if step == "remove" else Hold(kind=kind, reason="bad", since=system_time())
    return change_hold(kube, node, HoldChange(step, hold, "bad"), system_time())


def test_what_people_do_meanwhile_is_respected(rig, kube):
    stale = seen(rig)
    rig.cordon("node1")
    with pytest.raises(Deferred):
        change(kube, stale, "set")
    assert cluster.hold(rig) is None

    rig.cordon("node1", False)
    change(kube, seen(rig), "set")
    stale = seen(rig)
    rig.cordon("node1", False)
    rig.cordon("node1")
    with pytest.raises(Deferred):
        change(kube, stale, "remove")
    change(kube, seen(rig), "remove")
    assert rig.is_cordoned("node1")
    assert (cluster.hold(rig), cluster.condition(rig)) == (None, None)
    assert cluster.node_events(rig) == ["AkashExtCordoned"]


def test_a_taint_that_arrives_between_our_read_and_our_write_is_kept(rig, kube, monkeypatch):
    theirs, read = [{"key": "example.com/theirs", "effect": "NoSchedule"}], kube.read

    def read_and_be_overtaken(path):
        monkeypatch.setattr(kube, "read", read)
        raw = read(path)
        rig.api.patch(rig.node("node1"), {"spec": {"taints": theirs}})
        return raw

    monkeypatch.setattr(kube, "read", read_and_be_overtaken)
    change(kube, seen(rig), "set", "taint")
    assert cluster.taints(rig) == ["example.com/theirs", HOLD]
    change(kube, seen(rig), "remove")
    assert rig.node("node1")["spec"] == {"taints": theirs}


def test_a_condition_that_cannot_be_written_stops_neither_cordon_nor_lift(rig, kube, monkeypatch):
    patch = kube.patch

    def refuse_status(path, *arguments, **options):
        if path.endswith("/status"):
            raise Unavailable("forbidden")
        return patch(path, *arguments, **options)

    change(kube, seen(rig), "set")
    monkeypatch.setattr(kube, "patch", refuse_status)
    assert change(kube, seen(rig), "remove") == "worked" and not rig.is_cordoned("node1")
    assert change(kube, seen(rig), "set") == "worked" and rig.is_cordoned("node1")
