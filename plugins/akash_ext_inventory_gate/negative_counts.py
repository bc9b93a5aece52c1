"""More in use than is allocatable: the count wraps, or from v0.10.6 is clamped to 0."""

from collections.abc import Iterator

from akash_ext import Finding, OfferedNode, Remedy, Result, format_resource
from akash_ext_inventory_gate import hardware, usage
from akash_ext_inventory_gate.comparison import RESOURCES, NodeComparison, side_by_side
from akash_ext_inventory_gate.context import CheckContext
from akash_ext_inventory_gate.counts import is_stale
from akash_ext_inventory_gate.device_plugin import Cause, shortage_cause
from akash_ext_inventory_gate.wording import noun, pod_names

_DEAD_PODS = Cause("dead-pods", "Pods that have ended are still counted.", usage.DEAD_PODS_ADVICE)
_SHRUNK = Cause(
    "node-shrunk",
    "The pods on the node ask for more than it now has.",
    "Find out why the node's allocatable fell. The count recovers as leases end.",
)


def check_wrapped(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    if not (offered := compared.offered):
        return
    for resource in RESOURCES:
        if offered.is_impossible(resource):
            yield _impossible(compared, offered, resource, context)


def check_clamped(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    if not (counted := compared.counted) or counted.allocated.fits_in(counted.allocatable):
        return
    for resource, (allocatable, allocated) in side_by_side(counted.allocatable, counted.allocated):
        if allocated <= allocatable or (
            compared.offered and compared.offered.is_impossible(resource)
        ):
            continue
        cause = _cause(compared, resource, allocatable, context)
        yield Finding(
            code="count-clamped",
            severity="warning",
            node=compared.name,
            key=resource,
            message="The inventory operator counts "
            f"{format_resource(resource, allocatable - allocated)} "
            f"free on {compared.title}. From v0.10.6 /status shows that as 0. {cause.text}",
            advice=cause.advice,
            details=_details(resource, allocatable - allocated, cause),
            sources=("inventory",),
            confirm_after=context.confirm,
        )


def _impossible(
    compared: NodeComparison, offered: OfferedNode, resource: str, context: CheckContext
) -> Finding:
    printed, signed = getattr(offered.available, resource), offered.signed_available(resource)
    allocatable = getattr(offered.allocatable, resource) if offered.allocatable else None
    cause = _cause(compared, resource, allocatable, context)
    if signed is None:
        reading = f"{printed} for available {noun(resource)}: a negative count, wrapped and rounded"
    elif signed == printed:
        limit = (
            ""
            if allocatable is None
            else f", of {format_resource(resource, allocatable)} allocatable"
        )
        reading = f"{format_resource(resource, printed)} available{limit}"
    else:
        reading = f"{format_resource(resource, signed)} available, wrapped to {printed}"
    remedies: tuple[Remedy, ...] = ()
    if cause is _DEAD_PODS and compared.node:
        remedies = usage.removal_of_dead_pods(compared.node, context)
    return Finding(
        code="count-impossible",
        severity="critical",
        node=compared.name,
        key=resource if compared.name else f"{compared.title}/{resource}",
        message=f"For {compared.title}, /status shows {reading}. {cause.text}",
        advice=cause.advice,
        details=_details(resource, signed, cause),
        sources=("provider",),
        remedies=remedies,
    )


def _details(resource: str, available: int | None, cause: Cause) -> dict[str, object]:
    details = {"resource": resource, "available": available, "cause": cause.name}
    return {**details, "gpus_unsellable": True} if resource == "gpu" else dict(details)


def _cause(
    compared: NodeComparison, resource: str, counted: int | None, context: CheckContext
) -> Cause:
    if not (node := compared.node):
        return _unexplained(resource)
    actual, used, dead = (
        getattr(side, resource) for side in (compared.allocatable, node.requested, node.dead)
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
        return Cause(
            "stale-count", "The operator's allocatable is out of date.", context.restart_advice
        )
    if resource == "gpu" and not actual and hardware.registered(node):
        return shortage_cause(node)
    if dead:
        return _DEAD_PODS
    if resource == "gpu" and actual < hardware.registered(node):
        return shortage_cause(node)
    if not context.has_all_pods:
        return _unexplained(resource)
    return Cause(
        "miscount",
        "Kubernetes shows no such use, so the operator has miscounted.",
        f"It may pass with the next change of pods. If it lasts, run {context.restart_command}.",
    )


def _unexplained(resource: str) -> Cause:
    usual = "dead pods that are still counted, or a miscount by the inventory operator"
    if resource == "gpu":
        usual = "a downed device plugin, an unhealthy GPU, dead pods, or a non-Akash workload"
    return Cause(
        "unknown",
        f"The usual causes are {usual}.",
        "Run akash-ext check against the cluster, or add its nodes and pods as files.",
    )
