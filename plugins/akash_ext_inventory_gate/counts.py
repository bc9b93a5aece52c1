"""The operator's allocatable amounts against those of Kubernetes."""

from collections.abc import Iterator

from msgspec.structs import replace

from akash_ext import Finding, Impact, Node, RestartInventory, Result, format_resource
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.comparison import NodeComparison, matters, side_by_side
from akash_ext_inventory_gate.context import CheckContext
from akash_ext_inventory_gate.expected import lacks_all_gpus

_TOLERANCE = 0.01


def check_allocatable(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    node = compared.for_sale
    if node is None or compared.believed is None or compared.believed == compared.allocatable:
        return
    for resource, (actual, counted) in side_by_side(compared.allocatable, compared.believed):
        # No node lacks CPU, memory or disk, but an excerpt of one may.
        is_cut = not actual and resource != "gpu" and context.cluster.knows_part_of("kubernetes")
        if not is_cut and is_stale(resource, actual, counted):
            yield _stale(compared, node, resource, actual, counted, context)


def is_stale(resource: str, actual: int, counted: int) -> bool:
    return matters(resource, abs(actual - counted), actual, _TOLERANCE)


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
    finding = Finding(
        code="gpu-count-stale",
        severity="warning",
        node=compared.name,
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
    return finding if of_gpus else replace(finding, code="count-stale", key=resource)


def _step_instead_of_a_restart(
    node: Node, actual: int, counted: int, context: CheckContext
) -> str | None:
    if lacks_all_gpus(node, context):
        # An operator that starts now would count 0 GPUs, and before v0.6.5 stay there.
        return "Get the device plugin working first."
    parts = [count for count in node.gpus_by_resource.values() if count]
    if len(parts) > 1:
        return (
            "The operator counts the GPUs of only one vendor on each node, and no restart changes "
            "that. Move one vendor's cards to another node, or take its device plugin off this one."
        )
    if actual < counted <= hardware.registered(node) and _may_be_a_tenants_doing(node, context):
        return (
            "The device plugin has withdrawn a card, which a workload's Xid can cause. If the "
            "card is sound, restart the device plugin's pod. "
            f"If not, run {context.restart_command}."
        )
    return None


def _may_be_a_tenants_doing(node: Node, context: CheckContext) -> bool:
    """No hook has found a card to be broken, and no agent can say that there was no Xid."""
    agent = node.agent
    ruled_out = agent and not (agent.silent or agent.problems or agent.lost_records)
    if agent and ruled_out and all(event.kind != "xid" for event in agent.events):
        return False
    return node.name not in context.faulty_nodes
