"""The diagnosis of an exit or a waiting pod, in the light of what other plugins have found."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext import Cluster, Diagnosis, Exit, Finding, Lease, Pod
from akash_ext_pod_status.exit_causes import TELL_THE_PROVIDER, why_ended
from akash_ext_pod_status.waiting_causes import is_unschedulable, why_waiting

# The driver logs a lost card after its own time-outs, by when a program on it may have died.
_LOGGED_LATE = timedelta(seconds=6)
# For a fault that does not say when it began: how old an exit may be when it is first diagnosed,
# and when its diagnosis is corrected.
_UNDATED_EXPLAINS, _UNDATED_CORRECTS = timedelta(hours=1), timedelta(minutes=1)
LIKELY_REASON = "That is the likely reason for this failure."
_HAS_RUN = (None, "Error", "Completed")
_DID_NOT_START = ("StartError", "ContainerCannotRun")
_GPU_FAULT = Diagnosis(
    cause="A GPU on the provider's node has a fault.",
    side="provider",
    next_step=TELL_THE_PROVIDER,
)


def diagnose_exit(exit: Exit, lease: Lease, cluster: Cluster, now: datetime) -> Diagnosis:
    """Keeps a stored diagnosis, unless it is our own and a GPU fault now explains the exit."""
    if exit.diagnosis and exit.diagnosed_by:
        return exit.diagnosis
    return _fault_behind_exit(exit, lease, cluster, now) or exit.diagnosis or why_ended(exit)


def diagnose_waiting(pod: Pod, cluster: Cluster) -> Diagnosis | None:
    diagnosis = why_waiting(pod)
    if diagnosis and is_unschedulable(pod):
        about = ("pod-unplaceable", pod.namespace, pod.service)
        closer = (f.for_tenant for f in cluster.findings if (f.code, f.namespace, f.key) == about)
        return next(closer, None) or diagnosis
    if diagnosis and diagnosis.side == "unknown" and pod.limits.gpu:
        faults = _faults_on(pod.node, cluster)
        return _blame(faults[0]) if faults else diagnosis
    return diagnosis


def _fault_behind_exit(
    exit: Exit, lease: Lease, cluster: Cluster, now: datetime
) -> Diagnosis | None:
    if not _gpu_could_cause(exit):
        return None
    faults = [fault for fault in _faults_on(exit.node, cluster) if _came_first(fault, exit, now)]
    # A container that did not start has met the driver, which one lost card breaks for all.
    if exit.reason in _HAS_RUN:
        faults = [fault for fault in faults if _may_have_had_the_card(fault, exit, lease, cluster)]
    return _blame(faults[0]) if faults else None


def _faults_on(node: str | None, cluster: Cluster) -> list[Finding]:
    """Returns the node's GPU faults, a card's fault before a storm, which is only a symptom."""
    faults = (f for f in cluster.findings if f.impact.gpu_fault and node and f.node == node)
    return sorted(faults, key=lambda fault: (fault.impact.only_symptom, fault.id))


def _gpu_could_cause(exit: Exit) -> bool:
    if not exit.limits.gpu or exit.oom == "yes" or exit.failed_probe:
        return False
    if exit.rejected_pods:
        return exit.reason == "UnexpectedAdmissionError"
    has_another_cause = any(sign != "driver-broken" for sign in exit.signs)
    return exit.reason in (*_HAS_RUN, *_DID_NOT_START) and not has_another_cause


def _came_first(fault: Finding, exit: Exit, now: datetime) -> bool:
    if began := fault.impact.since:
        # The driver sends no SIGKILL, so a kill just before the log line had another sender.
        may_lead = not fault.impact.only_symptom and exit.exit_code != 137
        return exit.at >= (began - _LOGGED_LATE if may_lead else began)
    if not exit.diagnosis:
        return now - exit.at <= _UNDATED_EXPLAINS
    return now - exit.at <= _UNDATED_CORRECTS and exit.exit_code != 137


def _may_have_had_the_card(fault: Finding, exit: Exit, lease: Lease, cluster: Cluster) -> bool:
    """False if the agent's copy of the kubelet's allocations has the pod on other cards only."""
    node = cluster.nodes.get(exit.node or "")
    cards = node.agent.cards if node and node.agent else ()
    uids = {pod.uid for pod in lease.pods if pod.name == exit.pod and not pod.ended}
    had = {card.pci for card in cards if uids.intersection(card.pod_uids)}
    if fault.impact.only_symptom:
        # A storm names no card. If this pod's had failed, the agent would report that.
        return not had and not (cards and exit.diagnosis)
    failed = fault.impact.pci
    # A fault of a switch, or of no named card, may reach any of them.
    if all(card.pci != failed for card in cards) or failed in had:
        return True
    if f"{lease.namespace}/{exit.pod}" in fault.impact.pods_on_card:
        return True
    # The kubelet forgets a pod's cards when the pod ends. That is no reason to change a diagnosis.
    return not had and not (exit.diagnosis and not uids)


def _blame(fault: Finding) -> Diagnosis:
    offered = fault.for_tenant
    diagnosis = offered if offered and offered.side != "tenant" else _GPU_FAULT
    return replace(diagnosis, cause=f"{diagnosis.cause} {LIKELY_REASON}")
