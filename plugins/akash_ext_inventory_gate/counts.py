"""Stale counts: the inventory operator against Kubernetes, and `/status` against the operator."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import (
    Finding,
    Impact,
    InventoryNode,
    Node,
    OfferedNode,
    RefreshInventory,
    RestartInventory,
    Result,
    format_resource,
)
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.context import (
    CheckContext,
    NodeComparison,
    is_significant,
    side_by_side,
)
from akash_ext_inventory_gate.device_plugin import lacks_all_gpus

_TOLERANCE = 0.01


def check_allocatable(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    node = compared.for_rent
    if (
        node is None
        or compared.operator_allocatable is None
        or compared.operator_allocatable == compared.allocatable
    ):
        return
    for resource, (actual, counted) in side_by_side(
        compared.allocatable, compared.operator_allocatable
    ):
        # Every node has CPU, memory and disk, so 0 means that the saved file was cut off.
        is_cut = not actual and resource != "gpu" and context.cluster.knows_part_of("kubernetes")
        if not is_cut and is_stale(resource, actual, counted):
            yield _stale(compared, node, resource, actual, counted, context)


def is_stale(resource: str, actual: int, counted: int) -> bool:
    return is_significant(resource, abs(actual - counted), actual, _TOLERANCE)


def _stale(
    compared: NodeComparison,
    node: Node,
    resource: str,
    actual: int,
    counted: int,
    context: CheckContext,
) -> Finding:
    of_gpus = resource == "gpu"
    instead = _step_instead_of_a_restart(node, actual, counted, context) if of_gpus else None
    effect = "The difference goes unsold." if counted < actual else "It may sell what is not there."
    return Finding(
        code="gpu-count-stale" if of_gpus else "count-stale",
        title="The inventory operator's count is out of date",
        severity="warning",
        node=compared.name,
        key=None if of_gpus else resource,
        message=f"The inventory operator counts {format_resource(resource, counted)} "
        f"on {compared.title}, "
        f"but Kubernetes has {format_resource(resource, actual)} allocatable. {effect}",
        advice=instead
        or f"{context.restart_advice} From v0.6.5 it follows such changes by itself.",
        impact=Impact(gpus_missing=of_gpus and counted < actual),
        details={
            "resource": resource,
            "kubernetes": actual,
            "operator": counted,
            "gpus_unsellable": of_gpus and counted > actual,
        },
        sources=compared.sources(compared.listed_by),
        confirm_after=context.confirm,
        remedies=() if instead else (RestartInventory(),),
    )


def _step_instead_of_a_restart(
    node: Node, actual: int, counted: int, context: CheckContext
) -> str | None:
    if lacks_all_gpus(node, context):
        # An inventory operator that starts now would count 0 GPUs, and before v0.6.5 stay at 0.
        return "Get the device plugin working first."
    parts = [count for count in node.gpus_by_resource.values() if count]
    if len(parts) > 1:
        return (
            "The operator counts the GPUs of only one vendor on each node, and no restart changes "
            "that. Move one vendor's cards to another node, or take its device plugin off this one."
        )
    if actual < counted <= hardware.registered(node) and _tenant_may_be_the_cause(node, context):
        return (
            "The device plugin has withdrawn a card, which a workload's Xid can cause. If the "
            "card is healthy, restart the device plugin's pod. "
            f"If not, run {context.restart_command}."
        )
    return None


def _tenant_may_be_the_cause(node: Node, context: CheckContext) -> bool:
    """Returns whether a tenant's Xid is possible: no known fault, and no agent rules it out."""
    agent = node.agent
    ruled_out = agent and not (agent.silent or agent.problems or agent.lost_records)
    if agent and ruled_out and all(event.kind != "xid" for event in agent.events):
        return False
    return node.name not in context.faulty_nodes


_SETTLE = timedelta(seconds=10)
_REFRESHES = (
    RefreshInventory(method="annotate", settle=_SETTLE),
    RefreshInventory(method="recreate", settle=_SETTLE),
)


def check_offer(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    """Compares `/status` with the inventory. Offering too little is left to reservation-release."""
    status = context.status
    if not context.inventory or not status or not status.nodes or not status.nodes[0].name:
        return
    if not compared.offered and context.cluster.knows_part_of("provider"):
        return
    if difference := _difference(compared.counted, compared.offered):
        text, oversells_gpus = difference
        yield Finding(
            code="offer-stale",
            title="The provider's offer is out of date",
            severity="warning",
            node=compared.name,
            message=f"The provider is behind its inventory operator on {compared.title}: {text}.",
            advice=f"{context.restart_advice} If that does not help, look in the provider's log "
            f"for errors on its connection to {context.cluster.inventory_name}.",
            details={"gpus_unsellable": oversells_gpus},
            impact=Impact(gpus_missing=not compared.offered and bool(compared.allocatable.gpu)),
            sources=("provider", "inventory"),
            confirm_after=context.confirm,
            remedies=_REFRESHES,
        )


def check_anything_offered(context: CheckContext) -> Iterator[Result]:
    """Reports a saved `/status` without nodes. A live one makes its source unknown instead."""
    if not (status := context.status) or status.nodes:
        return
    all_cordoned = bool(context.nodes) and all(
        node.unschedulable for node in context.nodes.values()
    )
    cause = "Its inventory operator is down or starting, or has left out every node."
    operator = context.cluster.inventory_name
    advice = f"If this lasts, look at the pod and the log of {operator}."
    if all_cordoned:
        cause, advice = "Every node is cordoned.", "Uncordon a node once it can take leases."
    elif context.inventory and context.inventory.nodes:
        cause = "Its inventory operator has nodes, but they do not reach it."
        advice = f"Look in the provider's log for errors on its connection to {operator}."
    elif not status.ready:
        cause = "It has had no snapshot from its inventory operator yet."
    yield Finding(
        code="nothing-offered",
        title="The provider offers no nodes",
        severity="info" if all_cordoned else "warning",
        message=f"/status lists no nodes, so the provider bids on nothing. {cause}",
        advice=advice,
        sources=("provider",),
        confirm_after=context.confirm,
    )


def _difference(
    counted: InventoryNode | None, offered: OfferedNode | None
) -> tuple[str, bool] | None:
    """Returns how `/status` differs from the inventory, and whether it offers too many GPUs."""
    if counted is None:
        return ("/status lists the node, and the operator does not", True) if offered else None
    if offered is None:
        return "/status lacks the node", False
    free = counted.allocatable - counted.allocated
    if offered.allocatable == counted.allocatable and offered.available.fits_in(free):
        return None
    total = counted.allocatable if offered.allocatable is None else offered.allocatable
    sides = side_by_side(counted.allocatable, total, free.floored(), offered.available)
    for resource, (allocatable, shown, room, available) in sides:
        if is_stale(resource, allocatable, shown):
            text = f"/status has {format_resource(resource, shown)} allocatable"
            text += f", and the operator {format_resource(resource, allocatable)}"
            return text, resource == "gpu" and shown > allocatable
        # An amount above allocatable has wrapped, which has its own finding.
        if available <= shown and is_significant(
            resource, available - room, allocatable, _TOLERANCE
        ):
            return (
                f"/status offers {format_resource(resource, available - room)} too much",
                resource == "gpu",
            )
    return None
