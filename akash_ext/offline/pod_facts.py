"""Merges a pod's object, description, table row and Events into one fact."""

import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from akash_ext.api.facts import Exit, LoggedError, Pod
from akash_ext.labels import SERVICE
from akash_ext.offline.merging import Event, Saved
from akash_ext.offline.tables import (
    POD_ENDED,
    UNNAMED_NAMESPACE,
    UNNAMED_POD,
    replica_set_of,
    service_of,
)
from akash_ext.sources.kubernetes.exits import UNDATED, kubelet_text
from akash_ext.sources.kubernetes.pod_events import KEEPS_FROM_STARTING
from akash_ext.sources.kubernetes.pods import pod_from
from akash_ext.sources.kubernetes.shapes import (
    ContainerState,
    ContainerStatus,
    Metadata,
    Owner,
    Phase,
    PodObject,
    PodStatus,
)
from akash_ext.text import clip, printable

_Key = tuple[str, str]
_LEASE_NAMESPACE = re.compile(r"[0-9a-v]{45}")
_AKASH_POD = re.compile(r"akash-(provider|node)-|operator-(inventory|hostname|ip)-")
_SYSTEM = re.compile(
    r"akash-|kube-|calico|cilium|coredns|ingress-nginx|rook-|metallb|cert-manager|local-path"
    r"|nvidia|nvdp|gpu-operator|gpu-feature|node-feature"
)
# Event reasons that the pod's status already shows, or that only follow from another Event.
_COVERED_REASONS = (
    "FailedScheduling",
    "BackOff",
    "Failed",
    "ExceededGracePeriod",
    *KEEPS_FROM_STARTING,
)


def is_system(namespace: str, name: str) -> bool:
    return bool(_SYSTEM.match(namespace) or _SYSTEM.match(name))


def all_pods(saved: Saved, provider_namespace: str) -> tuple[list[Pod], list[Pod]]:
    """Returns the pods given as objects, and the pods known only from text."""
    if not (saved.described_pods or saved.events):
        return saved.pods, []
    namespaces, named = (
        _namespaces_by_pod(saved),
        {pod.metadata.name for pod in saved.described_pods} - {UNNAMED_POD},
    )
    # If the input names only one pod, lines that grep left without a name belong to that pod.
    unnamed = named.pop() if len(named) == 1 else UNNAMED_POD

    def key(namespace: str | None, name: str) -> _Key:
        name = unnamed if name == UNNAMED_POD else name
        default = provider_namespace if _AKASH_POD.match(name) else UNNAMED_NAMESPACE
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
    return whole, [
        _best(seen, at, events_by_pod.get(at, [])) for at, seen in snapshots.items() if seen
    ]


def other_warnings(saved: Saved) -> Iterator[LoggedError]:
    """Yields other warning Events by reason only: a probe's message is the tenant's output."""
    for event in saved.events:
        is_covered = event.kind == "pod" and (
            event.reason in _COVERED_REASONS or POD_ENDED.fullmatch(event.reason)
        )
        if event.warning and not is_covered:
            subject = clip(printable(f"{event.kind}/{event.name}"), 300)
            reason = clip(printable(event.reason), 80)
            yield LoggedError(program="kubernetes", text=reason, subject=subject)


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
    names = (
        *(event.name for event in saved.events),
        *(p.metadata.name for p in saved.described_pods),
    )
    return {
        n: namespaces[at] for n in names for at in (replica_set_of(n), n) if at and at in namespaces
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
    is_unnamed = namespace == UNNAMED_NAMESPACE and not is_system("", metadata.name)
    if is_unnamed or _LEASE_NAMESPACE.fullmatch(namespace):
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
    """Adds the Event message that says why a pod has no sandbox or, in text, no node."""
    if pod.phase != "Pending" or pod.message:
        return pod
    for event in reversed(events):
        if event.reason == "FailedScheduling" and not pod.node and not pod.waiting_reason:
            return replace(pod, reason="Unschedulable", message=kubelet_text(event.message))
        if event.reason in KEEPS_FROM_STARTING and pod.waiting_reason:
            return replace(pod, message=kubelet_text(event.message))
    return pod
