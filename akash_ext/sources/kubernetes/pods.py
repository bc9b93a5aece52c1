"""A Kubernetes pod as a slim fact."""

from functools import lru_cache
from sys import intern

from msgspec import Raw

from akash_ext.clock import real_time
from akash_ext.facts import NOTHING, Pod, Resources
from akash_ext.labels import SERVICE
from akash_ext.sources.decoding import decode_shape, parse_resources
from akash_ext.sources.kubernetes.exits import (
    exits_of,
    image_of,
    kubelet_text,
    pod_ending,
    short_id,
)
from akash_ext.sources.kubernetes.shapes import (
    Container,
    ContainerState,
    ContainerStatus,
    PodObject,
    PodSpec,
    PodStatus,
)

_ON_THE_WAY_UP = ("ContainerCreating", "PodInitializing")
_NO_STATE = ContainerState()


def decode_pod(data: bytes | Raw) -> Pod:
    return pod_from(decode_shape(data, PodObject, "pod"))


def pod_from(pod: PodObject) -> Pod:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    labels = metadata.labels or {}
    service = intern(labels.get(SERVICE, ""))
    controller = next((o for o in metadata.owner_references or () if o.controller), None)
    requests, limits = _resources(spec)
    subject, init = _subject(status)
    state = subject.state if subject else _NO_STATE
    waiting = state.waiting.reason if state.waiting else None
    exits = exits_of(pod, service, limits, subject)

    ready, unplaced = False, None
    for condition in status.conditions:
        if condition.type == "Ready":
            ready = condition.status == "True"
        elif condition.type == "PodScheduled" and condition.status == "False":
            unplaced = condition
    ending, message = pod_ending(pod)
    reason = status.reason or ending or (exits[-1].reason if exits else None) or waiting
    if unplaced and not reason:
        reason, message = unplaced.reason, kubelet_text(unplaced.message)

    return Pod(
        namespace=intern(metadata.namespace),
        name=metadata.name,
        uid=metadata.uid or f"{metadata.namespace}/{metadata.name}",
        service=service,
        app=intern(labels.get("app.kubernetes.io/name") or labels.get("app", "")),
        node=intern(spec.node_name) if spec.node_name else None,
        phase=intern(status.phase),
        ready=ready,
        deleting=metadata.deletion_timestamp is not None,
        created_at=real_time(metadata.creation_timestamp),
        controller_kind=intern(controller.kind) if controller else None,
        controller_name=intern(controller.name) if controller else None,
        requests=requests,
        limits=limits,
        required_labels=_required_labels(spec),
        has_volumes=any(v.persistent_volume_claim is not None for v in spec.volumes),
        reason=reason and intern(reason),
        message=message,
        container=intern(subject.name) if subject else None,
        container_id=short_id(subject.container_id) if subject else "",
        image=image_of(pod, subject),
        init=init,
        restart_count=subject.restart_count if subject else 0,
        waiting_reason=waiting,
        running_since=real_time(state.running.started_at) if state.running else None,
        exits=exits,
    )


def _subject(status: PodStatus) -> tuple[ContainerStatus | None, bool]:
    """The container to describe, and whether it is an init container."""
    for container in status.init_container_statuses:
        done = container.state.terminated and container.state.terminated.exit_code == 0
        if not done and _trouble(container):
            return container, True
    return max(status.container_statuses, key=_trouble, default=None), False


def _trouble(container: ContainerStatus) -> int:
    state = container.state
    if state.terminated:
        return 2 if state.terminated.exit_code == 0 else 3
    if state.waiting and state.waiting.reason not in _ON_THE_WAY_UP:
        return 3
    return 1 if container.last_state.terminated else 0


def _resources(spec: PodSpec) -> tuple[Resources, Resources]:
    """What the scheduler counts, and the sum of the limits."""
    if len(spec.containers) == 1 and not spec.init_containers:
        return _requests(spec.containers[0]), _limits(spec.containers[0])
    sidecars = [c for c in spec.init_containers if c.restart_policy == "Always"]
    requests = sum(map(_requests, (*spec.containers, *sidecars)), NOTHING)
    for container in spec.init_containers:
        requests += (_requests(container) - requests).floored()
    return requests, sum(map(_limits, spec.containers), NOTHING)


def _requests(container: Container) -> Resources:
    # A limit without a request is the request too; the API server fills that in, a file may not.
    asked = container.resources
    return parse_resources({**(asked.limits or {}), **(asked.requests or {})})


def _limits(container: Container) -> Resources:
    return parse_resources(container.resources.limits or {})


def _required_labels(spec: PodSpec) -> tuple[str, ...]:
    keys = list(spec.node_selector or ())
    affinity = spec.affinity and spec.affinity.node_affinity
    selector = affinity and affinity.required_during_scheduling_ignored_during_execution
    # Terms are alternatives. The provider writes one; of several, none is certain to be needed.
    if selector and len(selector.node_selector_terms) == 1:
        expressions = selector.node_selector_terms[0].match_expressions
        keys += [e.key for e in expressions if e.operator in ("In", "Gt", "Lt", "Exists")]
    return _shared(tuple(keys))


@lru_cache(maxsize=1024)
def _shared(keys: tuple[str, ...]) -> tuple[str, ...]:
    return keys
