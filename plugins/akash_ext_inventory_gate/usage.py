"""What the operator counts as in use. Ordinary leases skew it, so none of this restarts it."""

from collections import Counter
from collections.abc import Iterator

from akash_ext import DeleteDeadPods, Finding, Impact, Node, Remedy, Result, format_resource
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.comparison import NodeComparison, matters, side_by_side
from akash_ext_inventory_gate.context import CheckContext
from akash_ext_inventory_gate.wording import pod_names

DEAD_PODS_ADVICE = (
    "The action delete-dead-pods saves the history of tenants' ended pods and then deletes "
    "them. Delete other ended pods yourself. Restarting the inventory operator frees only what "
    "rejected pods hold, and only from v0.6.7."
)
FOREIGN_ADVICE = (
    "Do not mix other GPU workloads with leases: they can take a GPU between a bid and its lease. "
    "Move the workload, or exclude its node in the inventory operator's config."
)
_NOTABLE_SHARE = 0.05


def check_dead_pods(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    if not (node := compared.for_sale) or not node.dead:
        return
    allocated = compared.counted.allocated if compared.counted else node.requested + node.dead
    # What running pods have is not for sale anyway, however many pods have ended.
    sides = side_by_side(
        node.dead, allocated - node.requested, compared.allocatable - node.requested
    )
    held = {resource: min(amounts) for resource, amounts in sides if min(amounts) > 0}
    notable = any(
        matters(resource, size, getattr(compared.allocatable, resource), _NOTABLE_SHARE)
        for resource, size in held.items()
    )
    if notable or (held and node.dead_pods):
        amounts = ", ".join(format_resource(resource, size) for resource, size in held.items())
        # From v0.6.7 the operator forgets rejected pods whenever it lists a node's pods again.
        keep = "keep" if compared.counted or not node.rejections else "may keep"
        yield Finding(
            code="dead-pods-counted",
            severity="warning" if notable else "info",
            node=compared.name,
            message=f"Pods that have ended {keep} {amounts} on {compared.title} from being sold.",
            advice=DEAD_PODS_ADVICE,
            details=held,
            confirm_after=context.confirm,
            remedies=removal_of_dead_pods(node, context),
        )


def removal_of_dead_pods(node: Node, context: CheckContext) -> tuple[Remedy, ...]:
    """Deleting them would put a broken node on sale at once, so that waits for its cordon."""
    if not node.dead_pods:
        return ()
    times = [pod.created_at for pod in node.rejections if pod.created_at]
    still_rejecting = context.within(context.grace, max(times, default=None))
    if still_rejecting or node.name in context.faulty_nodes:
        return (DeleteDeadPods(only_while_cordoned=True),) if node.unschedulable else ()
    return (DeleteDeadPods(),)


def check_foreign_workloads(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    node = compared.for_sale
    if node and (pods := hardware.foreign_gpu_pods(node)):
        gpus, names = sum(pod.requests.gpu for pod in pods), pod_names(pods)
        yield Finding(
            code="foreign-gpu-workload",
            severity="warning",
            node=compared.name,
            message=f"A workload that is not Akash's holds {format_resource('gpu', gpus)} on "
            f"{compared.title}: {', '.join(names)}.",
            advice=FOREIGN_ADVICE,
            details={"pods": names, "gpus": gpus},
            confirm_after=context.confirm,
        )


def check_allocated(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    node, counted = compared.for_sale, compared.counted
    if not node or not counted or counted.allocated == node.requested or not context.has_all_pods:
        return
    sides = side_by_side(counted.allocated, node.requested, node.dead, compared.allocatable)
    for resource, (allocated, used, dead, allocatable) in sides:
        most = used + dead + (_room_for_ram_volumes(node) if resource == "memory" else 0)
        error = allocated - min(max(allocated, used), most)
        if not matters(resource, abs(error), allocatable, _NOTABLE_SHARE):
            continue
        yield Finding(
            code="usage-miscounted",
            severity="warning" if resource == "gpu" else "info",
            node=compared.name,
            key=resource,
            message=f"The inventory operator counts {format_resource(resource, abs(error))} "
            f"{'more' if error > 0 else 'less'} in use on {compared.title} than its pods ask for."
            + _namesakes(node),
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


def _room_for_ram_volumes(node: Node) -> int:
    """The operator counts them as memory in use. In a lease's pod they raise only the limit."""
    return sum(max(0, pod.limits.memory - pod.requests.memory) for pod in node.lease_pods)


def _namesakes(node: Node) -> str:
    names = Counter(pod.name for pod in node.lease_pods)
    if any(count > 1 for count in names.values()):
        return " Pods of different leases share a name there, and it mixes those up."
    return ""
