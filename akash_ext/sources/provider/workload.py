"""Reads the provider's StatefulSet: whether it is scaled to 0, and its lease timeout."""

import re
from collections.abc import Mapping
from datetime import timedelta

from msgspec import Raw, Struct, field

from akash_ext.api.facts import LeaseTimeout
from akash_ext.config import Config
from akash_ext.kube.api import STATEFUL_SETS
from akash_ext.sources.decoding import Shape, decode_shape
from akash_ext.sources.kubernetes.shapes import Metadata
from akash_ext.sources.reader import TableReader

_RETRIES, _PERIOD, _JITTER = (
    f"AKASH_MONITOR_{name}" for name in ("MAX_RETRIES", "RETRY_PERIOD", "RETRY_PERIOD_JITTER")
)
_DEFAULTS = {_PERIOD: "4s", _JITTER: "15s"}
_CHART_DEFAULTS = (
    ((18, 0, 2), timedelta(hours=24)),
    ((11, 5, 5), timedelta(hours=2)),
    ((0, 0, 0), timedelta(minutes=8)),
)
_CHART = re.compile(r"provider-(\d+)\.(\d+)\.(\d+)")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(r"(\d{1,5}(?:\.\d+)?)(ms|s|m|h)", re.ASCII)


class ProviderWorkload(Struct, frozen=True, kw_only=True):
    replicas: int
    lease_timeout: LeaseTimeout


class _Variable(Shape):
    name: str
    value: Raw = Raw(b'""')
    """Left undecoded, as it may be a secret."""


class _Container(Shape):
    env: list[_Variable] = []


class _PodSpec(Shape):
    containers: list[_Container] = []


class _Template(Shape):
    spec: _PodSpec = field(default_factory=_PodSpec)


class _Spec(Shape):
    replicas: int = 1
    template: _Template = field(default_factory=_Template)


class _StatefulSet(Shape):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)


def decode_provider_workload(data: bytes | Raw) -> tuple[str, ProviderWorkload]:
    workload = decode_shape(data, _StatefulSet, "StatefulSet")
    settings = {
        variable.name: decode_shape(variable.value, str, "StatefulSet")
        for container in workload.spec.template.spec.containers
        for variable in container.env
        if variable.name in (_RETRIES, _PERIOD, _JITTER)
    }
    chart = (workload.metadata.labels or {}).get("helm.sh/chart", "")
    timeout = _configured_timeout(_DEFAULTS | settings) if settings else _chart_timeout(chart)
    found = ProviderWorkload(replicas=workload.spec.replicas, lease_timeout=timeout)
    return workload.metadata.name, found


def _configured_timeout(settings: dict[str, str]) -> LeaseTimeout:
    """Returns the configured timeout.

    Each retry waits a period, plus half the jitter on average.
    """
    retries = re.fullmatch(r"[0-9]{1,6}", settings.get(_RETRIES, ""))
    period, jitter = _seconds(settings[_PERIOD]), _seconds(settings[_JITTER])
    if not retries or period is None or jitter is None:
        return LeaseTimeout()
    return LeaseTimeout(seconds=int(retries[0]) * (period + jitter / 2))


def _chart_timeout(label: str) -> LeaseTimeout:
    """Returns the chart's default. Some charts keep the settings in a ConfigMap we may not read."""
    if not (chart := _CHART.match(label)):
        return LeaseTimeout()
    version = tuple(map(int, chart.groups()))
    default = next(default for since, default in _CHART_DEFAULTS if version >= since)
    return LeaseTimeout(seconds=default.total_seconds(), assumed=True)


def _seconds(duration: str) -> float | None:
    """Parses a Go duration such as `1m30s`."""
    if not duration or _DURATION_PART.sub("", duration):
        return None
    return sum(float(n) * _UNIT_SECONDS[unit] for n, unit in _DURATION_PART.findall(duration))


class WorkloadReader(TableReader[ProviderWorkload]):
    names = ("provider-workload",)
    kind = STATEFUL_SETS
    decode = staticmethod(decode_provider_workload)

    @classmethod
    def scope(cls, config: Config) -> tuple[str, str]:
        return config.provider.namespace, config.provider.name

    def publish(self, table: Mapping[str, ProviderWorkload]) -> None:
        workload = next(iter(table.values()), None)
        self.world.update(
            provider_stopped=bool(workload and workload.replicas == 0),
            lease_timeout=workload.lease_timeout if workload else LeaseTimeout(),
        )
