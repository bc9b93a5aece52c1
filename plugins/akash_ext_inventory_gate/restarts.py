"""When a restart that a check asks for may happen, and what came of it."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from akash_ext import Finding, Remember, RestartInventory, Result
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.expected import lacks_all_gpus
from akash_ext_inventory_gate.models import REGISTRY_ADVICE
from akash_ext_inventory_gate.scene import Scene
from akash_ext_inventory_gate.views import View

_ASKING, _MODELS, _AWAITED = "asking", "models-before", "awaited-since"
_KEEP = timedelta(days=1)
_LEAST_SETTLE = timedelta(seconds=10)
_LABELS_SETTLE = timedelta(seconds=5)
_ABOUT_MODELS = ("gpu-info-missing", "gpu-model-unknown", "labels-missing")


def govern(findings: list[Finding], views: list[View], scene: Scene) -> Iterator[Result]:
    by_name = {view.name: view for view in views}
    findings = _with_those_being_verified(findings, by_name, scene)
    findings = [_as_damage(finding, by_name, scene) or finding for finding in findings]
    damaged = any(finding.code == "labels-lost" for finding in findings)
    asking = [finding for finding in findings if _asks(finding)]
    awaited = _awaited_since(views, scene)
    if scene.nodes:
        yield from [Remember(_AWAITED, awaited, _KEEP)] if awaited else scene.forget(_AWAITED)
    if scene.nodes and views[0].witness:
        yield from _remember_asking(asking, scene)
        yield from _remember_models(views, scene, asking=bool(asking), damaged=damaged)
    held = bool(asking) and (damaged or _is_a_bad_moment(awaited, scene))
    restart = RestartInventory(settle=max(scene.grace, _LEAST_SETTLE))
    for finding in findings:
        if _asks(finding):
            waits = held or _is_left_to_the_probe(finding, scene)
            finding = replace(finding, remedies=() if waits else (restart,))
        yield finding


def _asks(finding: Finding) -> bool:
    return RestartInventory() in finding.remedies


def _is_a_bad_moment(awaited: dict[str, str], scene: Scene) -> bool:
    """A restart while a device plugin is on its way would only swap one wrong count for another."""
    if scene.cluster.provider_stopped or scene.operator_starting:
        return True
    return any(scene.within(scene.grace, datetime.fromisoformat(at)) for at in awaited.values())


def _awaited_since(views: list[View], scene: Scene) -> dict[str, str]:
    """Nodes that are booting or whose device plugin is away, each with when that began."""
    known = scene.memory.get(_AWAITED, {})
    awaited = {}
    for view in views:
        if view.for_sale and lacks_all_gpus(view.for_sale, scene):
            awaited[view.title] = known.get(view.title, scene.now.isoformat())
        elif view.node and not view.node.ready and view.node.ready_since and not view.excluded:
            awaited[f"{view.title} (not Ready)"] = view.node.ready_since.isoformat()
    return awaited


def _is_left_to_the_probe(finding: Finding, scene: Scene) -> bool:
    """The chart's liveness probe restarts an operator that has no nodes, or GPUs without `info`."""
    pod = scene.cluster.inventory_operator
    covered = finding.code == "gpu-info-missing" or (scene.inventory and not scene.inventory.nodes)
    return bool(covered and pod and scene.within(scene.grace, pod.running_since))


def _with_those_being_verified(
    findings: list[Finding], views: dict[str | None, View], scene: Scene
) -> list[Finding]:
    """A fault is not mended just because the new operator has yet to list the node."""
    if _ASKING not in scene.memory or not scene.operator_starting:
        return findings
    kept = [
        replace(finding, remedies=(RestartInventory(),))
        for finding in msgspec.convert(scene.memory[_ASKING], list[Finding])
        if (view := views.get(finding.node)) and view.schedulable and not view.listed
    ]
    return list({finding.id: finding for finding in (*findings, *kept)}.values())


def _remember_asking(asking: list[Finding], scene: Scene) -> Iterator[Result]:
    if asking:
        plain = [msgspec.to_builtins(replace(finding, remedies=())) for finding in asking]
        yield Remember(_ASKING, plain, _KEEP)
    else:
        yield from scene.forget(_ASKING)


def _remember_models(
    views: list[View], scene: Scene, *, asking: bool, damaged: bool
) -> Iterator[Result]:
    """The labelled cards before a restart, kept until the new operator has had time to settle."""
    before, pod = scene.memory.get(_MODELS), scene.cluster.inventory_operator
    if pod is None or scene.operator_starting:
        return
    if (
        before
        and before["pod"] != pod.uid
        and (damaged or scene.within(scene.grace, pod.running_since))
    ):
        yield Remember(_MODELS, before, _KEEP)
    elif asking:
        cards = {view.title: hardware.labelled_cards(view.node) for view in views if view.node}
        yield Remember(_MODELS, {"pod": pod.uid, "cards": cards}, _KEEP)
    else:
        yield from scene.forget(_MODELS)


def _as_damage(finding: Finding, views: dict[str | None, View], scene: Scene) -> Finding | None:
    """Models that were there before our restart and are not now. Another restart risks more."""
    before, pod = scene.memory.get(_MODELS), scene.cluster.inventory_operator
    if finding.code not in _ABOUT_MODELS or not before or (pod and pod.uid == before["pod"]):
        return None
    view = views[finding.node]
    had = before["cards"].get(view.title, 0)
    if not view.node or (has := hardware.labelled_cards(view.node)) >= had:
        return None
    return Finding(
        code="labels-lost",
        severity="critical",
        node=view.name,
        message=f"{view.title} had model labels for {had} cards before the inventory operator "
        f"was restarted, and now for {has}. Its leases' GPU pods cannot be replaced.",
        advice=f"akash-ext makes no more restarts meanwhile. {REGISTRY_ADVICE} "
        "Then restart the operator by hand.",
        details={"before": had, "after": has, "gpus_unsellable": not has},
        sources=finding.sources,
        confirm_after=min(scene.confirm, _LABELS_SETTLE),
        escalate=True,
    )
