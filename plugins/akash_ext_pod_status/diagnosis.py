"""The diagnosis of an exit or a waiting pod, in the light of what other plugins have found."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext import Cluster, Diagnosis, Exit, Finding, Lease, Pod
from akash_ext_pod_status.container_causes import CONTAINER_REASONS, why_container_ended
from akash_ext_pod_status.pod_causes import why_pod_ended
from akash_ext_pod_status.waiting_causes import is_unschedulable, why_waiting

# A program often dies before the node's agent has reported the fault that killed it.
_FAULT_MAY_FOLLOW = timedelta(minutes=10)
# An exit that is first seen long afterwards has nothing to do with a fault that is open now.
_FAULT_MAY_EXPLAIN = timedelta(hours=1)
# A fault that is only suspected makes no node faulty, but may well explain an exit.
_NODE_FAULTS = ("gpu-fault", "pod-storm")
_GPU_FAULT = Diagnosis(
    cause="A GPU on the provider's node has a fault.",
    side="provider",
    next_step="Nothing in your SDL needs to change. Tell the provider, or deploy elsewhere.",
)


def diagnose_exit(exit: Exit, lease: Lease, cluster: Cluster, now: datetime) -> Diagnosis:
    """Another plugin's stands. So does ours, unless a fault comes to light just after the exit."""
    if exit.diagnosis and exit.diagnosed_by:
        return exit.diagnosis
    window = _FAULT_MAY_FOLLOW if exit.diagnosis else _FAULT_MAY_EXPLAIN
    fault = _fault_on(exit.node, cluster) if now - exit.at <= window else None
    if fault and _gpu_could_cause(exit) and not _had_only_other_cards(exit, lease, cluster):
        return _blame(fault)
    if exit.diagnosis:
        return exit.diagnosis
    said = why_container_ended(exit) if is_containers_own(exit) else why_pod_ended(exit)
    if exit.init and is_containers_own(exit):
        said = replace(said, cause=f"The init container {exit.container} failed. {said.cause}")
    if fault and fault.code == "gpu-fault":
        aside = "A GPU on the node has a fault too, which does not explain this."
        said = replace(said, cause=f"{said.cause} {aside}")
    return said


def diagnose_waiting(pod: Pod, cluster: Cluster) -> Diagnosis | None:
    said = why_waiting(pod)
    if said and is_unschedulable(pod):
        about = ("pod-unplaceable", pod.namespace, pod.service)
        closer = (f.for_tenant for f in cluster.findings if (f.code, f.namespace, f.key) == about)
        return next(closer, None) or said
    if said and said.side == "unknown" and pod.limits.gpu:
        fault = _fault_on(pod.node, cluster)
        return _blame(fault) if fault else said
    return said


def is_containers_own(exit: Exit) -> bool:
    """Whether the container ended and its pod stayed, to start it again."""
    of_a_container = exit.exit_code is not None or exit.container is not None
    return exit.reason in CONTAINER_REASONS and of_a_container


def _fault_on(node: str | None, cluster: Cluster) -> Finding | None:
    faults = [
        finding
        for finding in cluster.findings
        if finding.code in _NODE_FAULTS and node and finding.node == node
        if finding.severity != "info" or finding.details.get("common_cause")
    ]
    return min(faults, key=lambda fault: (_NODE_FAULTS.index(fault.code), fault.id), default=None)


def _gpu_could_cause(exit: Exit) -> bool:
    if not exit.limits.gpu or exit.oom == "yes":
        return False
    return is_containers_own(exit) or exit.reason == "UnexpectedAdmissionError"


def _had_only_other_cards(exit: Exit, lease: Lease, cluster: Cluster) -> bool:
    """Whether the kubelet's record has the pod on cards against which nothing is known."""
    node = cluster.nodes.get(exit.node or "")
    uids = {pod.uid for pod in lease.pods if pod.name == exit.pod}
    cards = node.agent.cards if node and node.agent else ()
    had = {card.pci for card in cards if uids.intersection(card.pod_uids)}
    faults = (f for f in cluster.findings if f.code == "gpu-fault" and f.node == exit.node)
    failed = {fault.details.get("pci") for fault in faults}
    # A fault of a switch, or of no named card, may reach any of them.
    is_placed = bool(failed) and failed <= {card.pci for card in cards}
    # A container that did not start has met the driver, which one lost card breaks for all.
    ran = exit.reason in (None, "Error", "Completed")
    return ran and is_placed and bool(had) and had.isdisjoint(failed)


def _blame(fault: Finding) -> Diagnosis:
    told = fault.for_tenant
    said = told if told and told.side != "tenant" else _GPU_FAULT
    return replace(said, cause=f"{said.cause} That is the likely reason for this failure.")
