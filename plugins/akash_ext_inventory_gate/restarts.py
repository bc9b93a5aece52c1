"""When a restart that a check asks for may happen."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext import Finding, Remember, RestartInventory, Result
from akash_ext_inventory_gate import aftermath
from akash_ext_inventory_gate.expected import lacks_all_gpus
from akash_ext_inventory_gate.scene import Scene
from akash_ext_inventory_gate.views import View

_AWAITED = "awaited-since"
_CORDON_FIRST = (
    "The inventory operator is not restarted, since that could put the broken GPUs of {0} back on "
    "sale. Mend the fault, or run kubectl cordon {0}."
)
_LEAST_SETTLE = timedelta(seconds=10)


def govern(findings: list[Finding], views: list[View], scene: Scene) -> Iterator[Result]:
    damage = list(aftermath.lost_labels(views, scene))
    yield from damage
    findings = aftermath.with_unverified(findings, views, scene)
    findings = [finding for finding in findings if not aftermath.explains(damage, finding)]
    asking = [finding for finding in findings if _asks(finding)]
    awaited = _awaited_since(views, scene)
    if scene.nodes:
        yield from [Remember(_AWAITED, awaited)] if awaited else scene.forget(_AWAITED)
    if scene.nodes and views[0].witness:
        yield from aftermath.remember_asking(asking, scene)
        yield from aftermath.remember_labels(views, scene, asking=bool(asking), lost=bool(damage))
    broken = _kept_off_sale_by_dead_pods(views, scene)
    held = bool(asking) and bool(damage or broken or _is_a_bad_moment(awaited, scene))
    restart = RestartInventory(settle=max(scene.grace, _LEAST_SETTLE))
    for finding in findings:
        if _asks(finding):
            waits = held or _is_left_to_the_probe(finding, scene)
            advice = _CORDON_FIRST.format(" ".join(broken)) if broken else finding.advice
            finding = replace(finding, advice=advice, remedies=() if waits else (restart,))
        yield finding


def _asks(finding: Finding) -> bool:
    return RestartInventory() in finding.remedies


def _is_a_bad_moment(awaited: dict[str, str], scene: Scene) -> bool:
    """A restart while a device plugin is on its way would only swap one wrong count for another."""
    if scene.cluster.provider_stopped or scene.operator_starting:
        return True
    # Going by `/status` alone, what was read before the wait began has confirmed nothing.
    read_at = scene.cluster.status_read_at
    if scene.inventory is None and read_at and scene.now - read_at > scene.confirm:
        return True
    return any(scene.within(scene.grace, datetime.fromisoformat(at)) for at in awaited.values())


def _kept_off_sale_by_dead_pods(views: list[View], scene: Scene) -> list[str]:
    """From v0.6.7 an operator that starts does not count the pods that a kubelet has rejected."""
    return [
        view.title
        for view in views
        if view.name in scene.faulty_nodes
        and (node := view.node)
        and node.rejections
        and view.counted
        and view.counted.allocated.gpu > node.used.gpu
    ]


def _awaited_since(views: list[View], scene: Scene) -> dict[str, str]:
    """Nodes that are booting or whose device plugin is away, each with when that began."""
    known = scene.memory.get(_AWAITED, {})
    awaited = {}
    for view in views:
        if view.for_sale and lacks_all_gpus(view.for_sale, scene):
            awaited[view.title] = known.get(view.title, scene.now.isoformat())
        elif view.node and not view.node.ready and view.node.ready_since and not view.excluded:
            awaited[f"{view.title} (not Ready)"] = view.node.ready_since.isoformat()
    return awaited


def _is_left_to_the_probe(finding: Finding, scene: Scene) -> bool:
    """The chart's liveness probe restarts an operator that has no nodes, or GPUs without `info`."""
    pod = scene.cluster.inventory_operator
    covered = finding.code == "gpu-info-missing" or (scene.inventory and not scene.inventory.nodes)
    return bool(covered and pod and scene.within(scene.grace, pod.running_since))
