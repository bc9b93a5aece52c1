"""The metrics that are read off the running host at each scrape."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from akash_ext.api.facts import Cluster, Resources
from akash_ext.web.backend import Backend, Status
from akash_ext.web.operator.counters import Codes

Values = Mapping[tuple[str, ...], float]
_SOURCE_STATES = ("ok", "unknown", "absent")


class Gauges(Collector):
    def __init__(self, backend: Backend, codes: Codes) -> None:
        self._backend = backend
        self._codes = codes
        self._version = version("akash-ext")

    def collect(self) -> Iterator[Metric]:
        cluster, status = self._backend.world.cluster, self._backend.status()
        yield from self._host(status)
        yield from self._findings(cluster, status)
        # A figure that has stopped would be drawn as one that is steady.
        yield from _kubernetes(cluster if cluster.knows("kubernetes") else None)
        yield from _provider(cluster)

    def _host(self, status: Status) -> Iterator[Metric]:
        world = self._backend.world
        beat = time.time() - status.seconds_since_turn
        yield _gauge("info", "The release that runs.", ["version"], {(self._version,): 1})
        yield _single("heartbeat_timestamp_seconds", "When the loop last ended a turn.", beat)
        yield _single("leader", "Whether this copy is the one that acts.", status.leading)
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
        opened: Counter[tuple[str, ...]] = Counter()
        escalated: Counter[tuple[str, ...]] = Counter()
        for incident in status.tracked:
            finding = incident.finding
            scope = "lease" if finding.namespace else "node" if finding.node else "cluster"
            node = finding.node if scope == "node" and finding.node in cluster.nodes else None
            key = (finding.plugin, self._codes.label(finding), finding.severity, scope, node or "")
            opened[key] += 1
            escalated[key] += incident.escalation is not None
        labels = ["plugin", "code", "severity", "scope", "node"]
        yield _gauge("findings_open", "Findings that are open.", labels, opened)
        yield _gauge("findings_escalated", "Open findings that need a person.", labels, escalated)


def _kubernetes(cluster: Cluster | None) -> Iterator[Metric]:
    nodes = cluster.nodes if cluster else {}
    allocatable = {name: node.allocatable for name, node in nodes.items()}
    yield _amounts("node_allocatable", "What Kubernetes can place on a node.", allocatable)
    free = {name: node.free for name, node in nodes.items()}
    yield _amounts("node_free", "Allocatable less the requests of live pods.", free)
    held: Values = {(name,): node.held for name, node in nodes.items()}
    yield _gauge("node_held", "Whether our cordon or taint is on a node.", ["node"], held)
    worked_on: Values = {(name,): bool(node.maintenance_until) for name, node in nodes.items()}
    yield _gauge("node_maintenance", "Whether a node is under maintenance.", ["node"], worked_on)
    dead: Values = {(name,): node.dead_pods for name, node in nodes.items()}
    yield _gauge("node_dead_pods", "Tenants' ended pods on a node.", ["node"], dead)
    agents: Values = {(name,): not n.agent.silent for name, n in nodes.items() if n.agent}
    yield _gauge("node_agent_up", "Whether a node's agent is heard from.", ["node"], agents)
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
