"""What the page shows. Every list is cut to a fixed length, the worst first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Generic, TypeVar

import msgspec

from akash_ext.contract.findings import SEVERITY_RANK
from akash_ext.contract.requests import ActionRecord
from akash_ext.facts.leases import Lease
from akash_ext.runtime.runtime import Runtime
from akash_ext.state.records import Incident
from akash_ext.web.page_nodes import node_cards

T = TypeVar("T")
MAX_FINDINGS, MAX_NODES, MAX_LEASES, MAX_ACTIONS = 50, 60, 30, 15
_MAX_PER_LEASE, _MAX_DETAILS = 3, 12
_VERSION = version("akash-ext")


@dataclass(frozen=True)
class Cut(Generic[T]):
    shown: Sequence[T]
    total: int


@dataclass(frozen=True)
class TroubledLease:
    namespace: str
    lease: Lease | None
    incidents: Cut[Incident]


def view(runtime: Runtime) -> dict[str, Any]:
    world, journal = runtime.world, runtime.journal
    cluster = world.cluster
    incidents = sorted(runtime.engine.open_incidents if runtime.engine else [], key=_urgency)
    ours = [each for each in incidents if not each.finding.namespace]
    actions = sorted((*journal.actions, *list(journal.events)), key=_newest_first)
    # Several findings may ask for the same thing.
    held: dict[object, ActionRecord] = {}
    for each in (each for each in actions if each.result == "held"):
        held.setdefault((each.summary, each.detail), each)
    return {
        "version": _VERSION,
        "now": world.clock(),
        "cluster": cluster,
        "role": _role(runtime),
        "notices": list(_notices(runtime)),
        "blind": not runtime.engine or any(s.state == "unknown" for s in world.sources.values()),
        "counts": Counter(each.finding.severity for each in ours),
        "findings": _cut(ours, MAX_FINDINGS),
        "details_of": _details,
        "nodes": _cut(node_cards(cluster, [each.finding for each in ours]), MAX_NODES),
        "leases": _troubled_leases(runtime, incidents),
        "done": _cut([each for each in actions if each.result != "held"], MAX_ACTIONS),
        "held": _cut(list(held.values()), MAX_ACTIONS),
        "allowed": runtime.config.actions.allow,
        "sources": world.sources.values(),
        "plugins": runtime.plugins.values(),
        "failures": runtime.plugin_failures,
    }


def _cut(items: Sequence[T], limit: int) -> Cut[T]:
    return Cut(items[:limit], len(items))


def _urgency(incident: Incident) -> tuple[object, ...]:
    finding = incident.finding
    tenants_own = finding.for_tenant is not None and finding.for_tenant.side == "tenant"
    return -SEVERITY_RANK[finding.severity], not incident.escalation, tenants_own, finding.id


def _newest_first(record: ActionRecord) -> tuple[bool, float]:
    """Events come last, or a storm of them would hide the cordon."""
    routine = record.action == "publish-event" and record.result != "failed"
    return routine, -record.finished_at.timestamp()


def _details(incident: Incident) -> list[tuple[str, str]]:
    return [
        (key, value if isinstance(value, str) else msgspec.json.encode(value).decode())
        for key, value in list(incident.finding.details.items())[:_MAX_DETAILS]
    ]


def _troubled_leases(runtime: Runtime, incidents: list[Incident]) -> Cut[TroubledLease]:
    by_namespace: dict[str, list[Incident]] = {}
    for incident in incidents:
        if namespace := incident.finding.namespace:
            by_namespace.setdefault(namespace, []).append(incident)
    shown = [
        TroubledLease(namespace, runtime.world.lease(namespace), _cut(found, _MAX_PER_LEASE))
        for namespace, found in list(by_namespace.items())[:MAX_LEASES]
    ]
    return Cut(shown, len(by_namespace))


def _role(runtime: Runtime) -> str:
    if runtime.dry_run:
        return "dry run"
    if runtime.leading:
        return "leading"
    return "standing by" if runtime.election.other_leader else "not leading"


def _notices(runtime: Runtime) -> Iterator[str]:
    """What changes how the rest of the page is to be read."""
    if runtime.stuck:
        yield "The loop is stuck, so this page is out of date. Restart akash-ext."
    if reason := runtime.not_ready:
        yield f"Not ready: {reason}"
    if pause := runtime.world.control.paused:
        why = f" ({pause.reason})" if pause.reason else ""
        since = f"{pause.since:%Y-%m-%d %H:%M %Z}"
        yield f"Paused since {since}{why}. Nothing is done until akash-ext resume."
    if runtime.dry_run:
        yield "This is a dry run. Nothing is written to the cluster."
    elif leader := runtime.election.other_leader:
        yield f"This copy stands by. The actions are on the page of the leader, {leader}."
    if runtime.world.cluster.provider_stopped:
        yield "The provider is scaled to 0, so its inventory is left alone."
