"""`/metrics`. No built-in label holds a namespace, pod or owner, so tenants cannot add series."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from akash_ext.alerts.availability import OBSTACLES, Gpus
from akash_ext.api.facts import Cluster, Resources
from akash_ext.api.findings import ActionRecord, Change, Finding
from akash_ext.api.findings import Metric as PluginMetric
from akash_ext.text import clip, printable
from akash_ext.web.backend import Backend, Status

MAX_CODES = 200
# From a sub-second capacity release to a card that waits days for its replacement.
_OPEN_SECONDS = (0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400)
Values = Mapping[tuple[str, ...], float]
_SOURCE_STATES = ("ok", "unknown", "absent")
MAX_SERIES = 2000
"""The cap for each plugin: enough for one series on every card of 250 nodes."""
# The exposition format that every Prometheus since 2.0 reads.
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class Codes:
    """Limits the number of values of the `code` label, whatever codes plugins use."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def label(self, finding: Finding) -> str:
        if len(self._known) < MAX_CODES:
            self._known.add(finding.code)
        return clip(printable(finding.code), 100) if finding.code in self._known else "other"


class Counts(Collector):
    def __init__(self, codes: Codes, allowed_actions: Iterable[str]) -> None:
        self._codes = codes
        self._changes = Counter(
            "akash_ext_finding_changes",
            "Findings that opened, escalated or closed.",
            ["plugin", "code", "kind"],
            registry=None,
        )
        self._durations = Histogram(
            "akash_ext_finding_duration_seconds",
            "How long findings were open, counted as they close.",
            ["plugin", "code"],
            buckets=_OPEN_SECONDS,
            registry=None,
        )
        self._actions = Counter(
            "akash_ext_actions",
            "Actions that ran, failed or were blocked.",
            ["action", "result"],
            registry=None,
        )
        # `increase` does not see the step from no series to 1.
        for action in allowed_actions:
            self._actions.labels(action, "failed")

    def note_change(self, change: Change) -> None:
        labels = change.finding.plugin, self._codes.label(change.finding)
        self._changes.labels(*labels, change.kind).inc()
        if change.kind == "closed":
            seconds = (change.at - change.opened_at).total_seconds()
            self._durations.labels(*labels).observe(max(0, seconds))

    def note_action(self, record: ActionRecord) -> None:
        self._actions.labels(record.action, record.result).inc()

    def collect(self) -> Iterator[Metric]:
        for counted in (self._changes, self._durations, self._actions):
            for metric in counted.collect():
                # The library's option to omit `_created` samples is process-wide.
                metric.samples = [s for s in metric.samples if not s.name.endswith("_created")]
                yield metric


class Gauges(Collector):
    def __init__(self, backend: Backend, codes: Codes) -> None:
        self._backend = backend
        self._codes = codes
        self._version = version("akash-ext")

    def collect(self) -> Iterator[Metric]:
        cluster, status = self._backend.world.cluster, self._backend.status()
        yield from self._host(status)
        yield from self._findings(cluster, status)
        # Omit stale values, which a graph would show as steady.
        yield from _kubernetes(cluster if cluster.knows("kubernetes") else None)
        yield from _provider(cluster)
        reporting = self._backend.reporting()
        yield gpus_metric(reporting.gpus if reporting else None)
        waiting = reporting.standing().needing_a_person if reporting else []
        by_need: Values = {
            (need,): sum(each.attention == need for each in waiting)
            for need in ("person", "urgent")
        }
        yield _gauge("incidents_waiting", "Incidents that wait for a person.", ["need"], by_need)

    def _host(self, status: Status) -> Iterator[Metric]:
        world = self._backend.world
        beat = time.time() - status.seconds_since_turn
        yield _gauge("info", "The release that runs.", ["version"], {(self._version,): 1})
        yield _single(
            "heartbeat_timestamp_seconds", "When the loop last finished an iteration.", beat
        )
        yield _single("leader", "Whether this replica is the leader.", status.leading)
        yield _single("dry_run", "Whether it runs with --dry-run.", status.dry_run)
        yield _single("paused", "Whether actions are paused.", bool(world.control.paused))
        states: Values = {
            (source.name, state): source.state == state
            for source in world.sources.values()
            for state in _SOURCE_STATES
        }
        yield _gauge("source_state", "1 for each source's state.", ["source", "state"], states)
        working: Values = {(each.name,): not each.error for each in status.plugins if each.enabled}
        yield _gauge("plugin_up", "Whether an enabled plugin works.", ["plugin"], working)

    def _findings(self, cluster: Cluster, status: Status) -> Iterator[Metric]:
        opened: dict[tuple[str, ...], int] = defaultdict(int)
        escalated: dict[tuple[str, ...], int] = defaultdict(int)
        for tracked in status.tracked:
            finding = tracked.finding
            scope = "lease" if finding.namespace else "node" if finding.node else "cluster"
            node = finding.node if scope == "node" and finding.node in cluster.nodes else None
            key = (finding.plugin, self._codes.label(finding), finding.severity, scope, node or "")
            opened[key] += 1
            escalated[key] += tracked.escalation is not None
        labels = ["plugin", "code", "severity", "scope", "node"]
        yield _gauge("findings_open", "Findings that are open.", labels, opened)
        yield _gauge("findings_escalated", "Open findings that need a person.", labels, escalated)


