"""The host's own findings, about what it cannot read or do."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from akash_ext.api.facts import Cluster
from akash_ext.api.findings import HOST, Finding, Impact, Notice
from akash_ext.clock import minute_time

# Restarts of the API server or the inventory operator pass sooner than this.
_PASSING = timedelta(seconds=60)
# A call that has failed is repeated after 5 s.
_RETRIED = timedelta(seconds=15)
_SOURCE_NAMES = {
    "kubernetes": "Kubernetes",
    "provider": "The provider's offer",
    "inventory": "The inventory operator's count",
    "provider-log": "The provider's log",
}
_ADVICE = {
    "kubernetes": "Run `kubectl get --raw /readyz` to test the API server, then `akash-ext check`.",
    "provider": "Run `kubectl -n {namespace} get pods`. If the provider and {operator} are "
    "ready, check the setting provider.status_url.",
    "inventory": "Run `kubectl -n {namespace} logs deployment/{operator}`. If it is healthy, check "
    "the setting provider.inventory_url.",
    "provider-log": "A release can take provider.status_seconds meanwhile. "
    "provider.follow_log turns the log off.",
    "poll": "Check what that plugin reads, and its settings. Its findings are frozen meanwhile.",
}


def unknown_source_findings(cluster: Cluster) -> Iterator[Finding]:
    """Yields nothing in a single pass, whose report lists its unknown sources itself."""
    provider_stopped = cluster.provider_stopped
    for source in () if cluster.one_pass else cluster.sources.values():
        # A failing RPC node is a fault of the provider's setup, which is for a plugin to report.
        if source.state != "unknown" or source.name == "chain":
            continue
        expected = source.name == "provider-log" or (provider_stopped and source.name == "provider")
        advice = _ADVICE.get("poll" if source.is_poll else source.name, _ADVICE["kubernetes"])
        yield Finding(
            plugin=HOST,
            code="source-unknown",
            title=f"{_SOURCE_NAMES.get(source.name, f'The source {source.name}')} cannot be read",
            key=source.name,
            severity="info" if expected else "warning",
            message=f"The source {source.name} is unknown: {source.error}",
            advice=advice.format(
                namespace=cluster.provider_namespace, operator=cluster.inventory_name
            ),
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
                title="A node is under maintenance",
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
                title="A cordon may be a person's, so it stays",
                severity="warning",
                node=name,
                message=f"akash-ext will not uncordon {name}. It cordoned the node, but Kubernetes "
                "no longer shows whether a person has cordoned it again since.",
                advice=f"Once the node is repaired and nobody works on it: kubectl uncordon {name}",
                escalate=True,
            )


def failed_plugin_findings(failures: Mapping[str, str], hook: str = "") -> Iterator[Finding]:
    """`hook` names a screen. Those are called too seldom for a restart to show their state."""
    for plugin, cause in failures.items():
        yield Finding(
            plugin=HOST,
            code="plugin-failed",
            key=plugin,
            severity="warning",
            title=f"The plugin {plugin} has failed",
            message=f"The plugin {plugin} failed: {cause}",
            advice="Its findings are frozen until it works again. Fix it, or set enabled = false "
            f"under [plugins.{plugin}].",
            details={"plugin": plugin} | ({"hook": hook} if hook else {}),
            impact=Impact(expires=hook == "screen_action"),
            sources=(),
            alert_after=_RETRIED,
        )


def alerting_failed(cause: str) -> Finding:
    return Finding(
        plugin=HOST,
        code="alerting-failed",
        severity="critical",
        title="akash-ext cannot keep its alerts up to date",
        message=f"A bug in akash-ext may delay or hide alerts: {cause}",
        advice="Run `akash-ext check` to see what is wrong with the cluster. Please report the "
        "bug, with the traceback from the log of akash-ext.",
        sources=(),
        # `alerting_notice` has told the admin already.
        alert_after=timedelta(days=1),
    )


def alerting_notice(finding: Finding, now: datetime) -> Notice:
    """Returns an alert that depends on no incident."""
    return Notice(
        id=f"{finding.code}/{now:%Y-%m-%dT%H}",
        at=now,
        title=f"CRITICAL: {finding.title} ({finding.code})",
        lines=(finding.message, "Done: Faults are still being fixed.", f"Next: {finding.advice}"),
        severity="critical",
        is_urgent=True,
    )


def state_findings(
    damaged: str | None, newer_format: str | None, namespace: str
) -> Iterator[Finding]:
    if damaged:
        yield Finding(
            plugin=HOST,
            code="state-damaged",
            title="Stored state was damaged",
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
            title="A newer release has written the stored state",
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
        title="This process only observes",
        severity="info",
        message=f"This process takes no actions, because the stored state belongs to {owner}.",
        advice=f"If this process should replace that installation, {take_over}",
        sources=(),
    )
    if not leader:
        yield Finding(
            plugin=HOST,
            code="no-leader",
            title="No akash-ext is fixing anything",
            severity="warning",
            message=f"Nothing is being fixed: the stored state belongs to {owner}, which is down.",
            advice=f"Start that installation again. If this process replaces it, {take_over}",
            confirm_after=_PASSING,
        )


def unstored_finding(cause: str) -> Finding:
    return Finding(
        plugin=HOST,
        code="state-unstored",
        title="akash-ext cannot store its state",
        severity="warning",
        message=f"State cannot be stored: {cause}",
        advice="It is kept in memory meanwhile. Run `kubectl get --raw /readyz`, and check that "
        "akash-ext may write ConfigMaps and Leases in its namespace.",
        confirm_after=_PASSING,
    )


def permission_findings(missing: Iterable[str]) -> Iterator[Finding]:
    for permission in missing:
        yield Finding(
            plugin=HOST,
            code="permission-missing",
            title="akash-ext lacks a permission",
            key=permission,
            severity="warning",
            message=f"Missing permission: {permission}",
            advice="Run `helm upgrade` with this release's chart, which grants it. With your own "
            "RBAC, add it, or take the action that needs it out of actions.allow.",
            sources=(),
        )
