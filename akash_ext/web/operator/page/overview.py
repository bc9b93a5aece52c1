"""What the page shows. Every list is cut to a fixed length, the worst first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from akash_ext.facts import Lease
from akash_ext.findings import SEVERITY_RANK, ActionRecord
from akash_ext.incidents.tracker import Tracked
from akash_ext.sources.world import World
from akash_ext.web.backend import Backend
from akash_ext.web.operator.page.nodes import node_cards
from akash_ext.web.operator.page.verdict import Sight, headline

T = TypeVar("T")
MAX_FINDINGS, MAX_NODES, MAX_LEASES, MAX_ACTIONS = 50, 60, 30, 15
_MAX_PER_LEASE, _MAX_NAMED = 3, 300


@dataclass(frozen=True)
class Cut(Generic[T]):
    shown: Sequence[T]
    total: int


@dataclass(frozen=True)
class TroubledLease:
    namespace: str
    lease: Lease | None
    findings: Cut[Tracked]

    @property
    def oom_kills(self) -> int:
        """A later exit must not hide them."""
        return sum(exit.oom == "yes" for exit in self.lease.history) if self.lease else 0


def overview(backend: Backend, sight: Sight) -> dict[str, Any]:
    world, journal, status = backend.world, backend.journal, sight.status
    opened, unconfirmed = (
        sorted(each, key=_urgency) for each in (status.tracked, sight.unconfirmed)
    )
    ours = [each for each in opened if not each.finding.namespace]
    by_lease: dict[str, list[Tracked]] = {}
    for each in opened:
        if namespace := each.finding.namespace:
            by_lease.setdefault(namespace, []).append(each)
    actions = sorted((*journal.actions, *list(journal.events)), key=_newest_first)
    # Several findings may ask for the same thing.
    held: dict[object, ActionRecord] = {}
    for record in (each for each in actions if each.result == "held"):
        held.setdefault((record.summary, record.detail), record)
    tone, words = headline(sight, world, [each.finding.severity for each in ours], len(by_lease))
    nodes = node_cards(world.cluster, [each.finding for each in ours])
    return {
        "tone": tone,
        "headline": words,
        "findings": _cut(ours, MAX_FINDINGS),
        "unconfirmed": _cut(unconfirmed, MAX_ACTIONS),
        "nodes": _cut(nodes, MAX_NODES),
        "leases": _troubled_leases(world, by_lease),
        "more_leases": _cut(list(by_lease)[MAX_LEASES:], _MAX_NAMED),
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


def _troubled_leases(world: World, by_lease: dict[str, list[Tracked]]) -> Cut[TroubledLease]:
    shown = [
        TroubledLease(namespace, world.lease(namespace), _cut(found, _MAX_PER_LEASE))
        for namespace, found in list(by_lease.items())[:MAX_LEASES]
    ]
    return Cut(shown, len(by_lease))
