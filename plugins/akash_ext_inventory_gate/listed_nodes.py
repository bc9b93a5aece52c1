"""Checks that the inventory operator lists the nodes that take leases, and no others."""

from collections.abc import Iterator

from akash_ext import Finding, Impact, Node, RestartInventory, Result
from akash_ext_inventory_gate.context import CheckContext, NodeComparison
from akash_ext_inventory_gate.hardware import discovery_pod


def check_presence(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    if not compared.listed_by or not context.nodes:
        return
    node = compared.node
    # A node that is missing from a partial saved file proves nothing.
    lacking = "kubernetes" if node is None else None if compared.listed else compared.listed_by
    if context.cluster.knows_part_of(lacking):
        return
    if compared.listed and (node is None or node.unschedulable or not node.ready):
        yield _lingering(compared, context)
    elif not compared.listed and node and compared.schedulable:
        if compared.for_rent or _undiscovered(node, context):
            yield _missing(compared, node, context)
        else:
            yield _left_out(compared, context)


def _undiscovered(node: Node, context: CheckContext) -> bool:
    """Returns whether the node's discovery pod is not running. Even an excluded node has one."""
    if pod := discovery_pod(node):
        return pod.phase != "Running"
    return context.has_discovery_pods


def _missing(compared: NodeComparison, node: Node, context: CheckContext) -> Finding:
    pod = discovery_pod(node)
    stuck = pod if pod and pod.phase != "Running" else None
    # After an upgrade the discovery pod's image takes minutes to pull, which no restart shortens.
    starts = (node.ready_since, stuck.created_at if stuck else None)
    early = context.operator_starting or any(context.within(context.grace, at) for at in starts)
    message = (
        f"{compared.title} is Ready and schedulable, but the inventory operator does not list it."
    )
    advice = context.restart_advice
    if early:
        message += " The node, its discovery pod or the operator has only just started."
        advice = "Wait for the operator to discover it."
    elif stuck:
        message += f" Its discovery pod {stuck.namespace}/{stuck.name} is not running."
        advice = f"See why: kubectl -n {stuck.namespace} describe pod {stuck.name}. {advice}"
    return Finding(
        code="node-missing",
        title="The inventory operator has missed a node",
        severity="info" if early else "warning",
        node=compared.name,
        message=message,
        advice=advice,
        impact=Impact(gpus_missing=bool(node.expected_gpus)),
        sources=compared.sources(compared.listed_by),
        confirm_after=context.confirm + context.grace if early else context.confirm,
        remedies=() if early else (RestartInventory(),),
    )


def _left_out(compared: NodeComparison, context: CheckContext) -> Finding:
    return Finding(
        code="node-left-out",
        title="The inventory operator leaves a node out",
        severity="info",
        node=compared.name,
        message=f"The inventory operator neither lists nor labels {compared.title}, "
        "as is the case for a node in its exclude list.",
        advice="If that is meant, add the node to excluded_nodes. "
        f"If not, and it is still left out in 5 minutes, run {context.restart_command}.",
        sources=compared.sources(compared.listed_by),
        confirm_after=context.confirm + context.grace,
    )


def _lingering(compared: NodeComparison, context: CheckContext) -> Finding:
    state = "gone" if compared.node is None else "cordoned" if compared.node.ready else "not Ready"
    return Finding(
        code="node-lingering",
        title="The provider offers a node that takes no pods",
        severity="warning",
        node=compared.name,
        message=f"{compared.title} is {state}, but the inventory operator still lists it.",
        advice="A lease won for it cannot start. Read the operator's log, "
        f"then run {context.restart_command}.",
        details={"gpus_unsellable": True},
        sources=("kubernetes", compared.listed_by or ""),
        confirm_after=context.confirm,
    )
