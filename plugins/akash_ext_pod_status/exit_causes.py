"""Why a container or a whole pod ended, from its exit code, its reason and the runtime's signs."""

import re
from datetime import timedelta

from msgspec.structs import replace

from akash_ext import Diagnosis, Exit, Resources, format_amount

MEMORY_KEY = "resources.memory.size"
_STORAGE_KEY = "resources.storage"
TELL_THE_PROVIDER = "Nothing in your SDL needs to change. Tell the provider, or deploy elsewhere."
_READ_LOGS = "Read the service's logs, then correct its image, command, args or env in the SDL."
_NATIVE_CRASH = "Look in the logs for the failing library, and try another image version."
_ASK_PROVIDER = "Nothing in your SDL needs to change. If it happens again, tell the provider."
_RAISE_MEMORY = f"Raise {MEMORY_KEY} in the SDL and deploy anew, or use less memory."
_IF_NEAR_THE_LIMIT = (
    f"If its memory use was near the limit, raise {MEMORY_KEY} in the SDL and deploy anew."
)
_CHECK_PROBE = "Look in the logs for why it stopped answering. If it did not, tell the provider."
# A busy node can take 2 s to notice that a binary never ran, and Kubernetes gives whole seconds.
_AT_ONCE = timedelta(seconds=3)

# By Linux's numbers, which the `signal` module gives only on Linux.
_SIGNAL_NAMES = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT "
    "CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)
_SIGNALS = {128 + number: f"SIG{name}" for number, name in enumerate(_SIGNAL_NAMES.split(), 1)}

_NOT_FOUND = Diagnosis(
    cause="The command was not found in the image.",
    side="tenant",
    next_step="Correct the service's command in the SDL, or add the program to the image.",
)
_NOT_EXECUTABLE = Diagnosis(
    cause="The command could not be run: it is not executable.",
    side="tenant",
    next_step="Correct the service's command in the SDL, or make the file executable in the image.",
)
_BY_CODE = {
    0: Diagnosis(
        cause="The program finished without an error, and a service that finishes is run again.",
        side="tenant",
        next_step="Give it a command in the SDL that keeps running, or close the deployment.",
    ),
    126: _NOT_EXECUTABLE,
    127: _NOT_FOUND,
    132: Diagnosis(
        cause="The program used an instruction that this CPU lacks (SIGILL).",
        side="tenant",
        next_step="Use an image built for a plainer CPU, such as one without AVX-512.",
    ),
    134: Diagnosis(
        cause="The program aborted itself (SIGABRT), as after a failed assertion.",
        side="tenant",
        next_step=_NATIVE_CRASH,
    ),
    135: Diagnosis(
        cause="The program crashed with a bus error (SIGBUS), often from a full /dev/shm.",
        side="tenant",
        next_step="Add or enlarge a storage volume of class ram at /dev/shm in the SDL.",
    ),
    136: Diagnosis(
        cause="The program crashed on an arithmetic error (SIGFPE).",
        side="tenant",
        next_step=_NATIVE_CRASH,
    ),
    139: Diagnosis(
        cause="The program crashed with a segmentation fault (SIGSEGV).",
        side="tenant",
        next_step=_NATIVE_CRASH,
    ),
    143: Diagnosis(
        cause="The program was told to stop (SIGTERM), by its own code or from the node.",
        side="unknown",
        next_step="If the logs show no shutdown of its own, ask the provider what ran at the time.",
    ),
}
# When it cannot run a binary, runc exits with 1 or 255 and says why only in the container's log.
_FAILED_AT_ONCE = Diagnosis(
    cause="The program exited with an error as soon as it started. Its arguments may be wrong, "
    "or the image may be built for another CPU architecture.",
    side="tenant",
    next_step="Read the service's logs. If they say 'exec format error', build the image for "
    "linux/amd64, and give a start script a #! line.",
)
_BY_SIGN = {
    "command-not-found": _NOT_FOUND,
    "command-not-executable": _NOT_EXECUTABLE,
    "cuda-too-new": Diagnosis(
        cause="The image needs a newer CUDA than this node's driver supports.",
        side="tenant",
        next_step="Set image in the SDL to one built on an older CUDA, or pick another provider.",
    ),
    "driver-broken": Diagnosis(
        cause="The container could not start because the node's NVIDIA driver is broken.",
        side="provider",
        next_step=TELL_THE_PROVIDER,
    ),
    "wrong-architecture": Diagnosis(
        cause="The command is not built for this node's CPU architecture.",
        side="tenant",
        next_step="Build the image for linux/amd64, and give a start script a #! line.",
    ),
    "out-of-memory-at-start": Diagnosis(
        cause="The memory limit is too low for the container to start.",
        side="tenant",
        next_step=f"Raise {MEMORY_KEY} in the SDL and deploy anew.",
    ),
}
_NOT_STARTED = Diagnosis(
    cause="The container runtime could not start the container.",
    side="unknown",
    next_step="Check command and the mounts in the SDL. If they are right, tell the provider.",
)
_BY_REASON = {
    "StartError": _NOT_STARTED,
    "ContainerCannotRun": _NOT_STARTED,
    # What containerd says of every container that was running when the machine went down.
    "Unknown": Diagnosis(
        cause="The node rebooted, or its container runtime was restarted.",
        side="provider",
        next_step=_ASK_PROVIDER,
    ),
    "ContainerStatusUnknown": Diagnosis(
        cause="The node lost track of the container, as after a reboot or an eviction. "
        "Its exit code is a placeholder, and no sign of a lack of memory.",
        side="unknown",
        next_step="If it happens again, ask the provider what happened on the node at that time.",
    ),
}
_CONTAINER_REASONS = (None, "Error", "Completed", "OOMKilled", *_BY_REASON)
_NOT_REPORTED = Diagnosis(
    cause="The container was restarted, and the node did not report how it had ended.",
    side="unknown",
    next_step="If it happens again, ask the provider what happened on the node at that time.",
)
_NOT_SHOWN = Diagnosis(
    cause="The input does not show why.",
    side="unknown",
    next_step="Ask the provider for the pod's description, which has the exit code.",
)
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


