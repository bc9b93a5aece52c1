"""Validates a hook's results as they come in, so that an error is attributed to its plugin."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import chain, islice
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from akash_ext.api.facts import Cluster, Source
from akash_ext.api.findings import (
    ACTS_ON,
    Cordon,
    ExpectedGpus,
    Explain,
    Finding,
    Impact,
    Metric,
    PluginAction,
    Remember,
    Result,
    Wake,
)
from akash_ext.api.hookspecs import LOOP_HOOKS
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.tracker import Origin

T = TypeVar("T")
MAX_RESULTS, _RESULTS_PER_SUBJECT = 10_000, 10
MAX_FINDING_BYTES = 256 * 2**10
MAX_MEMORY_BYTES = 256 * 2**10
_LABEL = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
_LONGEST = timedelta(days=36_500)
_KEYS = ("gpus_unsellable", "node", "because_of", "pod", "expires")
_CARD_KEYS = ("pci", "xids")
# The similarity from which another key counts as a typo. `because` and `expired` stay below it.
_TYPO_FROM = {"gpus_unsellable": 0.8, "because_of": 0.9, "expires": 0.9}


class Answer(Struct):
    """The validated results of one call."""

    origin: Origin
    unknown: frozenset[Source] = frozenset()
    """The sources that were unknown at any time between the call and now."""
    findings: list[Finding] = []
    memories: list[Remember] = []
    wake_at: datetime | None = None
    explained: dict[str, Explain] = {}
    metrics: list[Metric] = []
    expected_gpus: dict[str, int] = {}


def read_results(replies: list[object], origin: Origin, plugin: Plugin, cluster: Cluster) -> Answer:
    """Validate a call's results. Raises `TypeError` or `ValueError` for an invalid one."""
    given = chain.from_iterable(map(_as_results, replies))
    most = MAX_RESULTS + _RESULTS_PER_SUBJECT * _subjects(cluster)
    results = list(islice(given, most + 1))
    if len(results) > most:
        raise ValueError(f"it gave more than {most} results")
    answer = Answer(origin)
    for result in results:
        if isinstance(result, Finding):
            finding = _checked_finding(result, plugin, cluster.sources)
            answer.findings.append(with_impact(finding, origin.hook))
        elif isinstance(result, Remember):
            memory = _checked(result, Remember, MAX_MEMORY_BYTES)
            keep_for = memory.keep_for and _bounded(memory.keep_for)
            answer.memories.append(replace(memory, keep_for=keep_for))
        elif isinstance(result, Explain):
            explained = _checked(result, Explain, 4096)
            answer.explained[explained.subject] = explained
        elif isinstance(result, Metric):
            answer.metrics.append(_checked_metric(result, origin))
        elif isinstance(result, ExpectedGpus):
            expected = _checked(result, ExpectedGpus, 4096)
            answer.expected_gpus[expected.node] = expected.count
        elif isinstance(result, Wake):
            if not isinstance(result.at, datetime) or result.at.tzinfo is None:
                raise TypeError("Wake needs a datetime with a time zone")
            answer.wake_at = min(result.at, answer.wake_at or result.at)
        else:
            raise TypeError(f"it gave a {type(result).__name__}, not a Finding or another Result")
    return answer


def _as_results(reply: object) -> Iterable[object]:
    if isinstance(reply, Result):
        return [reply]
    if not isinstance(reply, Iterable) or isinstance(reply, str | bytes | Mapping):
        raise TypeError(f"it returned a {type(reply).__name__}, not findings")
    return reply


def _subjects(cluster: Cluster) -> int:
    """Returns the number of nodes and pods that a hook could report on."""
    listed = (len(side.nodes) for side in (cluster.status, cluster.inventory) if side)
    return len(cluster.nodes) + sum(listed) + len(cluster.pending_pods)


def _checked(value: T, shape: type[T], limit: int) -> T:
    """Encode and decode the value. That checks every type, and gives what storage would."""
    try:
        encoded = msgspec.json.encode(value)
        if len(encoded) > limit:
            raise ValueError(f"it is over {limit} bytes")
        return msgspec.json.decode(encoded, type=shape)
    except (TypeError, ValueError, msgspec.MsgspecError) as error:
        raise ValueError(f"bad {shape.__name__}: {error}") from None


def _bounded(duration: timedelta) -> timedelta:
    return max(timedelta(0), min(duration, _LONGEST))


