"""Why a pod that has not ended cannot start."""

import re
from typing import NamedTuple

from akash_ext import Diagnosis, Pod
from akash_ext_pod_status.exit_causes import MEMORY_KEY, TELL_THE_PROVIDER, limit, sidecar_trouble


class NodeFault(NamedTuple):
    cause: str
    admin_advice: str


_NOT_PULLED = Diagnosis(
    cause="The image cannot be pulled: its name or tag is wrong, it is private, "
    "or the registry is refusing this provider.",
    side="tenant",
    next_step="Check image and credentials in the SDL. If they are right, tell the provider.",
)
_NOT_CREATED = Diagnosis(
    cause="The node cannot create the container.",
    side="unknown",
    next_step="Check that the image or the SDL names a command. If so, tell the provider.",
)
_BY_WAITING_REASON = {
    "ErrImagePull": _NOT_PULLED,
    "ImagePullBackOff": _NOT_PULLED,
    "ErrImageNeverPull": _NOT_PULLED,
    "RegistryUnavailable": _NOT_PULLED,
    "SignatureValidationFailed": _NOT_PULLED,
    "InvalidImageName": Diagnosis(
        cause="The image cannot be pulled: its name is not valid.",
        side="tenant",
        next_step="Correct image in the SDL.",
    ),
    "ImageInspectError": Diagnosis(
        cause="The node cannot read its copy of the image.",
        side="provider",
        next_step="Nothing in your SDL needs to change. Tell the provider.",
    ),
    "CreateContainerError": _NOT_CREATED,
    "CreateContainerConfigError": _NOT_CREATED,
}
_SANDBOX_OUT_OF_MEMORY = re.compile(r"(?i)sandbox.*(OOM-killed|memory limit too low)")
# These are matched against the kubelet's Event, since the pod's status gives no reason.
_BY_KUBELETS_WORDS = {
    r'no runtime for "nvidia"|RuntimeHandler "nvidia"': NodeFault(
        "The node cannot make the pod's sandbox: its containerd has no nvidia runtime, "
        "so no GPU pod starts there.",
        "See on the node: containerd config dump | grep nvidia. If it has none, run "
        "nvidia-ctk runtime configure --runtime=containerd, and restart containerd.",
    ),
    r"(?i)sandbox.*(network|\bcni\b)": NodeFault(
        "The node cannot make the pod's sandbox: its network plugin fails.",
        "Look at the network plugin's pod on the node: kubectl get pods -A -o wide",
    ),
    r"(?i)sandbox": NodeFault(
        "The node's container runtime cannot make the pod's sandbox.",
        "Read its log on the node: journalctl -u containerd",
    ),
    r"(?i)volume": NodeFault(
        "The node cannot attach or mount the pod's volume.",
        "Look at the volume: kubectl get pvc,volumeattachments -A",
    ),
}
_NODE_OUT_OF_MEMORY = NodeFault(
    "The provider's machine ran out of memory, and the kernel killed the pod's sandbox.",
    "Find out what used the node's memory: journalctl -k | grep -i oom",
)
# The scheduler's own words count the provider's nodes and quote their taints.
_OBSTACLES = {
    "Insufficient nvidia.com/gpu": "too few free GPUs",
    "Insufficient amd.com/gpu": "too few free GPUs",
    "Insufficient cpu": "too little free CPU",
    "Insufficient memory": "too little free memory",
    "Insufficient ephemeral-storage": "too little free disk",
    "PersistentVolumeClaim": "its persistent volume is not ready",
    "volume node affinity": "its persistent volume is on another node",
    "were unschedulable": "a node is closed to new pods",
    "untolerated taint": "a node is closed to new pods",
}


def is_unschedulable(pod: Pod) -> bool:
    return pod.node is None and pod.reason == "Unschedulable"


def why_waiting(pod: Pod) -> Diagnosis | None:
    if pod.ended or pod.deleting:
        return None
    if is_unschedulable(pod):
        return _unschedulable(pod.message or "")
    if _sandbox_hit_the_limit(pod):
        return Diagnosis(
            cause=f"The memory limit{limit(pod.limits, 'memory')} is too low for the pod to start: "
            "the kernel killed its sandbox.",
            side="tenant",
            next_step=f"Raise {MEMORY_KEY} in the SDL and deploy anew.",
        )
    if fault := node_fault(pod):
        return Diagnosis(cause=fault.cause, side="provider", next_step=TELL_THE_PROVIDER)
    diagnosis = _BY_WAITING_REASON.get(pod.waiting_reason or "")
    return (
        sidecar_trouble(pod.container, "cannot start") if diagnosis and pod.sidecar else diagnosis
    )


def node_fault(pod: Pod) -> NodeFault | None:
    if _sandbox_hit_the_limit(pod):
        return None
    if pod.sandbox_oom_kill:
        return _NODE_OUT_OF_MEMORY
    if pod.waiting_reason not in ("ContainerCreating", "PodInitializing") or not pod.message:
        return None
    return next((f for sign, f in _BY_KUBELETS_WORDS.items() if re.search(sign, pod.message)), None)


def _sandbox_hit_the_limit(pod: Pod) -> bool:
    if kill := pod.sandbox_oom_kill:
        return kill.scope == "limit"
    return bool(pod.waiting_reason and _SANDBOX_OUT_OF_MEMORY.search(pod.message or ""))


def _unschedulable(message: str) -> Diagnosis:
    found = dict.fromkeys(words for phrase, words in _OBSTACLES.items() if phrase in message)
    obstacles = f": {'; '.join(found)}" if found else ""
    return Diagnosis(
        cause=f"The pod is unschedulable, as no node of this provider can take it{obstacles}.",
        side="provider",
        next_step="Tell the provider. If it lasts, deploy the same SDL elsewhere.",
    )