def why_ended(exit: Exit) -> Diagnosis:
    if not is_containers_own(exit):
        return _why_pod_ended(exit)
    diagnosis = _why_container_ended(exit)
    if exit.init and not exit.sidecar:
        cause = f"The init container {exit.container} failed. {diagnosis.cause}"
        return replace(diagnosis, cause=cause)
    return diagnosis


def is_containers_own(exit: Exit) -> bool:
    """Whether a container ended, as opposed to its whole pod being evicted or rejected."""
    of_a_container = exit.exit_code is not None or exit.container is not None
    return exit.reason in _CONTAINER_REASONS and of_a_container


def is_not_shown(exit: Exit) -> bool:
    """Whether the input only shows that a container has ended, as `kubectl get pods` does."""
    unexplained = exit.reason in (None, "Error", "ContainerStatusUnknown") and not exit.oom_kill
    has_no_code = exit.container is not None and exit.exit_code is None
    return unexplained and has_no_code and not exit.is_inferred


def _why_container_ended(exit: Exit) -> Diagnosis:
    if is_not_shown(exit):
        return _NOT_SHOWN
    if exit.sidecar:
        return _why_sidecar_ended(exit)
    if exit.oom_kill:
        return why_killed(exit.oom_kill, exit.limits)
    if exit.failed_probe:
        cause = f"The kubelet stopped the container because its {exit.failed_probe} probe failed."
        return Diagnosis(cause=cause, side="unknown", next_step=_CHECK_PROBE)
    if exit.is_inferred:
        return _NOT_REPORTED
    if exit.reason == "OOMKilled" or (exit.exit_code, exit.reason) == (137, "Error"):
        return _why_sigkill(exit)
    by_sign = next((diagnosis for sign, diagnosis in _BY_SIGN.items() if sign in exit.signs), None)
    return by_sign or _BY_REASON.get(exit.reason or "") or _by_code(exit)


