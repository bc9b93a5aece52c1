"""Decodes a Kubernetes pod into a `Pod`, and distinguishes system pods from tenants'."""

import re
from sys import intern

from msgspec import Raw

from akash_ext.api.facts import NOTHING, Pod
from akash_ext.clock import real_time
from akash_ext.labels import CORDON_TAINT, HOLD, SERVICE
from akash_ext.sources.decoding import decode_shape, parse_resources
from akash_ext.sources.kubernetes.exits import (
    exits_of,
    kubelet_text,
    pod_ending,
    runtime_error,
    short_id,
)
from akash_ext.sources.kubernetes.pod_spec import (
    image_of,
    is_sidecar,
    limits_of,
    node_terms,
    pod_resources,
    required_labels,
    spec_of,
    tolerates,
)
from akash_ext.sources.kubernetes.shapes import (
    ContainerState,
    ContainerStatus,
    PodObject,
    PodStatus,
)
from akash_ext.sources.redaction import LEASE_NAMESPACE

_STARTING = ("ContainerCreating", "PodInitializing")
_NO_STATE = ContainerState()
_RESTARTED, _FINISHED, _DOWN = 1, 2, 3

AKASH_POD = re.compile(r"akash-(provider|node|\w+-operator)-|operator-(inventory|hostname|ip)-")
_SYSTEM_NAME = re.compile(
    r"akash-|kube-|calico|cilium|coredns|nodelocaldns|etcd-|ingress-nginx|rook-|csi-|metallb"
    r"|cert-manager|local-path|longhorn|nvidia|nvdp|gpu-operator|gpu-feature|node-feature"
    rf"|.*-system$|monitoring$|{AKASH_POD.pattern}"
)
_SYSTEM_IMAGE = re.compile(r"(akash-network|ovrclk)/provider|k8s-device-plugin|registry\.k8s\.io/")
# The provider makes only Deployments and StatefulSets for a lease.
_SYSTEM_CONTROLLERS = ("DaemonSet", "Node", "Job")


def decode_pod(data: bytes | Raw) -> Pod:
    return pod_from(decode_shape(data, PodObject, "pod"))


def pod_from(pod: PodObject) -> Pod:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    labels = metadata.labels or {}
    service = intern(labels.get(SERVICE, ""))
    controller = next((o for o in metadata.owner_references or () if o.controller), None)
    requests, limits = pod_resources(spec)
    overhead = parse_resources(spec.overhead) if spec.overhead else NOTHING
    subject, init = _subject(status, service)
    container = spec_of(spec, subject)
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
    kind, image = controller.kind if controller else None, image_of(container)
    is_own = not service and is_system(metadata.namespace, metadata.name, kind, image)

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
        requests=requests + overhead if spec.overhead else requests,
        overhead=overhead,
        limits=limits,
        required_labels=required_labels(spec),
        node_terms=() if spec.node_name else node_terms(spec),
        tolerates_hold=not spec.node_name and tolerates(spec, HOLD),
        tolerates_cordon=not spec.node_name and tolerates(spec, CORDON_TAINT),
        has_volumes=any(v.persistent_volume_claim is not None for v in spec.volumes),
        reason=reason and intern(reason),
        message=message,
        runtime_error=runtime_error(subject) if subject and is_own else None,
        container=intern(subject.name) if subject else None,
        container_id=short_id(subject.container_id) if subject else "",
        image=image,
        container_limits=limits_of(container) if len(spec.containers) > 1 else None,
        init=init,
        sidecar=subject is not None and is_sidecar(spec, container, service),
        restart_count=subject.restart_count if subject else 0,
        waiting_reason=waiting,
        running_since=real_time(state.running.started_at) if state.running else None,
        exits=exits,
    )


def is_system(namespace: str, name: str, controller: str | None = None, image: str = "") -> bool:
    """Returns whether a pod is a system pod, for callers that have no Namespace object.

    A tenant chooses its pods' names and images, so a lease's namespace overrules them.
    """
    if LEASE_NAMESPACE.fullmatch(namespace):
        return False
    is_named = _SYSTEM_NAME.match(namespace) or _SYSTEM_NAME.match(name)
    return bool(is_named or controller in _SYSTEM_CONTROLLERS or _SYSTEM_IMAGE.search(image))


def _subject(status: PodStatus, service: str) -> tuple[ContainerStatus | None, bool]:
    """Returns the container that the `Pod` describes, and whether it is an init container."""
    for container in status.init_container_statuses:
        done = container.state.terminated and container.state.terminated.exit_code == 0
        if not done and _trouble(container):
            return container, True

    def rank(container: ContainerStatus) -> tuple[bool, bool, int]:
        trouble = _trouble(container)
        return trouble == _DOWN, container.name == service, trouble

    return max(status.container_statuses, key=rank, default=None), False


def _trouble(container: ContainerStatus) -> int:
    state = container.state
    if state.terminated:
        return _FINISHED if state.terminated.exit_code == 0 else _DOWN
    if state.waiting and state.waiting.reason not in _STARTING:
        return _DOWN
    return _RESTARTED if container.last_state.terminated else 0
