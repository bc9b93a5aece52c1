"""When a restart that a check asks for may happen, what it mended, and what it broke."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from akash_ext import Finding, Remember, RestartInventory, Result, Wake
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.comparison import NodeComparison
from akash_ext_inventory_gate.context import CheckContext
from akash_ext_inventory_gate.expected import lacks_all_gpus
from akash_ext_inventory_gate.models import REGISTRY_ADVICE

_AWAITED = "awaited-since"
_CORDON_FIRST = (
    "The inventory operator is not restarted, since that could put the broken GPUs of {0} back on "
    "sale. Mend the fault, or run kubectl cordon {0}."
)
_LEAST_SETTLE = timedelta(seconds=10)
_ASKING, _LABELS = "asking", "labels-before"
_KEEP = timedelta(days=1)
# A new operator lists a node, and writes its labels, a moment apart.
_LABELS_SETTLE = timedelta(seconds=5)
_ABOUT_MODELS = ("gpu-info-missing", "gpu-model-unknown", "labels-missing")


def govern(
    findings: list[Finding], comparisons: list[NodeComparison], context: CheckContext
) -> Iterator[Result]:
    damage = list(_lost_labels(comparisons, context))
    yield from damage
    findings = _with_unverified(findings, comparisons, context)
    findings = [finding for finding in findings if not _explains(damage, finding)]
    asking = [finding for finding in findings if _asks(finding)]
    awaited = _awaited_since(comparisons, context)
    if context.nodes:
        yield from [Remember(_AWAITED, awaited)] if awaited else context.forget(_AWAITED)
    if context.nodes and comparisons[0].listed_by:
        yield from _remember_asking(asking, context)
        yield from _remember_labels(comparisons, context, asking=bool(asking), lost=bool(damage))
    broken = _kept_off_sale_by_dead_pods(comparisons, context)
    held = bool(asking) and bool(damage or broken or _is_a_bad_moment(awaited, context))
    restart = RestartInventory(settle=max(context.grace, _LEAST_SETTLE))
    for finding in findings:
        if _asks(finding):
            waits = held or _is_left_to_the_probe(finding, context)
            advice = _CORDON_FIRST.format(" ".join(broken)) if broken else finding.advice
            finding = replace(finding, advice=advice, remedies=() if waits else (restart,))
        yield finding


def _asks(finding: Finding) -> bool:
    return RestartInventory() in finding.remedies


def _is_a_bad_moment(awaited: dict[str, str], context: CheckContext) -> bool:
    """A restart while a device plugin is on its way would only swap one wrong count for another."""
    if context.cluster.provider_stopped or context.operator_starting:
        return True
    # Going by `/status` alone, what was read before the wait began has confirmed nothing.
    read_at = context.cluster.status_read_at
    if context.inventory is None and read_at and context.now - read_at > context.confirm:
        return True
    return any(context.within(context.grace, datetime.fromisoformat(at)) for at in awaited.values())


def _kept_off_sale_by_dead_pods(
    comparisons: list[NodeComparison], context: CheckContext
) -> list[str]:
    """From v0.6.7 an operator that starts does not count the pods that a kubelet has rejected."""
    return [
        compared.title
        for compared in comparisons
        if compared.name in context.faulty_nodes
        and (node := compared.node)
        and node.rejections
        and compared.counted
        and compared.counted.allocated.gpu > node.used.gpu
    ]


def _awaited_since(comparisons: list[NodeComparison], context: CheckContext) -> dict[str, str]:
    """Nodes that are booting or whose device plugin is away, each with when that began."""
    known = context.memory.get(_AWAITED, {})
    awaited = {}
    for compared in comparisons:
        if compared.for_sale and lacks_all_gpus(compared.for_sale, context):
            # One in the future was dated by a clock that has since been set back.
            since = datetime.fromisoformat(known.get(compared.title, context.now.isoformat()))
            awaited[compared.title] = min(since, context.now).isoformat()
        elif (
            compared.node
            and not compared.node.ready
            and compared.node.ready_since
            and not compared.excluded
        ):
            awaited[f"{compared.title} (not Ready)"] = compared.node.ready_since.isoformat()
    return awaited


def _is_left_to_the_probe(finding: Finding, context: CheckContext) -> bool:
    """The chart's liveness probe restarts an operator that has no nodes, or GPUs without `info`."""
    pod = context.cluster.inventory_operator
    covered = finding.code == "gpu-info-missing" or (
        context.inventory and not context.inventory.nodes
    )
    return bool(covered and pod and context.within(context.grace, pod.running_since))


def _remember_asking(asking: list[Finding], context: CheckContext) -> Iterator[Result]:
    if asking:
        plain = [msgspec.to_builtins(replace(finding, remedies=())) for finding in asking]
        yield Remember(_ASKING, plain, _KEEP)
    else:
        yield from context.forget(_ASKING)


def _with_unverified(
    findings: list[Finding], comparisons: list[NodeComparison], context: CheckContext
) -> list[Finding]:
    """A fault is not mended just because the new operator has yet to list the node."""
    if _ASKING not in context.memory or not context.operator_starting:
        return findings
    unlisted = {
        compared.name for compared in comparisons if compared.schedulable and not compared.listed
    }
    kept = [
        replace(finding, remedies=(RestartInventory(),))
        for finding in msgspec.convert(context.memory[_ASKING], list[Finding])
        if finding.node in unlisted
    ]
    return list({finding.id: finding for finding in (*findings, *kept)}.values())


def _remember_labels(
    comparisons: list[NodeComparison], context: CheckContext, *, asking: bool, lost: bool
) -> Iterator[Result]:
    """The labelled cards before a restart, kept until the new operator has had time to settle."""
    before, pod = context.memory.get(_LABELS), context.cluster.inventory_operator
    if pod is None or context.operator_starting:
        return
    replaced = before and before["pod"] != pod.uid
    if replaced and (lost or context.within(context.grace, pod.running_since)):
        yield Remember(_LABELS, before, _KEEP)
        yield Wake(context.now + _KEEP / 2)
    elif asking:
        cards = {
            compared.title: hardware.labelled_cards(compared.node)
            for compared in comparisons
            if compared.node
        }
        yield Remember(_LABELS, {"pod": pod.uid, "cards": cards}, _KEEP)
    else:
        yield from context.forget(_LABELS)


def _lost_labels(comparisons: list[NodeComparison], context: CheckContext) -> Iterator[Finding]:
    before, pod = context.memory.get(_LABELS), context.cluster.inventory_operator
    if not before or (pod and pod.uid == before["pod"]):
        return
    for compared in comparisons:
        if node := compared.for_sale:
            had, has = before["cards"].get(compared.title, 0), hardware.labelled_cards(node)
            # A card that has since been taken out is not the restart's doing.
            if has < min(had, hardware.registered(node) or had):
                yield _lost(compared, had, has, context)


def _explains(damage: list[Finding], finding: Finding) -> bool:
    return finding.code in _ABOUT_MODELS and any(lost.node == finding.node for lost in damage)


def _lost(compared: NodeComparison, had: int, has: int, context: CheckContext) -> Finding:
    return Finding(
        code="labels-lost",
        severity="critical",
        node=compared.name,
        message=f"{compared.title} had model labels for {had} cards before the inventory operator "
        f"was restarted, and now for {has}. Its leases' GPU pods cannot be replaced.",
        advice=f"akash-ext makes no more restarts meanwhile. {REGISTRY_ADVICE} "
        "Then restart the operator by hand.",
        details={"before": had, "after": has, "gpus_unsellable": not has},
        confirm_after=min(context.confirm, _LABELS_SETTLE),
        escalate=True,
    )
