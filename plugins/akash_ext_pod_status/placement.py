"""Why the scheduler finds no node for a tenant's pod."""

from collections.abc import Container, Iterator, Sequence
from datetime import timedelta
from typing import Literal

from msgspec import Struct

from akash_ext import (
    Cluster,
    Diagnosis,
    Finding,
    Impact,
    LeaseTimeout,
    Node,
    Pod,
    Resources,
    counted,
    format_amount,
    format_resource,
    listed,
)

_Cause = Literal[
    "taken-out", "node-closed", "gpus-unavailable", "fragmentation", "shortage", "no-such-node",
    "other",
]  # fmt: skip

# A pod waits a moment whenever its predecessor is still shutting down.
_PASSING = timedelta(seconds=5)
POD_STARTS = timedelta(seconds=45)
"""A rolling update or a restarting device plugin delays a pod for less than this."""
_NODES_SHOWN = 3
_ORDER = ("gpu", "cpu", "memory", "storage")
_UNITS = {"gpu": "GPU", "cpu": "CPU"}
_WAIT_OR_MOVE = "If it stays so, the provider closes the lease {}. Be ready to deploy elsewhere."
_ASK_FOR_LESS = f"Ask for less for each replica, if you can. {_WAIT_OR_MOVE}"
_ADVICE: dict[_Cause, str] = {
    "taken-out": "Fix that node's fault, which usually takes a reboot, or make room on another.",
    "node-closed": "Bring that node back, or make room on another.",
    "gpus-unavailable": "If that lasts, read the log of the device plugin on that node.",
    "fragmentation": "Free the missing resource on one node. Moving a pod restarts its workload.",
    "shortage": "Add capacity or wait for a lease to end, and check that the inventory is right.",
    "no-such-node": "Check the nodes' labels, which the inventory operator writes.",
    "other": "Look at the pod's volumes and affinity with kubectl describe.",
}


class _Reason(Struct, frozen=True):
    cause: _Cause
    text: str
    """Names nodes and amounts, which `/status` shows to anyone, and no lease."""
    because_of: str | None = None
    """The cordoned or faulty node that would have taken the pod."""
    less_would_fit: bool = False


def unplaceable_findings(cluster: Cluster) -> Iterator[Finding]:
    nodes = [node for node in cluster.nodes.values() if node.name and node.allocatable]
    if not nodes or not cluster.pending_pods:
        return
    # Replicas are alike, and so are many leases.
    reasons: dict[object, _Reason] = {}
    faulty = cluster.faulty_nodes
    services = {(p.namespace, p.service): p for p in sorted(cluster.pending_pods, key=_age)}
    for pod in services.values():
        if (shape := (pod.requests, pod.required_labels, pod.node_terms)) not in reasons:
            reasons[shape] = _explain(pod, nodes, faulty)
        yield _finding(pod, reasons[shape], cluster.lease_deadline)


def _age(pod: Pod) -> tuple[float, str]:
    return pod.created_at.timestamp() if pod.created_at else 0, pod.name


def _finding(pod: Pod, reason: _Reason, timeout: LeaseTimeout) -> Finding:
    wanted = f" ({_needs(pod.requests)})" if pod.requests else ""
    scheduler = f"; the scheduler says: {pod.message}" if pod.message else ""
    return Finding(
        code="pod-unplaceable",
        title="No node has room for a tenant's pod",
        severity="warning",
        message=f"{pod.service or pod.name}{wanted} cannot be placed: {reason.text}"
        + (scheduler if reason.cause == "other" else ""),
        advice=_ADVICE[reason.cause],
        namespace=pod.namespace,
        key=pod.service,
        details={"cause": reason.cause, "requests": pod.requests.as_dict()}
        | ({"because_of": reason.because_of} if reason.because_of else {}),
        impact=Impact(lease_at_risk=True),
        confirm_after=_PASSING,
        alert_after=POD_STARTS,
        for_tenant=Diagnosis(
            cause=f"The provider cannot place this pod{wanted}: {reason.text}.",
            side="provider",
            next_step=(_ASK_FOR_LESS if reason.less_would_fit else _WAIT_OR_MOVE).format(timeout),
        ),
    )


