"""What the page shows. Every list is cut to a fixed length, the worst first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Generic, TypeVar

import msgspec

from akash_ext.facts import Lease
from akash_ext.findings import SEVERITY_RANK, ActionRecord
from akash_ext.incidents.tracker import Tracked
from akash_ext.sources.world import World
from akash_ext.web.backend import Backend, Status
from akash_ext.web.operator.page_nodes import node_cards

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
    incidents: Cut[Tracked]


def view(backend: Backend) -> dict[str, Any]:
    world, journal, status = backend.world, backend.journal, backend.status()
    cluster = world.cluster
    incidents = sorted(status.tracked, key=_urgency)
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
        "role": _role(status),
        "notices": list(_notices(status, world)),
        "blind": not backend.has_started()
        or any(s.state == "unknown" for s in world.sources.values()),
        "counts": Counter(each.finding.severity for each in ours),
        "findings": _cut(ours, MAX_FINDINGS),
        "details_of": _details,
        "nodes": _cut(node_cards(cluster, [each.finding for each in ours]), MAX_NODES),
        "leases": _troubled_leases(world, incidents),
        "done": _cut([each for each in actions if each.result != "held"], MAX_ACTIONS),
        "held": _cut(list(held.values()), MAX_ACTIONS),
        "allowed": backend.config.actions.allow,
        "sources": world.sources.values(),
        "plugins": status.plugins,
    }


def _cut(items: Sequence[T], limit: int) -> Cut[T]:
    return Cut(items[:limit], len(items))


def _urgency(incident: Tracked) -> tuple[object, ...]:
    finding = incident.finding
    tenants_own = finding.for_tenant is not None and finding.for_tenant.side == "tenant"
    return -SEVERITY_RANK[finding.severity], not incident.escalation, tenants_own, finding.id


def _newest_first(record: ActionRecord) -> tuple[bool, float]:
    """Events come last, or a storm of them would hide the cordon."""
    routine = record.action == "publish-event" and record.result != "failed"
    return routine, -record.finished_at.timestamp()


def _details(incident: Tracked) -> list[tuple[str, str]]:
    return [
        (key, value if isinstance(value, str) else msgspec.json.encode(value).decode())
        for key, value in list(incident.finding.details.items())[:_MAX_DETAILS]
    ]


def _troubled_leases(world: World, incidents: list[Tracked]) -> Cut[TroubledLease]:
    by_namespace: dict[str, list[Tracked]] = {}
    for incident in incidents:
        if namespace := incident.finding.namespace:
            by_namespace.setdefault(namespace, []).append(incident)
    shown = [
        TroubledLease(namespace, world.lease(namespace), _cut(found, _MAX_PER_LEASE))
        for namespace, found in list(by_namespace.items())[:MAX_LEASES]
    ]
    return Cut(shown, len(by_namespace))


def _role(status: Status) -> str:
    if status.dry_run:
        return "dry run"
    if status.leading:
        return "leading"
    return "standing by" if status.other_leader else "not leading"


def _notices(status: Status, world: World) -> Iterator[str]:
    """What changes how the rest of the page is to be read."""
    if status.stuck:
        yield "The loop is stuck, so this page is out of date. Restart akash-ext."
    if reason := status.not_ready:
        yield f"Not ready: {reason}"
    if pause := world.control.paused:
        why = f" ({pause.reason})" if pause.reason else ""
        since = f"{pause.since:%Y-%m-%d %H:%M %Z}"
        yield f"Paused since {since}{why}. Nothing is done until akash-ext resume."
    if status.dry_run:
        yield "This is a dry run. Nothing is written to the cluster."
    elif leader := status.other_leader:
        yield f"This copy stands by. The actions are on the page of the leader, {leader}."
    if world.cluster.provider_stopped:
        yield "The provider is scaled to 0, so its inventory is left alone."
