"""Plugins compose through `Finding.impact`, and never through each other's finding codes."""

import functools
import re
import uuid

import pytest
from msgspec.structs import replace

from akash_ext import (
    AgentReport,
    Cordon,
    Finding,
    GpuCard,
    GpuEvent,
    Host,
    Impact,
    Order,
    OrderUnit,
    PublishEvent,
    Resources,
    hookimpl,
    load_config,
)
from akash_ext.api.hookspecs import LOOP_HOOKS
from akash_ext.testing import Replay, make_inventory, make_node, make_pod, make_status
from tests.plugins.gpu_health.scene import waiting_pod
from tests.project.sources import ROOT, built_ins, finding_codes
from tests.rig.pod_states import GPU_LOST

CARD = "0000:a1:00"
PREFIX = "renamed-"


def with_other_codes(name):
    """The built-in plugin, with every finding code changed. It still knows its own findings."""

    def as_it_gave(finding):
        own = finding.plugin == name
        return replace(finding, code=finding.code.removeprefix(PREFIX)) if own else finding

    def renaming(hook):
        @hookimpl
        @functools.wraps(hook)
        def renamed(self, *arguments):
            arguments = [
                replace(each, findings=tuple(map(as_it_gave, each.findings)))
                if hasattr(each, "faulty_nodes")
                else each
                for each in arguments
            ]
            for result in hook(self, *arguments):
                is_finding = isinstance(result, Finding)
                yield replace(result, code=PREFIX + result.code) if is_finding else result

        return renamed

    plugin = built_ins()[name]
    hooks = (hook for hook in LOOP_HOOKS.keys() - {"diagnose"} if hasattr(plugin, hook))
    return type(plugin)("Renamed", (plugin,), {h: renaming(getattr(plugin, h)) for h in hooks})


def a_bad_day(plugins):
    """A lost card, a storm, a withdrawn card, a miscount and a pod with no room, on five nodes."""
    replay = Replay(plugins, allow=["publish-event"])
    agent = AgentReport(boot_id="boot-1", cards=(GpuCard(pci=CARD),))
    victim = make_pod("llm-0", gpus=1)
    replay.put(*(make_node(f"node{n}", agent=agent) for n in range(1, 6)), victim)
    xid = GpuEvent(kind="xid", code=79, pci=CARD, first_at=replay.now, last_at=replay.now)
    replay.change_node("node1", agent=replace(agent, events=(xid,)))
    replay.exit(victim, 1)
    dead = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": GPU_LOST}
    dead |= {"namespace": "stormy", "node": "node2", "created_at": replay.now}
    replay.put(*(make_pod(f"web-{n}", gpus=1, **dead) for n in range(3)))
    replay.change_node("node3", allocatable=make_node(gpus=7).allocatable)
    replay.put(make_pod("coredns-0", namespace="kube-system", service=""))
    inventory = make_inventory(replay.cluster.nodes.values())
    replay.put(make_pod("big-0", gpus=2, namespace="uncounted", node="node4"))
    replay.put(make_pod("full-0", gpus=8, namespace="full", node="node5"), waiting_pod(gpus=9))
    replay.put(inventory=inventory, status=make_status(inventory))
    replay.advance(600)
    units = (OrderUnit(resources=Resources(gpu=6), count=count) for count in range(1, 6))
    refusals = [replay.screen(Order(owner="akash1x", units=(unit,))) for unit in units]
    return replay, refusals


def outcome(replay, refusals):
    findings = [(f.plugin, f.code.removeprefix(PREFIX), f.message) for f in replay.findings()]
    return sorted(findings), sorted(event.note for event in replay.done(PublishEvent)), refusals


@pytest.mark.parametrize("name", built_ins())
def test_the_others_behave_the_same_when_a_built_in_has_other_codes(name):
    usual, refusals = a_bad_day(built_ins())
    assert usual.lease().history[0].diagnosis.side == "provider"
    assert {"gpus-not-allocatable", "usage-miscounted", "pod-storm", "pod-unplaceable"} <= {
        finding.code for finding in usual.findings()
    }
    assert any(refusals) and not all(refusals)

    swapped, swapped_refusals = a_bad_day(built_ins() | {name: with_other_codes(name)})

    assert all(f.code.startswith(PREFIX) for f in swapped.findings() if f.plugin == name)
    assert outcome(swapped, swapped_refusals) == outcome(usual, refusals)


