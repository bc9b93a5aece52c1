"""Finding the exits in a pod's status, each under an id that stays the same."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from sys import intern

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from akash_ext.api.facts import Exit, Pod, Resources
from akash_ext.clock import real_time
from akash_ext.sources.kubernetes.pod_spec import image_of, is_sidecar, limits_of, spec_of
from akash_ext.sources.kubernetes.shapes import ContainerStatus, Phase, PodObject
from akash_ext.sources.redaction import quotable
from akash_ext.text import clip, printable

UNDATED = datetime(1970, 1, 1, tzinfo=UTC)
# Longer than a busy kubelet takes to write a pod's status (up to 17 s), and shorter than a reboot.
_STATUS_DELAY = timedelta(seconds=30)
_REJECTED = re.compile("UnexpectedAdmissionError|NodeAffinity|OutOf")
# After one of these phrases, the runtime quotes the tenant's command, mount or user. A path that is
# named like a driver error must not count as one.
_QUOTES_THE_TENANT = re.compile(r"exec: |exec /|error mounting|chdir to cwd|to find user")
_ABOUT_THE_COMMAND = {
    "wrong-architecture": re.compile("exec format error"),
    "command-not-found": re.compile("executable file not found|no such file or directory"),
    "command-not-executable": re.compile("permission denied|is a directory"),
}
_ABOUT_THE_RUNTIME = {
    "wrong-architecture": re.compile("exec format error"),
    "cuda-too-new": re.compile("unsatisfied condition: cuda|requirement error"),
    "driver-broken": re.compile(
        r"nvml error|driver/library version mismatch|driver not loaded|driver error"
        r"|nvidia-container-cli: (initialization|detection|device) error|libnvidia-ml\.so"
        r"|unresolvable cdi devices"
    ),
    "out-of-memory-at-start": re.compile("oom-killed|memory limit too low"),
}
# With any other reason the message is whatever the tenant's code wrote.
_WRITTEN_BY_THE_RUNTIME = ("StartError", "ContainerCannotRun")


def kubelet_text(message: str | None) -> str | None:
    # A storm repeats one message thousands of times.
    return intern(clip(printable(message.strip()), 600)) if message else None


def short_id(container_id: str) -> str:
    return container_id.rpartition("/")[2][:12]


def pod_ending(pod: PodObject) -> tuple[str | None, str | None]:
    """Returns the reason and message if the pod was ended from outside, as by an eviction."""
    status = pod.status
    # The node controller sets `NodeLost` on pods that may still be running.
    if status.reason and (status.phase == "Failed" or status.reason == "Evicted"):
        return status.reason, kubelet_text(status.message)
    for condition in status.conditions:
        disrupted = condition.type == "DisruptionTarget" and condition.status == "True"
        if disrupted and (pod.metadata.deletion_timestamp or status.phase == "Failed"):
            return condition.reason, kubelet_text(condition.message)
    return None, None


def exits_of(
    pod: PodObject, service: str, limits: Resources, subject: ContainerStatus | None
) -> tuple[Exit, ...]:
    """Returns the pod's exits: oldest first for each container, and those of `subject` last."""
    status = pod.status
    reason, message = pod_ending(pod)
    containers = [*status.init_container_statuses, *status.container_statuses]
    if not reason and not any(c.state.terminated or c.last_state.terminated for c in containers):
        return ()
    blank = Exit(
        id="",
        service=service or (subject.name if subject else pod.metadata.name),
        pod=pod.metadata.name,
        node=pod.spec.node_name,
        limits=limits,
        image=image_of(spec_of(pod.spec, subject)),
        at=_last_known_time(pod),
    )
    is_rejected = bool(reason and _REJECTED.match(reason)) or "Pod was rejected" in (message or "")
    if is_rejected and subject and _was_lost_in_a_reboot(subject.state.terminated):
        # A kubelet re-admits its pods when it starts, but the reboot had already ended this one.
        reason = None
    # Containers stop when an update or the lease's end deletes their pod. That is no failure.
    stopped_from_outside = bool(reason or pod.metadata.deletion_timestamp)
    exits = [
        exit
        for container in sorted(containers, key=lambda container: container is subject)
        for exit in _container_exits(pod, blank, container, stopped_from_outside)
    ]
    if reason and _is_over(pod, reason, subject):
        readmission_failed_at = _failed_readmission_time(pod) if is_rejected else None
        never_ran = is_rejected and not (readmission_failed_at or any(map(_has_run, containers)))
        ending = blank if never_ran or not subject else _with_last_run(pod, blank, subject)
        exits.append(
            replace(
                ending,
                id=_exit_id(pod),
                at=readmission_failed_at or ending.at,
                reason=intern(reason),
                message=message,
                rejected_pods=int(never_ran),
            )
        )
    return tuple(exits)


