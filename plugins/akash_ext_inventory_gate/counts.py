"""The operator's allocatable amounts against those of Kubernetes."""

from collections.abc import Iterator

from msgspec.structs import replace

from akash_ext import Finding, Node, RestartInventory, Result
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.expected import lacks_all_gpus
from akash_ext_inventory_gate.scene import Scene
from akash_ext_inventory_gate.views import View, matters, side_by_side
from akash_ext_inventory_gate.wording import RESTART_ADVICE, RESTART_BY_HAND, amount

_TOLERANCE = 0.01
_ADVICE = f"{RESTART_ADVICE} From v0.6.5 it follows such changes by itself."


def check_allocatable(view: View, scene: Scene) -> Iterator[Result]:
    node = view.for_sale
    if node is None or view.believed is None or view.believed == view.allocatable:
        return
    for resource, (actual, counted) in side_by_side(view.allocatable, view.believed):
        if is_stale(resource, actual, counted):
            yield _stale(view, node, resource, actual, counted, scene)


def is_stale(resource: str, actual: int, counted: int) -> bool:
    return matters(resource, abs(actual - counted), actual, _TOLERANCE)


def _stale(
    view: View, node: Node, resource: str, actual: int, counted: int, scene: Scene
) -> Finding:
    of_gpus = resource == "gpu"
    instead = _step_instead_of_a_restart(node, actual, counted, scene) if of_gpus else None
    effect = "The difference goes unsold." if counted < actual else "It may sell what is not there."
    finding = Finding(
        code="gpu-count-stale",
        severity="warning",
        node=view.name,
        message=f"The inventory operator counts {amount(resource, counted)} on {view.title}, "
        f"but Kubernetes has {amount(resource, actual)} allocatable. {effect}",
        advice=instead or _ADVICE,
        details={
            "resource": resource,
            "kubernetes": actual,
            "operator": counted,
            "gpus_unsellable": of_gpus and counted > actual,
        },
        sources=view.sources(view.witness),
        confirm_after=scene.confirm,
        remedies=() if instead else (RestartInventory(),),
    )
    return finding if of_gpus else replace(finding, code="count-stale", key=resource)


def _step_instead_of_a_restart(node: Node, actual: int, counted: int, scene: Scene) -> str | None:
    if lacks_all_gpus(node, scene):
        # An operator that starts now would count 0 GPUs, and before v0.6.5 stay there.
        return "Get the device plugin working first."
    if actual < counted <= hardware.registered(node) and _may_be_a_tenants_doing(node, scene):
        return (
            "The device plugin has withdrawn a card after an Xid that a workload can cause. If the "
            f"card is sound, restart the device plugin's pod. If not, run {RESTART_BY_HAND}."
        )
    return None


def _may_be_a_tenants_doing(node: Node, scene: Scene) -> bool:
    """The node has logged an Xid, and no earlier hook has found a card of it to be broken."""
    logged = node.agent and any(event.kind == "xid" for event in node.agent.events)
    return bool(logged) and not any(
        finding.node == node.name and finding.details.get("gpus_unsellable")
        for finding in scene.cluster.findings
    )
