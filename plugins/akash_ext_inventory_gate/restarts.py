"""Decides when a requested restart of the inventory operator is safe, and checks its result."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext import Finding, Remember, RestartInventory, Result, recall
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.context import CheckContext, NodeComparison
from akash_ext_inventory_gate.device_plugin import lacks_all_gpus
from akash_ext_inventory_gate.models import REGISTRY_ADVICE

_AWAITED = "awaited-since"
_CORDON_FIRST = (
    "The inventory operator is not restarted, since that could offer the broken GPUs of {0} for "
    "rent again. Fix the fault, or run kubectl cordon {0}."
)
_MIN_SETTLE = timedelta(seconds=10)
_ASKING, _LABELS = "asking", "labels-before"
_KEEP = timedelta(days=1)
# A new inventory operator writes a node's labels a moment after it lists the node.
_LABELS_SETTLE = timedelta(seconds=5)
_ABOUT_MODELS = ("gpu-info-missing", "gpu-model-unknown", "labels-missing")


def gate_restarts(
    findings: list[Finding], comparisons: list[NodeComparison], context: CheckContext
) -> Iterator[Result]:
    """Yields the findings, without their restart wherever it has to wait."""
    labels_lost = list(_lost_labels(comparisons, context))
    yield from labels_lost
    findings = _with_unverified(findings, comparisons, context)
    # `labels-lost` explains its node's other findings about models.
    unlabelled = {finding.node for finding in labels_lost}
    findings = [f for f in findings if not (f.code in _ABOUT_MODELS and f.node in unlabelled)]
    asking = [finding for finding in findings if _wants_restart(finding)]
    awaited = _awaited_since(comparisons, context)
    if context.nodes:
        yield Remember(_AWAITED, awaited or None)
    if context.nodes and comparisons[0].listed_by:
        unverified = [replace(finding, remedies=()) for finding in asking]
        yield Remember(_ASKING, unverified or None, _KEEP)
        yield from _remember_labels(
            comparisons, context, asking=bool(asking), lost=bool(labels_lost)
        )
    broken = _unavailable_only_by_dead_pods(comparisons, context)
    blocked = bool(asking) and bool(labels_lost or broken or _must_wait(awaited, context))
    restart = RestartInventory(settle=max(context.grace, _MIN_SETTLE))
    for finding in findings:
        if _wants_restart(finding):
            waits = blocked or _is_left_to_the_probe(finding, context)
            advice = _CORDON_FIRST.format(" ".join(broken)) if broken else finding.advice
            finding = replace(finding, advice=advice, remedies=() if waits else (restart,))
        yield finding


def _wants_restart(finding: Finding) -> bool:
    return RestartInventory() in finding.remedies


def _must_wait(awaited: dict[str, str], context: CheckContext) -> bool:
    """Returns whether a restart must wait, as it would miscount while a device plugin starts."""
    if context.cluster.provider_stopped or context.operator_starting:
        return True
    # With `/status` as the only source, a read from before the confirmation wait confirms nothing.
    read_at = context.cluster.status_read_at
    if context.inventory is None and read_at and context.now - read_at > context.confirm:
        return True
    return any(context.within(context.grace, datetime.fromisoformat(at)) for at in awaited.values())


def _unavailable_only_by_dead_pods(
    comparisons: list[NodeComparison], context: CheckContext
) -> list[str]:
    """Returns the faulty nodes whose GPUs a restart would offer for rent again.

    From v0.6.7 a new inventory operator does not count the pods that a kubelet has rejected.
    """
    return [
        compared.title
        for compared in comparisons
        if (node := compared.node)
        and node.rejections
        and compared.name in context.faulty_nodes
        and compared.counted
        and compared.counted.allocated.gpu > node.used.gpu
    ]


def _awaited_since(comparisons: list[NodeComparison], context: CheckContext) -> dict[str, str]:
    """Returns the nodes that are booting or lack their device plugin, each with a start time."""
    known = context.memory.get(_AWAITED, {})
    awaited = {}
    for compared in comparisons:
        if compared.for_rent and lacks_all_gpus(compared.for_rent, context):
            # A stored time is in the future if the clock has since been set back.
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
    """Returns whether the chart's liveness probe will restart the inventory operator anyway.

    The probe fails if the operator has no nodes, or GPUs without `info`.
    """
    pod = context.cluster.inventory_operator
    covered = finding.code == "gpu-info-missing" or (
        context.inventory and not context.inventory.nodes
    )
    return bool(covered and pod and context.within(context.grace, pod.running_since))


def _with_unverified(
    findings: list[Finding], comparisons: list[NodeComparison], context: CheckContext
) -> list[Finding]:
    """Adds the earlier findings of nodes that a starting inventory operator has yet to list."""
    if _ASKING not in context.memory or not context.operator_starting:
        return findings
    unlisted = {
        compared.name for compared in comparisons if compared.schedulable and not compared.listed
    }
    kept = [
        replace(finding, remedies=(RestartInventory(),))
        for finding in recall(context.memory, _ASKING, list[Finding])
        if finding.node in unlisted
    ]
    return list({finding.id: finding for finding in (*findings, *kept)}.values())


def _remember_labels(
    comparisons: list[NodeComparison], context: CheckContext, *, asking: bool, lost: bool
) -> Iterator[Result]:
    """Remembers the labelled cards from before a restart, until the new operator has settled."""
    before, pod = context.memory.get(_LABELS), context.cluster.inventory_operator
    if pod is None or context.operator_starting:
        return
    replaced = before and before["pod"] != pod.uid
    if replaced and lost:
        # Without a `keep_for`, the value lasts for as long as `labels-lost` is open.
        yield Remember(_LABELS, before)
    elif replaced and context.within(context.grace, pod.running_since):
        yield Remember(_LABELS, before, _KEEP)
    elif asking:
        cards = {
            compared.title: hardware.labelled_cards(compared.node)
            for compared in comparisons
            if compared.node
        }
        yield Remember(_LABELS, {"pod": pod.uid, "cards": cards}, _KEEP)
    else:
        yield Remember(_LABELS, None)


def _lost_labels(comparisons: list[NodeComparison], context: CheckContext) -> Iterator[Finding]:
    before, pod = context.memory.get(_LABELS), context.cluster.inventory_operator
    if not before or (pod and pod.uid == before["pod"]):
        return
    for compared in comparisons:
        if node := compared.for_rent:
            had, has = before["cards"].get(compared.title, 0), hardware.labelled_cards(node)
            # A card that has since been removed is not the restart's fault.
            if has < min(had, hardware.registered(node) or had):
                yield Finding(
                    code="labels-lost",
                    title="A node has lost its GPU model labels",
                    severity="critical",
                    node=compared.name,
                    message=f"{compared.title} had model labels for {had} cards before the "
                    f"inventory operator was restarted, and now for {has}. Its leases' GPU pods "
                    "cannot be replaced.",
                    advice=f"akash-ext makes no more restarts meanwhile. {REGISTRY_ADVICE} "
                    "Then restart the operator by hand.",
                    details={"before": had, "after": has, "gpus_unsellable": not has},
                    confirm_after=min(context.confirm, _LABELS_SETTLE),
                    escalate=True,
                )
