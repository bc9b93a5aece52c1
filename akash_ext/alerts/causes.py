"""What a finding says about its cause: whose side it is on, what explains it, who shares it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Literal

from akash_ext.alerts.record import COMMON_FAULT, COMMON_WARNING, MAINTENANCE
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import HOST, SEVERITY_RANK, Cordon, Finding

Subject = tuple[Literal["node", "lease", "source"], str]
_SECOND_HAND = frozenset({"provider", "inventory"})
SPREADS_WITHIN = timedelta(minutes=10)
"""A fault is spreading for as long as another node follows within this time."""
_MANY_NODES = 3


def side_of(finding: Finding) -> Literal["tenant", "provider", "unknown"]:
    return finding.for_tenant.side if finding.for_tenant else "provider"


def asks_for_cordon(finding: Finding) -> bool:
    return any(isinstance(request, Cordon) for request in finding.requests)


def is_maintenance(finding: Finding) -> bool:
    return finding.plugin == HOST and finding.code == MAINTENANCE


def takes_gpus(finding: Finding) -> bool:
    is_short = finding.impact.gpus_missing and finding.severity != "info"
    return asks_for_cordon(finding) or finding.impact.gpus_unsellable or is_short


def leases_at_risk(findings: Iterable[Finding]) -> set[str]:
    """Returns the namespaces of the leases that are at risk through no fault of their tenants."""
    at_risk = (
        each for each in findings if each.impact.lease_at_risk and side_of(each) == "provider"
    )
    return {each.namespace for each in at_risk if each.namespace}


def is_node_fault(finding: Finding, cluster: Cluster) -> bool:
    if not finding.node or finding.namespace:
        return False
    if finding.severity == "info":
        return is_maintenance(finding)
    node = cluster.nodes.get(finding.node)
    return takes_gpus(finding) or (node is not None and not node.ready)


def common_cause(finding: Finding, cluster: Cluster) -> str | None:
    """Returns the cause that a node's finding would share with the same one on other nodes."""
    if not finding.node or finding.namespace or is_maintenance(finding):
        return None
    if takes_gpus(finding):
        return f"{COMMON_FAULT}{finding.plugin}|{finding.code}"
    if is_node_fault(finding, cluster):
        return f"{COMMON_FAULT}down"
    if finding.severity == "info" or side_of(finding) == "tenant":
        return None
    return f"{COMMON_WARNING}{finding.plugin}|{finding.code}"


def subjects(finding: Finding) -> list[Subject]:
    """Returns the subjects whose fault would explain the finding, the likeliest first."""
    if side_of(finding) == "tenant":
        return []
    is_about_source = (finding.plugin, finding.code) == (HOST, "source-unknown")
    named: list[tuple[Literal["node", "lease", "source"], str | None]] = [
        ("node", finding.node or finding.impact.because_of),
        ("lease", finding.namespace),
        ("source", finding.key if is_about_source else None),
    ]
    return [(kind, name) for kind, name in named if name]


def explained_sources(finding: Finding, cluster: Cluster) -> Iterator[Subject]:
    """Yields the sources that are unreadable because the finding's pod is down."""
    pod = None if finding.namespace else finding.impact.pod
    if pod and cluster.inventory_operator and pod == cluster.inventory_operator.name:
        yield from (("source", "inventory"), ("source", "provider"))
    elif pod and cluster.provider_pod and pod == cluster.provider_pod.name:
        yield from (("source", "provider"), ("source", "provider-log"))


def nearness_to_cause(finding: Finding) -> tuple[object, ...]:
    """A sort key: a card's fault, then the node's, then what the provider reports of them."""
    cordons = asks_for_cordon(finding)
    return (
        not (cordons and finding.impact.failed_card),
        not cordons,
        not is_maintenance(finding),
        bool(finding.namespace),
        finding.severity == "info",
        side_of(finding) != "provider",
        not finding.impact.failed_card,
        not _SECOND_HAND.isdisjoint(finding.sources),
        -SEVERITY_RANK[finding.severity],
        not finding.impact.gpus_unsellable,
        finding.id,
    )


class RecentFaults:
    """Recent findings without a common incident, kept to notice one fault on many nodes."""

    def __init__(self) -> None:
        self._by_cause: dict[str, dict[str, tuple[str, datetime]]] = defaultdict(dict)
        """Each finding's node and time, by its id."""

    def add(
        self, cause: str, finding_id: str, node: str, at: datetime, cluster: Cluster
    ) -> list[str]:
        """Returns the ids of the findings once they are on many nodes, and then forgets them."""
        known = self._by_cause.pop(cause, {})
        recent = {id: seen for id, seen in known.items() if abs(at - seen[1]) < SPREADS_WITHIN}
        recent[finding_id] = node, at
        if _are_many({name for name, _ in recent.values()}, cluster):
            return list(recent)
        self._by_cause[cause] = recent
        return []

    def nodes_with(self, cause: str) -> list[str]:
        return [node for node, _ in self._by_cause.get(cause, {}).values()]

    def remove(self, cause: str, finding_id: str) -> None:
        self._by_cause.get(cause, {}).pop(finding_id, None)


def _are_many(names: set[str], cluster: Cluster) -> bool:
    """Three nodes are many, and so are two if they are all the GPU nodes."""
    if len(names) == _MANY_NODES - 1:
        return names == {name for name, node in cluster.nodes.items() if node.expected_gpus}
    return len(names) >= _MANY_NODES