def _checked_metric(given: Metric, origin: Origin) -> Metric:
    if not isinstance(given.value, int | float):
        raise TypeError(f"the metric {given.name} is a {type(given.value).__name__}, not a number")
    # JSON has no NaN, which Prometheus does.
    metric = _checked(replace(given, value=0), Metric, 4096)
    wrong = [label for label in metric.labels if not _LABEL.fullmatch(label)]
    if wrong or not _LABEL.fullmatch(metric.name.replace("-", "_")):
        raise ValueError(f"bad Metric: Prometheus has no name like {(*wrong, metric.name)[0]!r}")
    node = {"node": origin.subject} if LOOP_HOOKS[origin.hook] == "node" else {}
    return Metric(metric.name, float(given.value), {**node, **metric.labels})


def _checked_finding(given: Finding, plugin: Plugin, sources: Collection[str]) -> Finding:
    finding = _checked(given, Finding, MAX_FINDING_BYTES)
    if not finding.code:
        raise ValueError("a finding has an empty code")
    named = (name if name in sources else f"{plugin.name}/{name}" for name in finding.sources)
    finding = replace(finding, sources=tuple(named))
    undeclared = {
        name.removeprefix(f"{plugin.name}/") for name in finding.sources if name not in sources
    }
    if undeclared:
        raise ValueError(
            f"{finding.code} depends on {sorted(undeclared)}; the sources are {tuple(sources)}"
        )
    for request in (*finding.requests, *finding.remedies):
        name = type(request).__name__
        if (subject := ACTS_ON.get(type(request))) and not getattr(finding, subject):
            raise ValueError(f"{finding.code} asks for {name} but names no {subject}")
        if isinstance(request, PluginAction) and request.name not in plugin.actions:
            raise ValueError(f"{finding.code} asks for the undeclared action {request.name!r}")
        for wait in (getattr(request, key, timedelta(0)) for key in ("settle", "min_interval")):
            if wait != _bounded(wait):
                raise ValueError(f"{finding.code} asks for {name} with a wait of {wait}")
    return replace(
        finding,
        plugin=plugin.name,
        confirm_after=_bounded(finding.confirm_after),
        alert_after=_bounded(finding.alert_after),
    )


def with_impact(finding: Finding, hook: str) -> Finding:
    """Decode the documented keys of `details` into `impact`.

    Raises `ValueError` for a key that is misspelt, or has a value of the wrong type.
    """
    details, impact = finding.details, finding.impact
    for key in details:
        if meant := _misspelt_key(key):
            raise ValueError(f"{finding.code} has the detail {key!r}; did you mean {meant!r}?")
    is_about_gpus = "gpus_unsellable" in details
    for key in (*_KEYS, *_CARD_KEYS) if is_about_gpus else _KEYS:
        if details.get(key) is not None:
            impact = _with_key(impact, finding, key)
    # Without `gpus_unsellable` these keys have no fixed type, and only help the page.
    for key in ("pci", "uuid", "resource"):
        if isinstance(details.get(key), str):
            impact = _with_key(impact, finding, key)
    if impact.gpu_fault is None and _implies_gpu_fault(finding, impact, hook):
        impact = replace(impact, gpu_fault=True)
    return finding if impact is finding.impact else replace(finding, impact=impact)


def _with_key(impact: Impact, finding: Finding, key: str) -> Impact:
    field = "because_of" if key == "node" else key
    try:
        decoded = msgspec.convert({field: finding.details[key]}, Impact)
    except msgspec.ValidationError as error:
        cause = str(error).partition(" - at ")[0]
        raise ValueError(f"{finding.code} has a wrong detail {key!r}: {cause}") from None
    return replace(impact, **{field: getattr(decoded, field)})


def _implies_gpu_fault(finding: Finding, impact: Impact, hook: str) -> bool:
    cordons = (request for request in finding.requests if isinstance(request, Cordon))
    takes_gpus = impact.gpus_unsellable or any(cordon.gpus_unusable for cordon in cordons)
    is_fault = impact.failed_card is not None or (hook == "gpu_health" and takes_gpus)
    return is_fault and finding.severity != "info"


@lru_cache(maxsize=1024)
def _misspelt_key(key: str) -> str | None:
    for name, threshold in _TYPO_FROM.items():
        if key != name and SequenceMatcher(None, key[:50].lower(), name).ratio() >= threshold:
            return name
    return None
