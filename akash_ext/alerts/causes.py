"""Which findings have one cause, and which of them leads.

A finding that takes a node's GPUs out of use is a fault of that node. Whatever else is then found
about the node, or about a lease that it has hit, is its consequence, unless a tenant is to blame.
"""

from collections.abc import Iterator
from typing import Literal

from akash_ext.api.facts import Cluster
from akash_ext.api.findings import HOST, SEVERITY_RANK, Cordon, Finding

MAINTENANCE = "maintenance"
Subject = tuple[Literal["node", "lease", "source"], str]
_SECOND_HAND = frozenset({"provider", "inventory"})


def side_of(finding: Finding) -> Literal["tenant", "provider", "unknown"]:
    return finding.for_tenant.side if finding.for_tenant else "provider"


def asks_for_cordon(finding: Finding) -> bool:
    return any(isinstance(request, Cordon) for request in finding.requests)


def is_maintenance(finding: Finding) -> bool:
    return finding.plugin == HOST and finding.code == MAINTENANCE


def takes_gpus(finding: Finding) -> bool:
    return asks_for_cordon(finding) or finding.impact.gpus_unsellable


def is_node_fault(finding: Finding, cluster: Cluster) -> bool:
    if not finding.node or finding.namespace:
        return False
    if finding.severity == "info":
        return is_maintenance(finding)
    node = cluster.nodes.get(finding.node)
    return takes_gpus(finding) or (node is not None and not node.ready)


def subjects(finding: Finding) -> list[Subject]:
    """Those of which a fault would explain the finding, the likeliest first."""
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
    """A finding about the provider's pod, or its operator's, is why they cannot be read."""
    pod = None if finding.namespace else finding.impact.pod
    if pod and cluster.inventory_operator and pod == cluster.inventory_operator.name:
        yield from (("source", "inventory"), ("source", "provider"))
    elif pod and cluster.provider_pod and pod == cluster.provider_pod.name:
        yield from (("source", "provider"), ("source", "provider-log"))


def nearness_to_cause(finding: Finding) -> tuple[object, ...]:
    """For sorting: a card before its node, the node before what the provider makes of it."""
    closes = asks_for_cordon(finding)
    return (
        not (closes and finding.impact.failed_card),
        not closes,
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
