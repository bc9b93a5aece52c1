"""What `/` shows. Every list is cut to a fixed length, the worst first."""

from typing import Any

from akash_ext.alerts.incidents import Incidents
from akash_ext.alerts.notices import title
from akash_ext.api.findings import SEVERITY_RANK, ActionRecord, Finding
from akash_ext.web.backend import Backend
from akash_ext.web.operator.page.cards import LeaseRow, cut, incident_cards
from akash_ext.web.operator.page.nodes import node_cards
from akash_ext.web.operator.page.totals import totals
from akash_ext.web.operator.page.verdict import Sight, headline

MAX_INCIDENTS, MAX_NODES, MAX_LEASES, MAX_ROWS = 50, 60, 50, 15
_MAX_LINKED_LEASES = 300


def overview(backend: Backend, sight: Sight) -> dict[str, Any]:
    world, journal, incidents = backend.world, backend.journal, backend.incidents()
    findings = sorted((each.finding for each in sight.status.tracked), key=_urgency)
    by_lease: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.namespace:
            by_lease.setdefault(finding.namespace, []).append(finding)
    troubled = list(by_lease)
    cards = incident_cards(incidents, world.cluster) if incidents else []
    reporting = backend.reporting()
    faults = reporting.cards.by_card if reporting else []
    ended = [each for each in incidents.record.incidents if each.closed_at] if incidents else []
    ended.sort(key=lambda each: each.closed_at or each.opened_at, reverse=True)
    done = [each for each in (*journal.actions, *list(journal.events)) if each.result != "held"]
    tone, words = headline(sight, world, [card.severity for card in cards], len(troubled))
    return {
        "tone": tone,
        "headline": words,
        "totals": totals(reporting, world.clock()) if reporting else None,
        "incidents": cut(cards, MAX_INCIDENTS),
        "unconfirmed": cut(sorted(sight.unconfirmed, key=lambda t: _urgency(t.finding)), MAX_ROWS),
        "nodes": cut(node_cards(world.cluster, cards, faults), MAX_NODES),
        "leases": [LeaseRow(n, world.lease(n), by_lease[n]) for n in troubled[:MAX_LEASES]],
        "more_leases": cut(troubled[MAX_LEASES:], _MAX_LINKED_LEASES),
        "ended": cut(ended, MAX_ROWS),
        "done": cut(sorted(done, key=_newest_first), MAX_ROWS),
        "held": cut(_held_back(incidents) if incidents else [], MAX_ROWS),
        "allowed": backend.config.actions.allow,
        "sources": world.sources.values(),
    }


def _urgency(finding: Finding) -> tuple[object, ...]:
    tenants_own = finding.for_tenant is not None and finding.for_tenant.side == "tenant"
    return -SEVERITY_RANK[finding.severity], tenants_own, finding.namespace or "", finding.id


def _newest_first(record: ActionRecord) -> tuple[bool, float]:
    """Events come last, or a storm of them would hide the cordon."""
    routine = record.action == "publish-event" and record.result != "failed"
    return routine, -record.finished_at.timestamp()


def _held_back(incidents: Incidents) -> list[tuple[str, list[str]]]:
    """Each sentence with the incidents that it is about."""
    held: dict[str, dict[str, None]] = {}
    for open in incidents.open:
        for sentence in open.held_back:
            held.setdefault(sentence, {})[title(open.incident)] = None
    return [(sentence, list(titles)) for sentence, titles in held.items()]
