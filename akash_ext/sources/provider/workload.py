"""Reads the provider's StatefulSet: whether it is scaled to 0, and a few of its settings."""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta

from msgspec import Raw, Struct, field

from akash_ext.api.chain_facts import Chain, Coin, Wallet
from akash_ext.api.facts import LeaseTimeout
from akash_ext.config import ADDRESS, ChainConfig, Config
from akash_ext.kube.api import CONFIG_MAPS, STATEFUL_SETS, tolerate
from akash_ext.kube.permissions import Permission
from akash_ext.sources.decoding import Shape, decode_shape
from akash_ext.sources.kubernetes.shapes import Metadata
from akash_ext.sources.reader import TableReader

_RETRIES, _PERIOD, _JITTER = (
    f"AKASH_MONITOR_{name}" for name in ("MAX_RETRIES", "RETRY_PERIOD", "RETRY_PERIOD_JITTER")
)
_NODE, _FROM, _CHAIN_ID = "AKASH_NODE", "AKASH_FROM", "AKASH_CHAIN_ID"
_DEPOSIT, _WITHDRAWALS = "AKASH_BID_DEPOSIT", "AKASH_WITHDRAWAL_PERIOD"
_SETTINGS = (_RETRIES, _PERIOD, _JITTER, _NODE, _FROM, _CHAIN_ID, _DEPOSIT, _WITHDRAWALS)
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
    chart: str
    settings: Mapping[str, str]
    """Those of `_SETTINGS` that the StatefulSet's own `env` has."""
    config_maps: tuple[str, ...]
    """The names in its `envFrom`."""


class ChainSettings(Struct, frozen=True, kw_only=True):
    url: str
    """Empty if no node is to be read. It may hold a token."""
    is_providers_node: bool
    address: str | None
    chain_id: str
    bid_deposit: Coin
    withdrawal_period: timedelta


class _Variable(Shape):
    name: str
    value: Raw = Raw(b'""')
    """Left undecoded, as it may be a secret."""


class _Reference(Shape):
    name: str = ""


class _EnvSource(Shape):
    config_map_ref: _Reference = field(default_factory=_Reference)


class _Container(Shape):
    env: list[_Variable] = []
    env_from: list[_EnvSource] = []


class _ConfigMap(Shape):
    data: dict[str, Raw] = {}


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
    containers = workload.spec.template.spec.containers
    found = ProviderWorkload(
        replicas=workload.spec.replicas,
        chart=(workload.metadata.labels or {}).get("helm.sh/chart", ""),
        settings=_settings({v.name: v.value for each in containers for v in each.env}),
        config_maps=tuple(s.config_map_ref.name for each in containers for s in each.env_from),
    )
    return workload.metadata.name, found


def _settings(variables: Mapping[str, Raw]) -> dict[str, str]:
    wanted = variables.keys() & _SETTINGS
    return {name: decode_shape(variables[name], str, "provider setting") for name in wanted}


def lease_timeout(settings: Mapping[str, str], chart: str) -> LeaseTimeout:
    if settings.keys() & {_RETRIES, _PERIOD, _JITTER}:
        return _configured_timeout({**_DEFAULTS, **settings})
    return _chart_timeout(chart)


def _configured_timeout(settings: dict[str, str]) -> LeaseTimeout:
    """Returns the timeout. Each retry waits a period, plus half the jitter on average."""
    retries = re.fullmatch(r"[0-9]{1,6}", settings.get(_RETRIES, ""))
    period, jitter = _seconds(settings[_PERIOD]), _seconds(settings[_JITTER])
    if not retries or period is None or jitter is None:
        return LeaseTimeout()
    count = int(retries[0])
    return LeaseTimeout(seconds=count * (period + jitter / 2), shortest_seconds=count * period)


def _chart_timeout(label: str) -> LeaseTimeout:
    """Returns the default of the chart that the label names."""
    if not (chart := _CHART.match(label)):
        return LeaseTimeout()
    version = tuple(map(int, chart.groups()))
    default = next(default for since, default in _CHART_DEFAULTS if version >= since)
    return LeaseTimeout(seconds=default.total_seconds(), assumed=True)


def chain_settings(settings: Mapping[str, str], config: ChainConfig) -> ChainSettings:
    """Returns the chain settings: ours, else the provider's, else the provider's defaults."""
    providers_url, ours = settings.get(_NODE, "").strip(), config.url
    # AKASH_FROM may also be the name of a key.
    address = ADDRESS.fullmatch(config.provider_address or settings.get(_FROM, ""))
    deposit = re.fullmatch(r"([1-9][0-9]{0,17})([a-z]{3,16})", settings.get(_DEPOSIT, ""))
    period = settings.get(_WITHDRAWALS, "")
    seconds = 0 if period == "0" else _seconds(period)
    return ChainSettings(
        url="" if ours == "off" else ours or providers_url,
        is_providers_node=ours in ("", providers_url),
        address=address[0] if address else None,
        chain_id=settings.get(_CHAIN_ID, ""),
        bid_deposit=Coin(int(deposit[1]), deposit[2]) if deposit else Wallet().bid_deposit,
        withdrawal_period=Chain().withdrawal_period if seconds is None else timedelta(0, seconds),
    )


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

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        yield from super().permissions(config)
        yield Permission("get", CONFIG_MAPS, config.provider.namespace, _main_config_map(config))

    def publish(self, table: Mapping[str, ProviderWorkload]) -> None:
        workload = next(iter(table.values()), None)
        self.world.update(provider_stopped=bool(workload and workload.replicas == 0))
        settings = {**self._from_config_map(workload), **workload.settings} if workload else {}
        self.world.provider_settings = settings
        self.world.update(lease_timeout=lease_timeout(settings, workload.chart if workload else ""))

    def _from_config_map(self, workload: ProviderWorkload) -> dict[str, str]:
        """Reads the settings in the provider's ConfigMap.

        It needs no watch: new values need a restart, which changes the StatefulSet's status.
        """
        if (name := _main_config_map(self.config)) in workload.config_maps:
            with tolerate(403, 404):
                reply = self.kube.read(CONFIG_MAPS.path(self.config.provider.namespace, name))
                return _settings(decode_shape(reply, _ConfigMap, "ConfigMap").data)
        return {}


def _main_config_map(config: Config) -> str:
    return f"{config.provider.name}-main"
