"""Checks GPU models. Bids need them in the inventory's `info`, and pods in the node's labels."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import (
    Finding,
    Impact,
    InventoryNode,
    Node,
    Remember,
    RestartInventory,
    Result,
    format_resource,
)
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.context import CheckContext, NodeComparison

REGISTRY_ADVICE = (
    "Check that the operator can reach https://provider-configs.akash.network/devices/gpus and "
    "that the card's PCI id is listed there; if it is not, have it added to "
    "akash-network/provider-configs."
)
_SURVIVED_RESTART = "outlasted a restart"


def check_models(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    if compared.excluded or (compared.node and not compared.for_rent):
        return
    counted, key = compared.counted, f"no-info/{compared.name}"
    if counted and counted.allocatable.gpu and not counted.gpu_models:
        yield from _without_info(compared, counted, key, context)
        return
    if counted and counted.gpu_models:
        if key in context.memory:
            yield Remember(key, None)
        if (cards := _cards(compared.node, counted)) > len(counted.gpu_models):
            seen = f"recognises {len(counted.gpu_models)} of the {cards} cards on {compared.title}"
            yield _model_unknown(compared, seen, context, after_restart=False)
    if compared.node and (missing := _missing_labels(compared, compared.node, context)):
        yield Finding(
            code="labels-missing",
            title="A node lacks labels that leases need",
            severity="warning",
            node=compared.name,
            message=f"{compared.title} lacks {missing}, "
            "which a lease's pod needs to be placed there.",
            advice=f"{context.restart_advice} It removes labels that are set by hand.",
            details={"gpus_unsellable": True},
            sources=compared.sources(compared.listed_by),
            confirm_after=context.confirm,
            remedies=(RestartInventory(),),
        )


def _without_info(
    compared: NodeComparison, counted: InventoryNode, key: str, context: CheckContext
) -> Iterator[Result]:
    """Reports GPUs without `info`. If that outlasts anyone's restart, the model is unknown."""
    run = context.operator_run
    first_run = context.memory.get(key, run)
    gpus = format_resource("gpu", counted.allocatable.gpu)
    proven = first_run == _SURVIVED_RESTART or (
        run and first_run != run and not context.operator_starting
    )
    if first_run and compared.node:
        yield Remember(key, _SURVIVED_RESTART if proven else first_run)
    if proven:
        seen = f"recognises none of the {gpus} on {compared.title}, even after a restart"
        yield _model_unknown(compared, seen, context, after_restart=True)
        return
    yield Finding(
        code="gpu-info-missing",
        title="GPUs have no model, and get no bids",
        severity="warning",
        node=compared.name,
        message=f"The inventory operator counts {gpus} on {compared.title} but has no model for "
        "them, so the provider does not bid on them.",
        advice=f"{context.restart_advice} If that does not help, its registry lacks the model.",
        impact=Impact(gpus_missing=True),
        sources=compared.sources("inventory"),
        confirm_after=context.confirm,
        remedies=(RestartInventory(),),
    )


def _cards(node: Node | None, counted: InventoryNode) -> int:
    """Returns how many models `info` should list."""
    gpus, known = counted.allocatable.gpu, len(counted.gpu_models)
    if node is None or gpus != (node.allocatable and node.allocatable.gpu):
        return known
    if cards := hardware.physical_cards(node):
        return min(cards, gpus)
    # Time-slicing and MIG multiply the cards.
    return gpus if gpus % known and gpus < 2 * known else known


def _model_unknown(
    compared: NodeComparison, seen: str, context: CheckContext, *, after_restart: bool
) -> Finding:
    return Finding(
        code="gpu-model-unknown",
        title="A GPU model is not recognised",
        severity="warning",
        node=compared.name,
        message=f"The inventory operator {seen}. The provider does not bid on unrecognised cards.",
        advice=f"A restart is useless. {REGISTRY_ADVICE}",
        impact=Impact(gpus_missing=after_restart),
        sources=compared.sources("inventory"),
        confirm_after=timedelta(0) if after_restart else context.confirm,
        escalate=after_restart,
    )


def _missing_labels(compared: NodeComparison, node: Node, context: CheckContext) -> str | None:
    if context.cluster.knows_part_of("kubernetes") and "kubernetes.io/hostname" not in node.labels:
        return None  # The saved file's labels were cut off.
    if compared.listed and hardware.AKASH not in node.labels:
        return f"the label {hardware.AKASH}"
    if context.is_unknown("inventory") or hardware.AKASH not in node.labels:
        return None
    has_cards = compared.counted.gpu_models if compared.counted else compared.allocatable.gpu
    unlisted = compared.listed_by and not compared.listed
    if has_cards and not unlisted and not hardware.labelled_cards(node):
        return "its GPU model labels"
    return None