def gpus_metric(gpus: Gpus | None) -> Metric:
    values: dict[tuple[str, ...], float] = {}
    if gpus:
        values = {(state.replace(" ", "-"), ""): count for state, count in gpus.by_state.items()}
        del values["unavailable", ""]
        values |= {("unavailable", cause): gpus.unavailable.get(cause, 0) for cause in OBSTACLES}
    return _gauge(
        "gpus", "The GPUs by state, and by cause if unavailable.", ["state", "cause"], values
    )


def _kubernetes(cluster: Cluster | None) -> Iterator[Metric]:
    nodes = cluster.nodes if cluster else {}
    allocatable = {name: node.allocatable for name, node in nodes.items()}
    yield _amounts("node_allocatable", "What Kubernetes can place on a node.", allocatable)
    free = {name: node.free for name, node in nodes.items()}
    yield _amounts("node_free", "Allocatable less the requests of live pods.", free)
    held: Values = {(name,): node.held for name, node in nodes.items()}
    yield _gauge("node_held", "Whether our cordon or taint is on a node.", ["node"], held)
    in_maintenance: Values = {(name,): bool(node.maintenance_until) for name, node in nodes.items()}
    yield _gauge(
        "node_maintenance", "Whether a node is under maintenance.", ["node"], in_maintenance
    )
    dead: Values = {(name,): node.dead_pods for name, node in nodes.items()}
    yield _gauge("node_dead_pods", "Tenants' ended pods on a node.", ["node"], dead)
    agents: Values = {(name,): not n.agent.silent for name, n in nodes.items() if n.agent}
    yield _gauge("node_agent_up", "Whether a node's agent is reporting.", ["node"], agents)
    yield _single("leases", "Live leases.", len(cluster.leases) if cluster else None)


def _provider(cluster: Cluster) -> Iterator[Metric]:
    status = cluster.status if cluster.knows("provider") else None
    offered: Values = {
        (node.name, resource): _in_base_units(resource, amount)
        for node in (status.nodes if status else ())
        for resource in node.available.as_dict()
        if node.name and (amount := node.signed_available(resource)) is not None
    }
    help = "What the provider offers on a node; negative where its count wrapped."
    yield _gauge("node_offered", help, ["node", "resource"], offered)
    pending = len(status.pending) if status else None
    yield _single("reservations_pending", "Reservations for orders not yet deployed.", pending)


def _amounts(name: str, help: str, by_node: Mapping[str, Resources | None]) -> Metric:
    values: Values = {
        (node, resource): _in_base_units(resource, amount)
        for node, amounts in by_node.items()
        if amounts is not None
        for resource, amount in amounts.as_dict().items()
    }
    return _gauge(name, help, ["node", "resource"], values)


def _in_base_units(resource: str, amount: int) -> float:
    return amount / 1000 if resource == "cpu" else amount


def _single(name: str, help: str, value: float | None) -> Metric:
    return _gauge(name, help, [], {} if value is None else {(): value})


def _gauge(name: str, help: str, labels: Sequence[str], values: Values) -> Metric:
    family = GaugeMetricFamily(f"akash_ext_{name}", help, labels=labels)
    for key, value in values.items():
        family.add_metric(key, float(value))
    return family


def with_plugins_metrics(
    ours: list[Metric], given: Mapping[str, Iterable[PluginMetric]]
) -> Iterator[Metric]:
    """Adds the plugins' metrics, as `akash_ext_<plugin>_<name>`.

    A series is dropped if it is over the cap, is a duplicate, or has the name of another metric.
    """
    help = "Series of a plugin that are over its cap, repeated or named as another's."
    dropped = GaugeMetricFamily("akash_ext_plugin_series_dropped", help, labels=["plugin"])
    ours = [*ours, dropped]
    taken = {family.name + end for family in ours for end in ("", "_total", "_created")}
    taken.update(sample.name for family in ours for sample in family.samples)
    for plugin, metrics in given.items():
        families: dict[str, Metric] = {}
        series: set[object] = set()
        count = 0
        for metric in metrics:
            count += 1
            name = re.sub(r"\W", "_", f"akash_ext_{plugin}_{metric.name}", flags=re.ASCII)
            # Prometheus treats an empty label as absent.
            labels = {label: value for label, value in metric.labels.items() if value}
            key = name, frozenset(labels.items())
            if name not in taken and key not in series and len(series) < MAX_SERIES:
                series.add(key)
                if name not in families:
                    families[name] = GaugeMetricFamily(name, f"From the plugin {plugin}.")
                families[name].add_sample(name, labels, metric.value)
        dropped.add_metric([plugin], count - len(series))
        taken.update(families)
        yield from families.values()
    yield from ours


class _AllMetrics(Collector):
    """Collects all metrics. It avoids the global registry, since two hosts can share a process."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._counts = Counts(codes := Codes(), backend.config.actions.allow)
        self._gauges = Gauges(backend, codes)
        backend.journal.change_listeners.append(self._counts.note_change)
        backend.journal.action_listeners.append(self._counts.note_action)

    def collect(self) -> Iterator[Metric]:
        ours = [*self._counts.collect(), *self._gauges.collect()]
        return with_plugins_metrics(ours, self._backend.plugin_metrics())


def metrics_routes(backend: Backend) -> list[Route]:
    registry = CollectorRegistry()
    registry.register(_AllMetrics(backend))

    def metrics(_request: Request) -> Response:
        return Response(generate_latest(registry), media_type=_TEXT_FORMAT)

    return [Route("/metrics", metrics)]