def test_saved_output_repeats_no_shortage_that_any_plugin_has_explained(tmp_path):
    class Explains:
        @hookimpl
        def inventory_gate(self):
            impact = Impact(gpus_missing=True)
            yield Finding(code="mine", severity="info", message="", sources=(), impact=impact)

    saved = tmp_path / "saved.txt"
    status = '{"cluster":{"inventory":{"available":{"nodes":[%s]}}}}'
    node = '{"name":"node1","allocatable":{"cpu":1,"gpu":0},"available":{"cpu":1,"gpu":0}}'
    saved.write_text(f"GPU 0: NVIDIA A100 (UUID: GPU-{uuid.UUID(int=1)})\n\n{status % node}\n")

    def codes(plugins):
        report = Host(load_config({}), plugins).check([saved])
        return [each.code for each in report.findings if each.plugin == "saved-output"]

    assert (codes({}), codes({"explains": Explains})) == (["gpus-not-allocatable"], [])


def test_no_package_names_a_finding_code_that_is_only_anothers():
    for package in ("akash_ext", *(f"plugins/{p.name}" for p in (ROOT / "plugins").glob("akash*"))):
        sources = (path for path in (ROOT / package).rglob("*.py") if "demo" not in path.parts)
        quoted = {word for path in sources for word in re.findall('"([a-z-]+)"', path.read_text())}
        assert quoted & (finding_codes("plugins") - finding_codes(package)) == set(), package


class Says:
    def __init__(self, **fields):
        self.fields = {"code": "dead-card", "severity": "critical", "message": ""} | fields

    @hookimpl
    def gpu_health(self, node):
        yield Finding(node=node.name, **self.fields)


@pytest.mark.parametrize(
    ("fields", "side"),
    [
        ({"details": {"gpus_unsellable": True}}, "provider"),
        ({"details": {"gpus_unsellable": False, "pci": CARD, "xids": [119]}}, "provider"),
        ({"requests": (Cordon(reason="dead", gpus_unusable=True),)}, "provider"),
        ({"impact": Impact(gpu_fault=True)}, "provider"),
        ({"details": {"gpus_unsellable": True}, "impact": Impact(gpu_fault=False)}, "tenant"),
        ({"code": "gpu-fault"}, "tenant"),
    ],
)
def test_a_third_partys_gpu_fault_explains_a_crash(fields, side):
    replay = Replay({"pod-status": built_ins()["pod-status"], "theirs": Says(**fields)})
    replay.put(make_node(), pod := make_pod(gpus=1))
    replay.exit(pod, 1)

    assert f"Side: {side}." in replay.done(PublishEvent)[0].note


@pytest.mark.parametrize(
    ("details", "error"),
    [
        ({"gpu_unsellable": True}, "did you mean 'gpus_unsellable'"),
        ({"gpus-unsellable": True}, "did you mean 'gpus_unsellable'"),
        ({"gpus_unusable": True}, "did you mean 'gpus_unsellable'"),
        ({"becauseOf": "node1"}, "did you mean 'because_of'"),
        ({"gpus_unsellable": "no"}, "wrong detail 'gpus_unsellable': Expected `bool`"),
        ({"gpus_unsellable": True, "pci": CARD, "xids": ["79"]}, "wrong detail 'xids'"),
        ({"because_of": ["node1"]}, "wrong detail 'because_of'"),
    ],
)
def test_a_misspelt_or_mistyped_key_is_a_plugin_error(details, error):
    with pytest.raises(RuntimeError, match=re.escape(error)):
        Replay({"theirs": Says(details=details)}).put(make_node())


def test_other_details_are_the_plugins_own_business():
    details = {"nodes": [], "pods": 3, "xids": "none", "since": "noon", "expired": True, "uuid": 1}
    replay = Replay({"theirs": Says(details=details | {"because": "heat"})})
    replay.put(make_node())

    assert replay.findings()[0].impact == Impact()


@pytest.mark.parametrize("option", ["tryfirst", "trylast"])
def test_an_order_that_would_be_ignored_is_refused(option):
    class Eager:
        @hookimpl(**{option: True})
        def gpu_health(self):
            return []

    with pytest.raises(RuntimeError, match="order of their tables"):
        Replay({"eager": Eager})


def test_an_unplaceable_cpu_pod_is_explained_without_gpu_health():
    replay = Replay(built_ins(), config={"plugins": {"gpu-health": {"enabled": False}}})
    replay.put(make_node(), waiting_pod(cpu=65))
    replay.advance(5)

    assert [finding.plugin for finding in replay.findings("pod-unplaceable")] == ["pod-status"]


def test_a_pod_keeps_its_diagnosis_although_other_built_ins_give_none():
    replay = Replay(built_ins())
    replay.put(make_node(), pod := make_pod())
    replay.exit(pod, 137, "OOMKilled")

    [row] = replay._world.lease_view("lease1").pods(replay.now)
    assert "out of memory" in row["diagnosis"]["cause"]
