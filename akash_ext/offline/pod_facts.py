"""Merges a pod's object, description, table row and Events into one fact."""

import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from akash_ext.api.facts import UNNAMED_NAMESPACE, UNNAMED_POD, Exit, LoggedError, Pod
from akash_ext.labels import SERVICE
from akash_ext.offline.merging import Event, Saved
from akash_ext.offline.tables import POD_ENDED, replica_set_of, service_of
from akash_ext.sources.kubernetes.exits import UNDATED, kubelet_text
from akash_ext.sources.kubernetes.pod_events import FAILED_PROBE, KEEPS_FROM_STARTING
from akash_ext.sources.kubernetes.pods import AKASH_POD, is_system, pod_from
from akash_ext.sources.kubernetes.shapes import (
    ContainerState,
    ContainerStatus,
    Metadata,
    Owner,
    Phase,
    PodObject,
    PodStatus,
)
from akash_ext.sources.redaction import LEASE_NAMESPACE, fit_to_show, quotable

_Key = tuple[str, str]
# Event reasons that the pod's status already shows, or that only follow from another Event.
_COVERED_REASONS = (
    "FailedScheduling",
    "BackOff",
    "Failed",
    "ExceededGracePeriod",
    *KEEPS_FROM_STARTING,
)


def all_pods(saved: Saved, provider_namespace: str) -> list[Pod]:
    """Returns the pods given as objects, then the pods known only from text."""
    if not (saved.described_pods or saved.events):
        return saved.pods
    namespaces = _namespaces_by_pod(saved)
    named = {pod.metadata.name for pod in saved.described_pods} - {UNNAMED_POD}
    # If the input names only one pod, lines that grep left without a name belong to that pod.
    unnamed = named.pop() if len(named) == 1 else UNNAMED_POD

    def key(namespace: str | None, name: str) -> _Key:
        name = unnamed if name == UNNAMED_POD else name
        default = provider_namespace if AKASH_POD.match(name) else UNNAMED_NAMESPACE
        return namespace or namespaces.get(name) or default, name

    events_by_pod: dict[_Key, list[Event]] = defaultdict(list)
    for event in saved.events:
        if event.kind == "pod":
            events_by_pod[key(event.namespace, event.name)].append(event)
    snapshots: dict[_Key, list[PodObject]] = defaultdict(list)
    for pod in saved.described_pods:
        snapshots[key(pod.metadata.namespace, pod.metadata.name)].append(pod)
    for at, events in events_by_pod.items():
        if not snapshots[at] and (status := _status_from_events(events)):
            snapshots[at].append(PodObject(Metadata(name=at[1]), status=status))

    whole = [
        _with_events(pod, events_by_pod.get((pod.namespace, pod.name), [])) for pod in saved.pods
    ]
    for known in whole:
        snapshots.pop((known.namespace, known.name), None)
    return whole + [
        _best(seen, at, events_by_pod.get(at, [])) for at, seen in snapshots.items() if seen
    ]


def other_warnings(saved: Saved, pods: list[Pod]) -> Iterator[LoggedError]:
    """Yields the Warning Events that no pod's state accounts for."""
    known = {pod.name: pod for pod in pods}
    scheduled = {event.name for event in saved.events if event.reason == "Scheduled"}
    for event in saved.events:
        pod = known.get(event.name) if event.kind == "pod" else None
        is_covered = event.reason in _COVERED_REASONS or POD_ENDED.fullmatch(event.reason)
        is_over = event.reason == "FailedScheduling" and event.name in scheduled
        if not event.warning or is_over or (is_covered and (pod or event.name == UNNAMED_POD)):
            continue
        namespace = event.namespace or (pod.namespace if pod else "")
        is_own = event.kind == "node" or is_system(namespace, "")
        yield LoggedError(
            program="kubernetes",
            text=quotable(f"{event.reason}: {event.message}", of_tenant=not is_own),
            subject=fit_to_show(f"{event.kind}/{event.name}"),
            namespace=fit_to_show(namespace) or None,
        )


def _namespaces_by_pod(saved: Saved) -> dict[str, str]:
    """Returns the namespace of each pod for which any part of the input gives one."""
    namespaces = {pod.name: pod.namespace for pod in saved.pods}
    namespaces |= {
        p.metadata.name: p.metadata.namespace for p in saved.described_pods if p.metadata.namespace
    }
    for event in saved.events:
        placed = re.match(r"Successfully assigned ([\w-]+)/", event.message)
        if namespace := event.namespace or (placed and placed[1]):
            namespaces.setdefault(event.name, namespace)
            namespaces.setdefault(replica_set_of(event.name) or event.name, namespace)
    names = [event.name for event in saved.events]
    names += [pod.metadata.name for pod in saved.described_pods]
    # A pod's own namespace comes last, and so overrules that of its ReplicaSet.
    return {
        name: namespaces[known]
        for name in names
        for known in (replica_set_of(name), name)
        if known and known in namespaces
    }


