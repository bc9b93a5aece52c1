"""`/status` against the operator. Less available than is free is reservation-release's matter."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import Finding, InventoryNode, OfferedNode, RefreshInventory, Result, format_resource
from akash_ext_inventory_gate.comparison import NodeComparison, matters, side_by_side
from akash_ext_inventory_gate.context import CheckContext
from akash_ext_inventory_gate.counts import is_stale

_TOLERANCE = 0.01
_SETTLE = timedelta(seconds=10)
_REFRESHES = (
    RefreshInventory(method="annotate", settle=_SETTLE),
    RefreshInventory(method="recreate", settle=_SETTLE),
)


def check_offer(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    status = context.status
    if not context.inventory or not status or not status.nodes or not status.nodes[0].name:
        return
    if not compared.offered and context.cluster.knows_part_of("provider"):
        return
    if difference := _difference(compared.counted, compared.offered):
        text, oversells_gpus = difference
        yield Finding(
            code="offer-stale",
            severity="warning",
            node=compared.name,
            message=f"The provider is behind its inventory operator on {compared.title}: {text}.",
            advice="A refresh sends it a new snapshot. If that does not help, look in the "
            f"provider's log for errors on its connection to {context.cluster.inventory_name}.",
            details={"gpus_unsellable": oversells_gpus},
            sources=("provider", "inventory"),
            confirm_after=context.confirm,
            remedies=_REFRESHES,
        )


def check_anything_offered(context: CheckContext) -> Iterator[Result]:
    """For a saved `/status`. A live one without nodes makes its source unknown."""
    if not (status := context.status) or status.nodes:
        return
    closed = bool(context.nodes) and all(node.unschedulable for node in context.nodes.values())
    cause = "Its inventory operator is down or starting, or has left out every node."
    operator = context.cluster.inventory_name
    advice = f"If this lasts, look at the pod and the log of {operator}."
    if closed:
        cause, advice = "Every node is cordoned.", "Uncordon a node once it can take leases."
    elif context.inventory and context.inventory.nodes:
        cause = "Its inventory operator has nodes, but they do not reach it."
        advice = f"Look in the provider's log for errors on its connection to {operator}."
    elif not status.ready:
        cause = "It has had no snapshot from its inventory operator yet."
    yield Finding(
        code="nothing-offered",
        severity="info" if closed else "warning",
        message=f"/status lists no nodes, so the provider bids on nothing. {cause}",
        advice=advice,
        sources=("provider",),
        confirm_after=context.confirm,
    )


def _difference(
    counted: InventoryNode | None, offered: OfferedNode | None
) -> tuple[str, bool] | None:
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
        # Above allocatable it has wrapped, which has a finding of its own.
        if available <= shown and matters(resource, available - room, allocatable, _TOLERANCE):
            return (
                f"/status offers {format_resource(resource, available - room)} too much",
                resource == "gpu",
            )
    return None