def with_inferred_exit(pod: Pod, previous: Pod | None) -> Pod:
    """Adds the exit behind a restart for which the status has no last state.

    If a replacement is slow to start, the kubelet's garbage collection may delete the old container
    before its end is reported. Only the restart count then shows that it ended. `previous` is None
    for a pod that we see for the first time, as when akash-ext starts.
    """
    if pod.exits or (previous and pod.container != previous.container):
        return pod
    if previous and pod.restart_count <= previous.restart_count:
        inferred = tuple(exit for exit in previous.exits if exit.is_inferred)
        return replace(pod, exits=inferred) if inferred else pod
    if not (pod.restart_count and pod.container_id and pod.running_since):
        return pod
    if previous and not (previous.container_id and previous.running_since):
        return pod
    exit = Exit(
        id=f"{pod.uid}-restart-{pod.restart_count}",
        is_inferred=True,
        service=pod.service or pod.container or pod.name,
        pod=pod.name,
        at=pod.running_since,
        container=pod.container,
        container_id=previous.container_id if previous else "",
        sidecar=pod.sidecar,
        node=pod.node,
        started_at=previous.running_since if previous else None,
        restarted_at=pod.running_since,
        restart_count=pod.restart_count,
        limits=pod.container_limits or pod.limits,
        image=(previous or pod).image,
    )
    return replace(pod, exits=(exit,))


def _failed_readmission_time(pod: PodObject) -> datetime | None:
    """Returns the time of the rejection, if the kubelet had admitted this pod earlier.

    A rejection after a reboot may erase the container statuses, so the pod looks as if it never
    ran. Its `startTime` survives, though, and is then much older than the kubelet's last write.
    """
    status = pod.status
    if status.container_statuses or not status.start_time:
        return None
    writes = pod.metadata.managed_fields or ()
    written_at = max((w.time for w in writes if w.manager == "kubelet" and w.time), default=UNDATED)
    return written_at if written_at - _last_known_time(pod) > _STATUS_DELAY else None


def _with_last_run(pod: PodObject, blank: Exit, subject: ContainerStatus) -> Exit:
    """Returns the exit of a whole pod, with the code and times of its main container."""
    if not subject.state.terminated:
        return blank
    exit = _from_termination(pod, blank, subject, subject.state.terminated)
    restarts = max(0, exit.restart_count - _is_synthesized(subject.last_state.terminated))
    return replace(exit, limits=blank.limits, sidecar=False, restart_count=restarts)


def _has_run(container: ContainerStatus) -> bool:
    """Returns whether the container ever started.

    For one that did not, the kubelet synthesizes a termination, but no last state.
    """
    ended = container.state.terminated
    really_ended = ended is not None and not _is_synthesized(ended)
    return really_ended or bool(container.state.running or container.last_state.terminated)


def _was_lost_in_a_reboot(end: Phase | None) -> bool:
    return end is not None and end.reason == "Unknown"


def _is_over(pod: PodObject, reason: str, subject: ContainerStatus | None) -> bool:
    # A node that has stopped answering never reports that its containers have stopped too.
    if pod.status.phase in ("Failed", "Succeeded") or reason == "DeletionByTaintManager":
        return True
    return subject is not None and subject.state.terminated is not None


def _is_synthesized(last_state: Phase | None) -> bool:
    """Returns whether the kubelet synthesized this state.

    During an eviction it may invent a last state and a restart for a container that it has lost
    track of.
    """
    return last_state is not None and last_state.reason == "ContainerStatusUnknown"