def _explain(pod: Pod, nodes: Sequence[Node], faulty: Container[str]) -> _Reason:
    suited = [node for node in nodes if node.suits(pod) or _may_have_lost_labels(node)]
    if not suited:
        missing = [key for key in pod.required_labels if all(key not in n.labels for n in nodes)]
        return _Reason("no-such-node", f"no node has {listed(missing or pod.required_labels)}")
    usable = [(node, node.free or Resources()) for node in suited if node.takes_pods]
    if open_to_it := [node.name or "" for node, _ in usable if node.fits(pod)]:
        text = f"there is room on {listed(open_to_it, _NODES_SHOWN)}, so something else holds it"
        return _Reason("other", text)
    others = _shortfalls(pod, usable)
    # A node of unknown size may fit any pod, which is nothing to tell a tenant.
    known = (node for node in suited if node.expected_gpus or not pod.requests.gpu)
    fitting = (node for node in known if not node.takes_pods and node.would_fit(pod))
    if closed := sorted(fitting, key=lambda node: not node.held):
        text = f"{closed[0].name} has room but {_why_unavailable(closed[0])}"
        cause: _Cause = "taken-out" if closed[0].held else "node-closed"
        return _Reason(cause, "; ".join([text, *others]), closed[0].name)
    if short := next((node for node, _ in usable if _fits_with_all_gpus(pod, node)), None):
        text = (
            f"{short.name} has room, but its device plugin is not offering "
            f"{counted(_missing_gpus(short), 'GPU')}: it is starting, or finds a card unhealthy"
        )
        return _Reason("gpus-unavailable", text, short.name if short.name in faulty else None)
    # The GPUs that a broken node has lost may be the very ones that the pod needs.
    broken = (node for node in suited if node.held or node.name in faulty)
    blamed = next((node.name for node in broken if _fits_with_all_gpus(pod, node)), None)
    ours = [f"{node.name} {_why_unavailable(node)}" for node in suited if node.held][:_NODES_SHOWN]
    total = sum((room.floored() for _, room in usable), Resources())
    if not usable:
        text = "; ".join(f"{node.name} {_why_unavailable(node)}" for node in suited[:_NODES_SHOWN])
        return _Reason("taken-out" if ours else "node-closed", text, blamed)
    nodes_text = "; ".join([*others, *ours])
    # A tenant cannot ask for less than one GPU.
    less = not pod.requests.gpu or any(room.gpu > 0 for _, room in usable)
    if pod.requests.fits_in(total):
        text = f"enough is free in all, but not on one node: {nodes_text}"
        return _Reason("fragmentation", text, blamed, less)
    return _Reason("shortage", f"too little is free in all: {nodes_text}", blamed, less)


def _fits_with_all_gpus(pod: Pod, node: Node) -> bool:
    return pod.requests.fits_in((node.free or Resources()) + Resources(gpu=_missing_gpus(node)))


def _missing_gpus(node: Node) -> int:
    offered = (node.allocatable or Resources()).gpu + sum(node.other_gpus.values())
    return max(0, node.expected_gpus - offered)


def _may_have_lost_labels(node: Node) -> bool:
    """The inventory operator strips a node that is down or cordoned. Ours are on record."""
    return not node.akash_labels and (node.unschedulable or not node.ready)


def _shortfalls(pod: Pod, rooms: list[tuple[Node, Resources]]) -> list[str]:
    def distance(entry: tuple[Node, Resources]) -> tuple[int, bool]:
        short = _lacking(pod.requests, entry[1])
        return len(short), "gpu" in short

    nearest = sorted(rooms, key=distance)[:_NODES_SHOWN]
    texts = [f"{node.name} {_shortfall(pod.requests, room)}" for node, room in nearest]
    if rest := len(rooms) - len(nearest):
        texts.append(f"nor is there room on {counted(rest, 'other node')}")
    return texts


def _why_unavailable(node: Node) -> str:
    if node.held:
        return "was taken out of service for a fault"
    if not node.ready:
        return "is down"
    return "is cordoned" if node.unschedulable else "is tainted"


def _lacking(wanted: Resources, free: Resources) -> list[str]:
    need, have = wanted.as_dict(), free.floored().as_dict()
    return [name for name in _ORDER if need[name] > have[name]]


def _needs(wanted: Resources) -> str:
    need = wanted.as_dict()
    return listed([format_resource(name, need[name]) for name in _ORDER if need[name]])


def _shortfall(wanted: Resources, free: Resources) -> str:
    """As in "has 1 GPU free but 8 of the 16 CPUs", or "has the CPUs but no GPU"."""
    need, have, short = wanted.as_dict(), free.floored().as_dict(), _lacking(wanted, free)
    lacks = listed([_lack(name, have[name], need[name]) for name in short])
    if need["gpu"] and "gpu" not in short:
        return f"has {format_resource('gpu', have['gpu'])} free but {lacks}"
    if need["cpu"] and "cpu" not in short:
        return f"has the CPUs but {lacks}"
    return f"has {lacks}"


def _lack(resource: str, have: int, need: int) -> str:
    if not have:
        return f"no {_UNITS.get(resource, resource)}"
    return f"{format_amount(resource, have)} of the {format_resource(resource, need)}"
