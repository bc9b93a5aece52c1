"""Why a whole pod was ended or turned away.

The kubelet's message is matched and never quoted: it can name other pods on the node.
"""

import re

from akash_ext import Diagnosis, Exit
from akash_ext_pod_status.wording import STORAGE_KEY, limit

_OVER_DISK_LIMIT = re.compile(
    r"Container \S+ exceeded its local ephemeral storage limit|Pod ephemeral local storage usage"
)
# The provider makes an emptyDir only for a volume of class `ram`.
_OVER_SHM_LIMIT = re.compile(r'Usage of EmptyDir volume "[^"]*" exceeds the limit(?: "(\w+)")?')
_NODE_RAN_LOW = re.compile(r"The node was low on resource: \[?([\w-]+)")
_SHORT_OF = {
    "memory": "memory",
    "ephemeral-storage": "disk space",
    "inodes": "inodes",
    "pids": "process ids",
}
_REJECTIONS = ("UnexpectedAdmissionError", "NodeAffinity", "OutOf")
_SHUT_DOWN = "The node was shut down or rebooted."
_PREEMPTED = "The pod was removed to make room for one of higher priority."
_PROVIDERS_DOING = {
    "Terminated": _SHUT_DOWN,
    "Shutdown": _SHUT_DOWN,
    "NodeShutdown": _SHUT_DOWN,
    "NodeLost": "The node stopped answering.",
    "DeletionByTaintManager": "The node stopped answering or was taken out of service.",
    "DeletionByPodGC": "The node was removed from the cluster.",
    "EvictionByEvictionAPI": "The provider evicted the pod, as when draining a node.",
    "PreemptionByScheduler": _PREEMPTED,
    "Preempting": _PREEMPTED,
}


def why_pod_ended(exit: Exit) -> Diagnosis:
    reason, message = exit.reason or "", exit.message or ""
    if reason in _PROVIDERS_DOING:
        return _providers(_PROVIDERS_DOING[reason])
    if reason in ("Evicted", "TerminationByKubelet"):
        return _evicted(exit, message)
    if exit.rejected_pods:
        return _providers(f"The node rejected the pod{_why_rejected(exit)}.")
    # A kubelet that starts admits its pods again, and may reject one that was running.
    if reason.startswith(_REJECTIONS) or message.startswith("Pod was rejected"):
        return _providers("The node rebooted or its kubelet restarted, and then rejected the pod.")
    return Diagnosis(
        cause="Kubernetes ended the pod.",
        side="unknown",
        next_step="Ask the provider, quoting the reason and the time.",
    )


def _evicted(exit: Exit, message: str) -> Diagnosis:
    if _OVER_DISK_LIMIT.match(message):
        disk = limit(exit.limits, "storage")
        return Diagnosis(
            cause=f"The pod was evicted for going over its disk limit{disk}. Its files are lost.",
            side="tenant",
            next_step=f"Raise the size under {STORAGE_KEY} in the SDL and deploy anew, "
            "or write to a persistent volume.",
        )
    if shm := _OVER_SHM_LIMIT.match(message):
        size = f" of {shm[1]}" if shm[1] else ""
        return Diagnosis(
            cause=f"The pod was evicted for overfilling its shared memory (shm) volume{size}.",
            side="tenant",
            next_step=f"Raise the size of the class ram volume under {STORAGE_KEY} in the SDL "
            "and deploy anew.",
        )
    if low := _NODE_RAN_LOW.match(message):
        short = _SHORT_OF.get(low[1], "resources")
        return _providers(f"The pod was evicted under node pressure: the node ran low on {short}.")
    if "The node had condition" in message:
        return _providers("The node rejected the pod because it is under disk or memory pressure.")
    if "node shutdown" in message:
        return _providers(_SHUT_DOWN)
    return Diagnosis(
        cause="The node evicted the pod.",
        side="unknown",
        next_step=f"Compare its disk use with {STORAGE_KEY} in the SDL, then ask the provider.",
    )


def _why_rejected(exit: Exit) -> str:
    if "no healthy devices" in (exit.message or "") and exit.limits.gpu:
        return " because its device plugin offered no GPU: it is starting, or finds them unhealthy"
    if exit.reason == "UnexpectedAdmissionError" and exit.limits.gpu:
        return " because it had no working GPU for it"
    if (exit.reason or "").startswith("OutOf"):
        return " because it had no room for it"
    if exit.reason == "NodeAffinity":
        return " because the node had lost a label that it needs, as after a cordon and a reboot"
    return ""


def _providers(cause: str) -> Diagnosis:
    return Diagnosis(
        cause=cause,
        side="provider",
        next_step="Nothing in your SDL needs to change. If the service does not come back, "
        "tell the provider or deploy elsewhere.",
    )