def _container_exits(
    pod: PodObject, blank: Exit, container: ContainerStatus, stopped_from_outside: bool
) -> Iterator[Exit]:
    now, before = container.state, container.last_state.terminated
    found = []
    if before and not (stopped_from_outside and _is_synthesized(before)):
        successor = now.running or now.terminated
        # A replacement container that failed to start has only a finish time.
        restarted_at = successor and (
            real_time(successor.started_at) or real_time(successor.finished_at)
        )
        exit = _from_termination(pod, blank, container, before)
        found.append(replace(exit, restarted_at=restarted_at))
    if now.terminated and not stopped_from_outside:
        found.append(_from_termination(pod, blank, container, now.terminated))
    return filter(_is_a_failure, found)


def _is_a_failure(exit: Exit) -> bool:
    """Returns whether the exit counts as a failure.

    An init container may succeed, and a reboot counts only once, for the service's own container.
    """
    if exit.sidecar:
        return exit.reason not in ("Unknown", "ContainerStatusUnknown")
    return exit.exit_code != 0 or not exit.init


def _from_termination(pod: PodObject, blank: Exit, container: ContainerStatus, end: Phase) -> Exit:
    started_at, finished_at = real_time(end.started_at), real_time(end.finished_at)
    spec = spec_of(pod.spec, container)
    return replace(
        blank,
        id=_exit_id(pod, container.name, end.container_id, started_at, finished_at),
        container=container.name,
        container_id=short_id(end.container_id),
        image=image_of(spec),
        limits=limits_of(spec) if spec.name else blank.limits,
        has_probe=spec.liveness_probe is not None or spec.startup_probe is not None,
        sidecar=is_sidecar(pod.spec, spec, blank.service),
        init=any(container is other for other in pod.status.init_container_statuses),
        exit_code=end.exit_code,
        reason=end.reason and intern(end.reason),
        signs=signs_in(end.reason, end.message),
        started_at=started_at,
        finished_at=finished_at,
        at=finished_at or blank.at,
        restart_count=container.restart_count,
    )


def _exit_id(pod: PodObject, *parts: object) -> str:
    metadata = pod.metadata
    identity = (metadata.uid or f"{metadata.namespace}/{metadata.name}", *parts)
    return blake2b("|".join(map(str, identity)).encode(), digest_size=8).hexdigest()


def _last_known_time(pod: PodObject) -> datetime:
    times = [condition.last_transition_time for condition in pod.status.conditions]
    times += [pod.status.start_time, pod.metadata.creation_timestamp]
    return max(filter(None, map(real_time, times)), default=UNDATED)


def signs_in(reason: str | None, message: Raw) -> tuple[str, ...]:
    """Returns the names of the known phrases in a termination message.

    Only names are kept, so that the message itself cannot leak. `message` is raw JSON, and is
    decoded only if the container runtime wrote it.
    """
    if reason not in _WRITTEN_BY_THE_RUNTIME:
        return ()
    try:
        text = msgspec.json.decode(message, type=str).lower()
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ()
    quote = _QUOTES_THE_TENANT.search(text)
    own_words, quoted = (text[: quote.start()], text[quote.start() :]) if quote else (text, "")
    signs = _matching_phrases(_ABOUT_THE_RUNTIME, own_words)
    return signs or (
        _matching_phrases(_ABOUT_THE_COMMAND, quoted)[:1] if quoted.startswith("exec") else ()
    )


def _matching_phrases(phrases: dict[str, re.Pattern[str]], text: str) -> tuple[str, ...]:
    return tuple(name for name, phrase in phrases.items() if phrase.search(text))


def runtime_error(container: ContainerStatus) -> str | None:
    """Returns the runtime's message if it cannot start the container, never the program's own."""
    state, last = container.state, container.last_state
    for phase in () if state.running else (state.waiting, state.terminated, last.terminated):
        if phase and phase.message and phase.reason != "CrashLoopBackOff":
            if phase is not state.waiting and phase.reason not in _WRITTEN_BY_THE_RUNTIME:
                return None
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                return quotable(msgspec.json.decode(phase.message, type=str))
    return None
