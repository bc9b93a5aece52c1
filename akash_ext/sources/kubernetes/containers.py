"""What a pod's spec says about its containers."""

from sys import intern

from akash_ext.api.facts import NOTHING, Resources
from akash_ext.sources.decoding import parse_resources
from akash_ext.sources.kubernetes.shapes import Container, ContainerStatus, PodSpec
from akash_ext.text import clip, printable

_UNKNOWN = Container()


def spec_of(spec: PodSpec, status: ContainerStatus | None) -> Container:
    """The container with that status, or without a status the first."""
    for container in (*spec.containers, *spec.init_containers):
        if not status or container.name == status.name:
            return container
    return _UNKNOWN


def is_sidecar(spec: PodSpec, container: Container, service: str) -> bool:
    """The provider names the tenant's container after its service. Webhooks add any other."""
    if container.name == service or all(each.name != service for each in spec.containers):
        return False
    return container in spec.containers or container.restart_policy == "Always"


def image_of(container: Container) -> str:
    return intern(clip(printable(container.image), 300))


def limits_of(container: Container) -> Resources:
    return parse_resources(container.resources.limits or {})


def pod_resources(spec: PodSpec) -> tuple[Resources, Resources]:
    """The containers' requests as the scheduler counts them, and the sum of their limits."""
    if len(spec.containers) == 1 and not spec.init_containers:
        return _requests_of(spec.containers[0]), limits_of(spec.containers[0])
    sidecars = [c for c in spec.init_containers if c.restart_policy == "Always"]
    requests = sum(map(_requests_of, (*spec.containers, *sidecars)), NOTHING)
    for container in spec.init_containers:
        requests += (_requests_of(container) - requests).floored()
    return requests, sum(map(limits_of, spec.containers), NOTHING)


def _requests_of(container: Container) -> Resources:
    # A limit without a request is the request too; the API server fills that in, a file may not.
    asked = container.resources
    return parse_resources({**(asked.limits or {}), **(asked.requests or {})})
