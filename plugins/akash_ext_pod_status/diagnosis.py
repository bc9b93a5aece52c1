"""The diagnosis of an exit or a waiting pod, in the light of what other plugins have found."""

from datetime import datetime

from msgspec.structs import replace

from akash_ext import Cluster, Diagnosis, Exit, Lease, Pod
from akash_ext_pod_status.container_causes import CONTAINER_REASONS, why_container_ended
from akash_ext_pod_status.gpu_faults import fault_behind_exit, fault_behind_waiting
from akash_ext_pod_status.pod_causes import why_pod_ended
from akash_ext_pod_status.waiting_causes import is_unschedulable, why_waiting


def diagnose_exit(exit: Exit, lease: Lease, cluster: Cluster, now: datetime) -> Diagnosis:
    """Keep a stored diagnosis. Only our own changes, when a GPU fault is found to explain it."""
    if exit.diagnosis and exit.diagnosed_by:
        return exit.diagnosis
    if diagnosis := fault_behind_exit(exit, lease, cluster, now) or exit.diagnosis:
        return diagnosis
    if not is_containers_own(exit):
        return why_pod_ended(exit)
    diagnosis = why_container_ended(exit)
    if exit.init and not exit.sidecar:
        return replace(
            diagnosis, cause=f"The init container {exit.container} failed. {diagnosis.cause}"
        )
    return diagnosis


def diagnose_waiting(pod: Pod, cluster: Cluster) -> Diagnosis | None:
    diagnosis = why_waiting(pod)
    if diagnosis and is_unschedulable(pod):
        about = ("pod-unplaceable", pod.namespace, pod.service)
        closer = (f.for_tenant for f in cluster.findings if (f.code, f.namespace, f.key) == about)
        return next(closer, None) or diagnosis
    if diagnosis and diagnosis.side == "unknown":
        return fault_behind_waiting(pod, cluster) or diagnosis
    return diagnosis


def is_containers_own(exit: Exit) -> bool:
    """Whether a container ended, as opposed to its whole pod being evicted or rejected."""
    of_a_container = exit.exit_code is not None or exit.container is not None
    return exit.reason in CONTAINER_REASONS and of_a_container
