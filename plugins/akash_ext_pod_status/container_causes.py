"""Why a container ended, from its exit code, its reason and the runtime's signs."""

from datetime import timedelta

from akash_ext import Diagnosis, Exit, Resources
from akash_ext_pod_status.wording import MEMORY_KEY, limit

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
        next_step="Nothing in your SDL needs to change. Tell the provider, or deploy elsewhere.",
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
CONTAINER_REASONS = (None, "Error", "Completed", "OOMKilled", *_BY_REASON)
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


def is_not_shown(exit: Exit) -> bool:
    """Whether the input only shows that a container has ended, as `kubectl get pods` does."""
    unexplained = exit.reason in (None, "Error", "ContainerStatusUnknown") and not exit.oom_kill
    has_no_code = exit.container is not None and exit.exit_code is None
    return unexplained and has_no_code and not exit.is_inferred


def why_container_ended(exit: Exit) -> Diagnosis:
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
