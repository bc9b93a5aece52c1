"""What a pod's spec says about its containers, and about the nodes that it may run on."""

from functools import lru_cache
from sys import intern

from akash_ext.api.facts import NOTHING, NodeRequirement, Resources
from akash_ext.sources.decoding import decode_shape, parse_resources
from akash_ext.sources.kubernetes.shapes import (
    Container,
    ContainerStatus,
    PodSpec,
    Term,
    Toleration,
)
from akash_ext.text import clip, printable

_UNKNOWN = Container()


def spec_of(spec: PodSpec, status: ContainerStatus | None) -> Container:
    """Returns the container that `status` describes, or the first if there is no status."""
    for container in (*spec.containers, *spec.init_containers):
        if not status or container.name == status.name:
            return container
    return _UNKNOWN


def is_sidecar(spec: PodSpec, container: Container, service: str) -> bool:
    """Returns whether a webhook injected the container.

    The provider names the tenant's own container after its service.
    """
    if container.name == service or all(each.name != service for each in spec.containers):
        return False
    return container in spec.containers or container.restart_policy == "Always"


def image_of(container: Container) -> str:
    return intern(clip(printable(container.image), 300))


def limits_of(container: Container) -> Resources:
    return parse_resources(container.resources.limits or {})


def pod_resources(spec: PodSpec) -> tuple[Resources, Resources]:
    """Returns the pod's requests as the scheduler counts them, and the sum of its limits."""
    if len(spec.containers) == 1 and not spec.init_containers:
        container = spec.containers[0]
        limits, asked = limits_of(container), container.resources
        return limits if asked.requests == asked.limits else _requests_of(container), limits
    sidecars = [c for c in spec.init_containers if c.restart_policy == "Always"]
    requests = sum(map(_requests_of, (*spec.containers, *sidecars)), NOTHING)
    for container in spec.init_containers:
        requests += (_requests_of(container) - requests).floored()
    return requests, sum(map(limits_of, spec.containers), NOTHING)


def _requests_of(container: Container) -> Resources:
    # A limit without a request is the request too; the API server fills that in, a file may not.
    asked = container.resources
    return parse_resources({**(asked.limits or {}), **(asked.requests or {})})


def required_labels(spec: PodSpec) -> tuple[str, ...]:
    keys = list(spec.node_selector or ())
    # Terms are alternatives. The provider writes one; of several, none is certain to be needed.
    if len(terms := _affinity_terms(spec)) == 1:
        expressions = terms[0].match_expressions
        keys += [e.key for e in expressions if e.operator in ("In", "Gt", "Lt", "Exists")]
    return _shared(tuple(keys))


def node_terms(spec: PodSpec) -> tuple[tuple[NodeRequirement, ...], ...]:
    """Returns the node affinity's terms, each combined with the node selector."""
    selector = [NodeRequirement(k, "In", (v,)) for k, v in (spec.node_selector or {}).items()]
    return tuple((*selector, *_requirements(term)) for term in _affinity_terms(spec) or [Term()])


def tolerates(spec: PodSpec, taint: str) -> bool:
    listed = decode_shape(spec.tolerations or b"[]", list[Toleration], "pod")
    return any(
        each.operator == "Exists" and each.key in ("", taint) and each.effect in ("", "NoSchedule")
        for each in listed
    )


def _affinity_terms(spec: PodSpec) -> list[Term]:
    affinity = spec.affinity and spec.affinity.node_affinity
    selector = affinity and affinity.required_during_scheduling_ignored_during_execution
    return selector.node_selector_terms if selector else []


def _requirements(term: Term) -> list[NodeRequirement]:
    expressions = (*term.match_expressions, *term.match_fields)
    return [NodeRequirement(e.key, e.operator, tuple(e.values or ())) for e in expressions]


@lru_cache(maxsize=1024)
def _shared(keys: tuple[str, ...]) -> tuple[str, ...]:
    """Interns the tuple, since thousands of pods require the same labels."""
    return keys
