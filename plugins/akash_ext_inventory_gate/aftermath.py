"""What a restart of the operator mended, and what it broke."""

from collections.abc import Iterator
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from akash_ext import Finding, Remember, RestartInventory, Result, Wake
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.models import REGISTRY_ADVICE
from akash_ext_inventory_gate.scene import Scene
from akash_ext_inventory_gate.views import View

_ASKING, _LABELS = "asking", "labels-before"
_KEEP = timedelta(days=1)
# A new operator lists a node, and writes its labels, a moment apart.
_LABELS_SETTLE = timedelta(seconds=5)
_ABOUT_MODELS = ("gpu-info-missing", "gpu-model-unknown", "labels-missing")


def remember_asking(asking: list[Finding], scene: Scene) -> Iterator[Result]:
    if asking:
        plain = [msgspec.to_builtins(replace(finding, remedies=())) for finding in asking]
        yield Remember(_ASKING, plain, _KEEP)
    else:
        yield from scene.forget(_ASKING)


def with_unverified(findings: list[Finding], views: list[View], scene: Scene) -> list[Finding]:
    """A fault is not mended just because the new operator has yet to list the node."""
    if _ASKING not in scene.memory or not scene.operator_starting:
        return findings
    unlisted = {view.name for view in views if view.schedulable and not view.listed}
    kept = [
        replace(finding, remedies=(RestartInventory(),))
        for finding in msgspec.convert(scene.memory[_ASKING], list[Finding])
        if finding.node in unlisted
    ]
    return list({finding.id: finding for finding in (*findings, *kept)}.values())


def remember_labels(
    views: list[View], scene: Scene, *, asking: bool, lost: bool
) -> Iterator[Result]:
    """The labelled cards before a restart, kept until the new operator has had time to settle."""
    before, pod = scene.memory.get(_LABELS), scene.cluster.inventory_operator
    if pod is None or scene.operator_starting:
        return
    replaced = before and before["pod"] != pod.uid
    if replaced and (lost or scene.within(scene.grace, pod.running_since)):
        yield Remember(_LABELS, before, _KEEP)
        yield Wake(scene.now + _KEEP / 2)
    elif asking:
        cards = {view.title: hardware.labelled_cards(view.node) for view in views if view.node}
        yield Remember(_LABELS, {"pod": pod.uid, "cards": cards}, _KEEP)
    else:
        yield from scene.forget(_LABELS)


def lost_labels(views: list[View], scene: Scene) -> Iterator[Finding]:
    before, pod = scene.memory.get(_LABELS), scene.cluster.inventory_operator
    if not before or (pod and pod.uid == before["pod"]):
        return
    for view in views:
        if node := view.for_sale:
            had, has = before["cards"].get(view.title, 0), hardware.labelled_cards(node)
            # A card that has since been taken out is not the restart's doing.
            if has < min(had, hardware.registered(node) or had):
                yield _lost(view, had, has, scene)


def explains(damage: list[Finding], finding: Finding) -> bool:
    return finding.code in _ABOUT_MODELS and any(lost.node == finding.node for lost in damage)


def _lost(view: View, had: int, has: int, scene: Scene) -> Finding:
    return Finding(
        code="labels-lost",
        severity="critical",
        node=view.name,
        message=f"{view.title} had model labels for {had} cards before the inventory operator "
        f"was restarted, and now for {has}. Its leases' GPU pods cannot be replaced.",
        advice=f"akash-ext makes no more restarts meanwhile. {REGISTRY_ADVICE} "
        "Then restart the operator by hand.",
        details={"before": had, "after": has, "gpus_unsellable": not has},
        confirm_after=min(scene.confirm, _LABELS_SETTLE),
        escalate=True,
    )
