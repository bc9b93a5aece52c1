"""Checks what the inventory operator counts as in use, and the negative counts that result.

Ordinary leases skew these counts, so none of these findings asks for a restart.
"""

from collections import Counter
from collections.abc import Iterator

from akash_ext import (
    DeleteDeadPods,
    Finding,
    Impact,
    Node,
    OfferedNode,
    Pod,
    Remedy,
    Result,
    format_resource,
    listed,
)
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.context import (
    RESOURCES,
    CheckContext,
    NodeComparison,
    is_significant,
    side_by_side,
)
from akash_ext_inventory_gate.counts import is_stale
from akash_ext_inventory_gate.device_plugin import Cause, shortage_cause

_FOREIGN_ADVICE = (
    "Do not mix other GPU workloads with leases: they can take a GPU between a bid and its lease. "
    "Move the workload, or exclude its node in the inventory operator's config."
)
_NOTABLE_SHARE = 0.05
_PODS_IN_DETAILS = 20


def check_dead_pods(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    if not (node := compared.for_rent) or not (node.dead or node.dead_pods):
        return
    allocated = compared.counted.allocated if compared.counted else node.requested + node.dead
    # What running pods use is not for rent anyway, however many pods have ended.
    sides = side_by_side(
        node.dead, allocated - node.requested, compared.allocatable - node.requested
    )
    blocked = {resource: min(amounts) for resource, amounts in sides if min(amounts) > 0}
    notable = any(
        is_significant(resource, size, getattr(compared.allocatable, resource), _NOTABLE_SHARE)
        for resource, size in blocked.items()
    )
    if notable or node.dead_pods:
        amounts = ", ".join(format_resource(resource, size) for resource, size in blocked.items())
        # From v0.6.7 the inventory operator forgets rejected pods whenever it relists pods.
        keep = "keep" if compared.counted or not node.rejections else "may keep"
        message = f"Pods that have ended {keep} {amounts} on {compared.title} from being sold."
        if not blocked:
            message = f"Pods that have ended are left on {compared.title}. They take up nothing."
        yield Finding(
            code="dead-pods-counted",
            title="Pods that have ended still take up capacity"
            if blocked
            else "Ended pods are left",
            severity="warning" if notable else "info",
            node=compared.name,
            message=message,
            advice=_dead_pods_advice(compared.title),
            impact=Impact(gpus_missing="gpu" in blocked),
            details=blocked,
            confirm_after=context.confirm,
            remedies=_removal_of_dead_pods(node, context),
        )


def _dead_pods_advice(node: str) -> str:
    return (
        "Add delete-dead-pods to actions.allow, which keeps the tenants' exit history. Or run "
        f"`kubectl delete pods -A --field-selector status.phase=Failed,spec.nodeName={node}`."
    )


def _removal_of_dead_pods(node: Node, context: CheckContext) -> tuple[Remedy, ...]:
    """Returns the remedy. A faulty node must be cordoned first, or its GPUs would be rented."""
    if not node.dead_pods:
        return ()
    times = [pod.created_at for pod in node.rejections if pod.created_at]
    still_rejecting = context.within(context.grace, max(times, default=None))
    if still_rejecting or node.name in context.faulty_nodes:
        return (DeleteDeadPods(only_while_cordoned=True),) if node.unschedulable else ()
    return (DeleteDeadPods(),)


def check_foreign_workloads(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    node = compared.for_rent
    if node and (pods := hardware.foreign_gpu_pods(node)):
        gpus, names = sum(pod.requests.gpu for pod in pods), _names(pods)
        yield Finding(
            code="foreign-gpu-workload",
            title="A workload outside Akash uses GPUs",
            severity="warning",
            node=compared.name,
            message=f"A workload that is not Akash's holds {format_resource('gpu', gpus)} on "
            f"{compared.title}: {listed(names)}.",
            advice=_FOREIGN_ADVICE,
            details={"pods": names[:_PODS_IN_DETAILS], "gpus": gpus},
            confirm_after=context.confirm,
        )


def check_allocated(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    node, counted = compared.for_rent, compared.counted
    if not node or not counted or counted.allocated == node.requested or not context.has_all_pods:
        return
    sides = side_by_side(counted.allocated, node.requested, node.dead, compared.allocatable)
    for resource, (allocated, used, dead, allocatable) in sides:
        most = used + dead + (_room_for_ram_volumes(node) if resource == "memory" else 0)
        error = allocated - min(max(allocated, used), most)
        if not is_significant(resource, abs(error), allocatable, _NOTABLE_SHARE):
            continue
        yield Finding(
            code="usage-miscounted",
            title="The inventory operator miscounts what is in use",
            severity="warning" if resource == "gpu" else "info",
            node=compared.name,
            key=resource,
            message=f"The inventory operator counts {format_resource(resource, abs(error))} "
            f"{'more' if error > 0 else 'less'} in use on {compared.title} than its pods ask for."
            + _duplicate_names_note(node),
            advice="It may pass with the next change of pods. "
            f"If it lasts, run {context.restart_command}.",
            details={
                "resource": resource,
                "difference": error,
                "gpus_unsellable": resource == "gpu" and error < 0,
            },
            impact=Impact(only_miscounted=True),
            sources=("kubernetes", "inventory"),
            confirm_after=context.confirm,
        )


def _names(pods: list[Pod]) -> list[str]:
    return sorted(f"{pod.namespace}/{pod.name}" for pod in pods)


def _room_for_ram_volumes(node: Node) -> int:
    """Returns the most that RAM volumes can add to the inventory operator's memory count.

    In a lease's pod they raise only the limit, not the request.
    """
    return sum(max(0, pod.limits.memory - pod.requests.memory) for pod in node.lease_pods)


def _duplicate_names_note(node: Node) -> str:
    names = Counter(pod.name for pod in node.lease_pods)
    if any(count > 1 for count in names.values()):
        return " Pods of different leases share a name there, and it mixes those up."
    return ""


_NOUNS = {"gpu": "GPUs", "cpu": "CPUs", "memory": "memory", "storage": "ephemeral storage"}
_DEAD_PODS = "dead-pods"
_SHRUNK = Cause(
    "node-shrunk",
    "The pods on the node ask for more than it now has.",
    "Find out why the node's allocatable fell. The count recovers as leases end.",
)


def check_wrapped(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    """Reports a negative count that `/status` shows wrapped around, as before v0.10.6."""
    if not (offered := compared.offered):
        return
    for resource in RESOURCES:
        if offered.is_impossible(resource):
            yield _impossible(compared, offered, resource, context)


def check_clamped(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    """Reports a negative count that `/status` shows as 0, as from v0.10.6."""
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
            title="More is counted in use than a node has",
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
        noun = _NOUNS[resource]
        reading = f"{printed} for available {noun}: a negative count, wrapped and rounded"
    elif signed == printed:
        reading = f"{format_resource(resource, printed)} available"
        if allocatable is not None:
            reading += f", of {format_resource(resource, allocatable)} allocatable"
    else:
        reading = f"{format_resource(resource, signed)} available, wrapped to {printed}"
    remedies: tuple[Remedy, ...] = ()
    if cause.name == _DEAD_PODS and compared.node:
        remedies = _removal_of_dead_pods(compared.node, context)
    return Finding(
        code="count-impossible",
        title="The provider offers an impossible amount",
        severity="critical",
        node=compared.name,
        key=resource if compared.name else f"{compared.title}/{resource}",
        message=f"For {compared.title}, /status shows {reading}. {cause.text}",
        advice=cause.advice,
        details=_details(resource, signed, cause),
        sources=("provider",),
        # A device plugin that restarts causes this too. By then a stale count has its remedy.
        alert_after=2 * context.confirm,
        remedies=remedies,
    )


def _details(resource: str, available: int | None, cause: Cause) -> dict[str, object]:
    details: dict[str, object] = {"resource": resource, "available": available, "cause": cause.name}
    if resource == "gpu":
        details["gpus_unsellable"] = True
    return details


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
            text = f"GPUs are used by a workload that is not Akash's: {listed(_names(foreign))}."
            return Cause("foreign-workload", text, _FOREIGN_ADVICE)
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
        text = "Pods that have ended are still counted."
        return Cause(_DEAD_PODS, text, _dead_pods_advice(compared.title))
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
