"""What a pod's spec says about the nodes that it may run on."""

from functools import lru_cache

from akash_ext.api.facts import NodeRequirement
from akash_ext.labels import HOLD
from akash_ext.sources.decoding import decode_shape
from akash_ext.sources.kubernetes.shapes import PodSpec, Term, Toleration


def required_labels(spec: PodSpec) -> tuple[str, ...]:
    keys = list(spec.node_selector or ())
    # Terms are alternatives. The provider writes one; of several, none is certain to be needed.
    if len(terms := _affinity_terms(spec)) == 1:
        expressions = terms[0].match_expressions
        keys += [e.key for e in expressions if e.operator in ("In", "Gt", "Lt", "Exists")]
    return _shared(tuple(keys))


def node_terms(spec: PodSpec) -> tuple[tuple[NodeRequirement, ...], ...]:
    """The node affinity's terms, each joined with the node selector."""
    selector = [NodeRequirement(k, "In", (v,)) for k, v in (spec.node_selector or {}).items()]
    return tuple((*selector, *_requirements(term)) for term in _affinity_terms(spec) or [Term()])


def tolerates_hold(spec: PodSpec) -> bool:
    listed = decode_shape(spec.tolerations or b"[]", list[Toleration], "pod")
    return any(
        each.operator == "Exists" and each.key in ("", HOLD) and each.effect in ("", "NoSchedule")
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
    """Thousands of pods need the same labels, and share one tuple."""
    return keys
