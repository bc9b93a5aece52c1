"""Whether the operator lists the nodes that take leases, and no others."""

from collections.abc import Iterator

from akash_ext import Finding, Node, RestartInventory, Result
from akash_ext_inventory_gate.hardware import discovery_pod
from akash_ext_inventory_gate.scene import Scene
from akash_ext_inventory_gate.views import View
from akash_ext_inventory_gate.wording import RESTART_ADVICE, RESTART_BY_HAND


def check_presence(view: View, scene: Scene) -> Iterator[Result]:
    if not view.witness or not scene.nodes:
        return
    node = view.node
    if view.listed and (node is None or node.unschedulable or not node.ready):
        yield _lingering(view, scene)
    elif not view.listed and node and view.schedulable:
        if view.for_sale or _undiscovered(node, scene):
            yield _missing(view, node, scene)
        else:
            yield _left_out(view, scene)


def _undiscovered(node: Node, scene: Scene) -> bool:
    """The operator runs a discovery pod even on a node that it excludes."""
    if pod := discovery_pod(node):
        return pod.phase != "Running"
    return scene.has_discovery_pods


def _missing(view: View, node: Node, scene: Scene) -> Finding:
    pod = discovery_pod(node)
    stuck = pod if pod and pod.phase != "Running" else None
    # After an upgrade its image takes minutes to pull, which no restart shortens.
    starts = (node.ready_since, stuck.created_at if stuck else None)
    early = scene.operator_starting or any(scene.within(scene.grace, at) for at in starts)
    message = f"{view.title} is Ready and schedulable, but the inventory operator does not list it."
    advice = RESTART_ADVICE
    if early:
        message += " The node, its discovery pod or the operator has only just started."
        advice = "Wait for the operator to discover it."
    elif stuck:
        message += f" Its discovery pod {stuck.namespace}/{stuck.name} is not running."
        advice = f"See why with kubectl describe pod. {advice}"
    return Finding(
        code="node-missing",
        severity="info" if early else "warning",
        node=view.name,
        message=message,
        advice=advice,
        sources=view.sources(view.witness),
        confirm_after=scene.confirm + scene.grace if early else scene.confirm,
        remedies=() if early else (RestartInventory(),),
    )


def _left_out(view: View, scene: Scene) -> Finding:
    return Finding(
        code="node-left-out",
        severity="info",
        node=view.name,
        message=f"The inventory operator neither lists nor labels {view.title}, "
        "as is the case for a node in its exclude list.",
        advice=f"If that is meant, add the node to excluded_nodes. If not, run {RESTART_BY_HAND}.",
        sources=view.sources(view.witness),
        confirm_after=scene.confirm + scene.grace,
    )


def _lingering(view: View, scene: Scene) -> Finding:
    state = "gone" if view.node is None else "cordoned" if view.node.ready else "not Ready"
    return Finding(
        code="node-lingering",
        severity="warning",
        node=view.name,
        message=f"{view.title} is {state}, but the inventory operator still lists it.",
        advice="A lease won for it cannot start. Read the operator's log, "
        f"then run {RESTART_BY_HAND}.",
        details={"gpus_unsellable": True},
        sources=("kubernetes", view.witness or ""),
        confirm_after=scene.confirm,
    )
