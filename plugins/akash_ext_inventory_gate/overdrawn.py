"""More in use than is allocatable: the count wraps, or from v0.10.6 is clamped to 0."""

from collections.abc import Iterator

from akash_ext import Finding, OfferedNode, Remedy, Result
from akash_ext_inventory_gate import hardware, usage
from akash_ext_inventory_gate.counts import is_stale
from akash_ext_inventory_gate.scene import Scene
from akash_ext_inventory_gate.supply import Cause, shortage_cause
from akash_ext_inventory_gate.views import RESOURCES, View, side_by_side
from akash_ext_inventory_gate.wording import (
    RESTART_ADVICE,
    RESTART_BY_HAND,
    amount,
    noun,
    pod_names,
)

_WRAPPED = 2**63
_STALE = Cause("stale-count", "The operator's allocatable is out of date.", RESTART_ADVICE)
_DEAD_PODS = Cause("dead-pods", "Pods that have ended are still counted.", usage.DEAD_PODS_ADVICE)
_SHRUNK = Cause(
    "node-shrunk",
    "The pods on the node ask for more than it now has.",
    "Find out why the node's allocatable fell. The count recovers as leases end.",
)
_MISCOUNT = Cause(
    "miscount",
    "Kubernetes shows no such use, so the operator has miscounted.",
    f"It may pass with the next change of pods. If it lasts, run {RESTART_BY_HAND}.",
)


def check_wrapped(view: View, scene: Scene) -> Iterator[Result]:
    if not (offered := view.offered):
        return
    for resource in RESOURCES:
        printed = getattr(offered.available, resource)
        limit = getattr(offered.allocatable, resource) if offered.allocatable else _WRAPPED
        if not 0 <= printed <= min(limit, _WRAPPED - 1):
            yield _impossible(view, offered, resource, scene)


def check_clamped(view: View, scene: Scene) -> Iterator[Result]:
    if not (counted := view.counted) or counted.allocated.fits_in(counted.allocatable):
        return
    for resource, (allocatable, allocated) in side_by_side(counted.allocatable, counted.allocated):
        wraps = view.offered and getattr(view.offered.available, resource) >= _WRAPPED
        if allocated <= allocatable or wraps:
            continue
        cause = _cause(view, resource, allocatable, scene)
        yield Finding(
            code="count-clamped",
            severity="warning",
            node=view.name,
            key=resource,
            message=f"The inventory operator counts {amount(resource, allocatable - allocated)} "
            f"free on {view.title}. From v0.10.6 /status shows that as 0. {cause.text}",
            advice=cause.advice,
            details=_details(resource, allocatable - allocated, cause),
            sources=("inventory",),
            confirm_after=scene.confirm,
        )


def _impossible(view: View, offered: OfferedNode, resource: str, scene: Scene) -> Finding:
    printed, signed = getattr(offered.available, resource), offered.signed_available(resource)
    allocatable = getattr(offered.allocatable, resource) if offered.allocatable else None
    cause = _cause(view, resource, allocatable, scene)
    if signed is None:
        reading = f"{printed} for available {noun(resource)}: a negative count, wrapped and rounded"
    elif signed == printed:
        limit = "" if allocatable is None else f", of {amount(resource, allocatable)} allocatable"
        reading = f"{amount(resource, printed)} available{limit}"
    else:
        reading = f"{amount(resource, signed)} available, wrapped to {printed}"
    remedies: tuple[Remedy, ...] = ()
    if cause is _DEAD_PODS and view.node:
        remedies = usage.removal_of_dead_pods(view.node, scene)
    return Finding(
        code="count-impossible",
        severity="critical",
        node=view.name,
        key=resource if view.name else f"{view.title}/{resource}",
        message=f"For {view.title}, /status shows {reading}. {cause.text}",
        advice=cause.advice,
        details=_details(resource, signed, cause),
        sources=("provider",),
        remedies=remedies,
    )


def _details(resource: str, available: int | None, cause: Cause) -> dict[str, object]:
    details = {"resource": resource, "available": available, "cause": cause.name}
    return {**details, "gpus_unsellable": True} if resource == "gpu" else dict(details)


def _cause(view: View, resource: str, counted: int | None, scene: Scene) -> Cause:
    if not (node := view.node):
        return _unexplained(resource)
    actual, used, dead = (
        getattr(side, resource) for side in (view.allocatable, node.used, node.dead)
    )
    if resource == "gpu" and used > actual:
        foreign = hardware.foreign_gpu_pods(node)
        if used - sum(pod.requests.gpu for pod in foreign) <= actual:
            text = (
                f"GPUs are held by a workload that is not Akash's: {', '.join(pod_names(foreign))}."
            )
            return Cause("foreign-workload", text, usage.FOREIGN_ADVICE)
        return shortage_cause(node)
    if used > actual:
        return _SHRUNK
    if counted is not None and counted < actual and is_stale(resource, actual, counted):
        return _STALE
    if resource == "gpu" and not actual and hardware.registered(node):
        return shortage_cause(node)
    if dead:
        return _DEAD_PODS
    if resource == "gpu" and actual < hardware.registered(node):
        return shortage_cause(node)
    return _MISCOUNT if scene.has_all_pods else _unexplained(resource)


def _unexplained(resource: str) -> Cause:
    usual = "dead pods that are still counted, or a miscount by the inventory operator"
    if resource == "gpu":
        usual = "a downed device plugin, an unhealthy GPU, dead pods, or a non-Akash workload"
    return Cause(
        "unknown",
        f"The usual causes are {usual}.",
        "Run akash-ext check against the cluster, or add its nodes and pods as files.",
    )