def _best(snapshots: list[PodObject], at: _Key, events: list[Event]) -> Pod:
    facts = [_fact(pod, at, events) for pod in reversed(snapshots)]
    best = max(facts, key=_relevance)
    node = best.node or next((fact.node for fact in facts if fact.node), None)
    return replace(best, node=node, restart_count=max(fact.restart_count for fact in facts))


def _relevance(pod: Pod) -> tuple[bool, bool, bool]:
    """Ranks a pod's snapshots. A thread shows it before and after the fix; the fault wins."""
    return bool(pod.exits) or not pod.ready, any(e.exit_code for e in pod.exits), bool(pod.image)


def _status_from_events(events: list[Event]) -> PodStatus | None:
    """Returns the faulty status that Events alone imply, if any. Their order is unknown."""
    reasons = {event.reason for event in events}
    messages = " ".join(event.message for event in events if event.reason in ("Failed", "BackOff"))
    container = ContainerStatus()
    if any(map(POD_ENDED.fullmatch, reasons)):
        return PodStatus(phase="Failed")
    if failed := re.search(
        r"Error: (failed to (?:create containerd task|start container).*)", messages
    ):
        message = Raw(msgspec.json.encode(failed[1]))
        container.state.terminated = Phase(reason="StartError", message=message)
    elif "restarting failed container" in messages:
        container.state.waiting = Phase(reason="CrashLoopBackOff")
        container.last_state = ContainerState(terminated=Phase())
    elif "Started" in reasons:
        return None
    elif messages:
        is_image = re.search("pull|Pull", messages)
        container.state.waiting = Phase(
            reason="ErrImagePull" if is_image else "CreateContainerError"
        )
    elif reasons.intersection(KEEPS_FROM_STARTING):
        container.state.waiting = Phase(reason="ContainerCreating")
    else:
        return PodStatus() if "FailedScheduling" in reasons and "Scheduled" not in reasons else None
    return PodStatus(container_statuses=[container])


def _fact(pod: PodObject, at: _Key, events: list[Event]) -> Pod:
    metadata, status = pod.metadata, pod.status
    metadata.namespace, metadata.name = at
    namespace, labels = metadata.namespace, metadata.labels or {}
    bare = pod_from(pod)
    is_own = is_system(namespace, bare.name, bare.controller_kind, bare.image)
    if not is_own and (namespace == UNNAMED_NAMESPACE or LEASE_NAMESPACE.fullmatch(namespace)):
        metadata.labels = {SERVICE: service_of(metadata.name), **labels}
    if not metadata.owner_references and (owner := replica_set_of(metadata.name)):
        metadata.owner_references = [Owner("ReplicaSet", owner, controller=True)]
    for event in events:
        if status.phase == "Failed" and not status.message and POD_ENDED.fullmatch(event.reason):
            status.reason, status.message = event.reason, event.message
        elif placed := re.match(r"Successfully assigned \S+ to ([\w.-]+)", event.message):
            pod.spec.node_name = pod.spec.node_name or placed[1]
    # A description lists a pod's containers even before they are created.
    if status.phase == "Pending" and not pod.spec.node_name:
        status.container_statuses = [c for c in status.container_statuses if c.state.waiting]
    fact = pod_from(pod)
    exits = tuple(_without_guesses(exit, fact) for exit in fact.exits)
    is_unscheduled = any((c.type, c.status) == ("PodScheduled", "False") for c in status.conditions)
    reason = fact.reason or ("Unschedulable" if is_unscheduled else None)
    return _with_events(replace(fact, exits=exits, reason=reason), events)


def _without_guesses(exit: Exit, pod: Pod) -> Exit:
    # The kubelet reports a restart that never happened for a container that it has lost.
    is_synthetic = exit.reason == "ContainerStatusUnknown"
    # A restart count without a time also counts the exits, including this one.
    is_counted = exit.restarted_at is None and (exit.reason is None or pod.ready)
    if is_synthetic or is_counted:
        exit = replace(exit, restart_count=max(0, exit.restart_count - 1))
    # Text may give no time but the pod's start, which can be long before its end.
    return exit if exit.finished_at else replace(exit, at=UNDATED)


def _with_events(pod: Pod, events: list[Event]) -> Pod:
    """Adds what only Events say: which probe failed, and why a pod cannot start."""
    kills = (FAILED_PROBE.match(event.message) for event in events if event.reason == "Killing")
    exit, kill = pod.last_exit, next(filter(None, kills), None)
    if kill and exit and exit.reason in (None, "Error", "Completed"):
        pod = replace(pod, exits=(*pod.exits[:-1], replace(exit, failed_probe=kill[2])))
    failure = next((event.message for event in events if event.reason == "Failed"), None)
    if failure and not pod.service and is_system(pod.namespace, pod.name):
        pod = replace(pod, runtime_error=pod.runtime_error or quotable(failure))
    if pod.phase != "Pending" or pod.message:
        return pod
    for event in reversed(events):
        if event.reason == "FailedScheduling" and not pod.node and not pod.waiting_reason:
            return replace(pod, reason="Unschedulable", message=kubelet_text(event.message))
        if event.reason in KEEPS_FROM_STARTING and pod.waiting_reason:
            return replace(pod, message=kubelet_text(event.message))
    return pod