def why_killed(scope: str, limits: Resources) -> Diagnosis:
    """Explain an OOM kill that the kernel log shows."""
    if scope == "node":
        cause = (
            "The provider's machine ran out of memory, and the kernel killed a process of yours."
        )
        return Diagnosis(cause=cause, side="provider", next_step=_ASK_PROVIDER)
    cause = f"The kernel killed a process at your memory limit{limit(limits, 'memory')}."
    return Diagnosis(cause=cause, side="tenant", next_step=_RAISE_MEMORY)


def sidecar_trouble(container: str | None, what_happened: str) -> Diagnosis:
    cause = f"The container {container}, which the provider adds to your pod, {what_happened}."
    return Diagnosis(cause=cause, side="provider", next_step=_ASK_PROVIDER)


def _why_sidecar_ended(exit: Exit) -> Diagnosis:
    if exit.oom != "yes":
        return sidecar_trouble(exit.container, "stopped")
    if exit.oom_kill == "node":
        return sidecar_trouble(exit.container, "was killed when the machine ran out of memory")
    own_limit = f"its own memory limit{limit(exit.limits, 'memory')}"
    return sidecar_trouble(exit.container, f"ran out of memory at {own_limit}")


def _why_sigkill(exit: Exit) -> Diagnosis:
    memory = f"the memory limit{limit(exit.limits, 'memory')}"
    if exit.reason == "OOMKilled":
        # Kubernetes gives the same reason when the whole node runs out of memory.
        cause = f"The container ran out of memory and was killed, most likely at {memory}."
        return Diagnosis(cause=cause, side="tenant", next_step=_RAISE_MEMORY)
    if exit.oom_ruled_out:
        cause = "The container was killed with SIGKILL. The kernel logged no out-of-memory kill."
        next_step = "If the logs do not show what sent the signal, ask the provider."
    elif exit.has_probe:
        cause = f"The container was killed with SIGKILL, which can mean that it reached {memory}."
        next_step = _IF_NEAR_THE_LIMIT
    else:
        cause = f"The container was killed, probably at {memory}; SIGKILL can have other senders."
        next_step = _IF_NEAR_THE_LIMIT
    if exit.has_probe:
        cause += " The kubelet also sends SIGKILL after a failed liveness probe."
    return Diagnosis(cause=cause, side="unknown", next_step=next_step)


def _by_code(exit: Exit) -> Diagnosis:
    code = exit.exit_code
    if code in _BY_CODE:
        return _BY_CODE[code]
    if code in _SIGNALS:
        cause = f"The program was ended by the signal {_SIGNALS[code]}."
        return Diagnosis(cause=cause, side="unknown", next_step=_READ_LOGS)
    if code in (1, 255) and exit.ran_for is not None and exit.ran_for <= _AT_ONCE:
        return _FAILED_AT_ONCE
    return Diagnosis(
        cause="The program exited with an error of its own.", side="tenant", next_step=_READ_LOGS
    )


def _why_pod_ended(exit: Exit) -> Diagnosis:
    """Matches the kubelet's message and never quotes it: it can name other pods on the node."""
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
            next_step=f"Raise the size under {_STORAGE_KEY} in the SDL and deploy anew, "
            "or write to a persistent volume.",
        )
    if shm := _OVER_SHM_LIMIT.match(message):
        size = f" of {shm[1]}" if shm[1] else ""
        return Diagnosis(
            cause=f"The pod was evicted for overfilling its shared memory (shm) volume{size}.",
            side="tenant",
            next_step=f"Raise the size of the class ram volume under {_STORAGE_KEY} in the SDL "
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
        next_step=f"Compare its disk use with {_STORAGE_KEY} in the SDL, then ask the provider.",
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


def limit(limits: Resources, resource: str) -> str:
    """` of 16Gi`, to follow the word "limit"; nothing where the pod has none."""
    amount = limits.as_dict()[resource]
    return f" of {format_amount(resource, amount)}" if amount else ""
