"""The host's own findings, about what it cannot read or do."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta

from akash_ext.api.facts import Cluster
from akash_ext.api.findings import HOST, Finding
from akash_ext.clock import minute_time

# Restarts of the API server or the inventory operator pass sooner than this.
_PASSING = timedelta(seconds=60)
_ADVICE = {
    "kubernetes": "Check the kubeconfig, the API server and our permissions.",
    "provider": "Check that the provider runs and has nodes, and provider.status_url.",
    "inventory": "Check that the inventory operator runs, and provider.inventory_url.",
    "provider-log": "A release can take provider.status_seconds meanwhile. "
    "provider.follow_log turns the log off.",
    "poll": "Check what that plugin reads, and its settings. Its findings are frozen meanwhile.",
}


def unknown_source_findings(cluster: Cluster) -> Iterator[Finding]:
    """Yields nothing in a single pass, whose report lists its unknown sources itself."""
    provider_stopped = cluster.provider_stopped
    for source in () if cluster.one_pass else cluster.sources.values():
        if source.state != "unknown":
            continue
        expected = source.name == "provider-log" or (provider_stopped and source.name == "provider")
        yield Finding(
            plugin=HOST,
            code="source-unknown",
            key=source.name,
            severity="info" if expected else "warning",
            message=f"The source {source.name} is unknown: {source.error}",
            advice=_ADVICE.get("poll" if source.is_poll else source.name, _ADVICE["kubernetes"]),
            details={"source": source.name},
            sources=(),
            confirm_after=_PASSING,
        )


def maintenance_findings(cluster: Cluster, names: Iterable[str]) -> Iterator[Finding]:
    """`names` are the nodes that may be under maintenance."""
    for node in filter(None, map(cluster.nodes.get, names)):
        if until := node.maintenance_until:
            yield Finding(
                plugin=HOST,
                code="maintenance",
                severity="info",
                node=node.name,
                message=f"{node.name} is under maintenance until {minute_time(until)}. "
                "Its alerts and our actions on it wait.",
                advice=f"When the work is done: akash-ext maintenance {node.name} --end",
                sources=("state",),
            )


def unknown_cordon_findings(cluster: Cluster) -> Iterator[Finding]:
    for name, node in cluster.nodes.items():
        if node.hold and node.hold.owner_unknown:
            yield Finding(
                plugin=HOST,
                code="cordon-owner-unknown",
                severity="warning",
                node=name,
                message=f"akash-ext will not uncordon {name}. It cordoned the node, but Kubernetes "
                "no longer shows whether a person has cordoned it again since.",
                advice=f"Once the node is repaired and nobody works on it: kubectl uncordon {name}",
                escalate=True,
            )


def failed_plugin_findings(failures: Mapping[str, str]) -> Iterator[Finding]:
    for plugin, cause in failures.items():
        yield Finding(
            plugin=HOST,
            code="plugin-failed",
            key=plugin,
            severity="warning",
            message=f"The plugin {plugin} failed: {cause}",
            advice="Its findings are frozen until it works again. Fix it or turn it off.",
            details={"plugin": plugin},
            sources=(),
        )


def state_findings(
    damaged: str | None, newer_format: str | None, namespace: str
) -> Iterator[Finding]:
    if damaged:
        yield Finding(
            plugin=HOST,
            code="state-damaged",
            severity="critical",
            message=f"Stored state was damaged: {damaged}. Disruptive actions are blocked.",
            advice="Look at the copies that were set aside, then delete them: "
            f"kubectl -n {namespace} delete configmap -l akash-ext.io/role=damaged",
            sources=("state",),
        )
    if newer_format:
        yield Finding(
            plugin=HOST,
            code="state-newer",
            severity="critical",
            message=f"{newer_format}. It is left untouched, and all actions are blocked.",
            advice="Run the newer release again, or start afresh with akash-ext cleanup.",
            sources=(),
        )


def observer_findings(owner: str, leader: str | None) -> Iterator[Finding]:
    take_over = "start it with `akash-ext run --lead`, or in a script with `Host(..., lead=True)`."
    yield Finding(
        plugin=HOST,
        code="observing",
        severity="info",
        message=f"This process takes no actions, because the stored state belongs to {owner}.",
        advice=f"If this process should replace that installation, {take_over}",
        sources=(),
    )
    if not leader:
        yield Finding(
            plugin=HOST,
            code="no-leader",
            severity="warning",
            message=f"Nothing is being fixed: the stored state belongs to {owner}, which is down.",
            advice=f"Start that installation again. If this process replaces it, {take_over}",
            confirm_after=_PASSING,
        )


def unstored_finding(cause: str) -> Finding:
    return Finding(
        plugin=HOST,
        code="state-unstored",
        severity="warning",
        message=f"State cannot be stored: {cause}",
        advice="It is kept in memory meanwhile. Check our permissions for ConfigMaps and Leases.",
        confirm_after=_PASSING,
    )


def permission_findings(missing: Iterable[str]) -> Iterator[Finding]:
    for permission in missing:
        yield Finding(
            plugin=HOST,
            code="permission-missing",
            key=permission,
            severity="warning",
            message=f"Missing permission: {permission}",
            advice="Grant it, or take the action that needs it out of actions.allow.",
            sources=(),
        )
