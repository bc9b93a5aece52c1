"""The data for `/`: GPU and order totals, and lists that are truncated with the worst first."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from akash_ext.alerts.availability import OBSTACLES
from akash_ext.alerts.incidents import Incidents
from akash_ext.alerts.notices import title
from akash_ext.api.findings import SEVERITY_RANK, ActionRecord, Finding
from akash_ext.reporting.collector import Reporting
from akash_ext.reporting.hours import ONE_HOUR, Gpus, Orders, start_of_hour
from akash_ext.web.backend import Backend
from akash_ext.web.page.cards import LeaseRow, incident_cards, node_cards, truncate
from akash_ext.web.page.headline import Visibility, headline

HOURS = 24
_CAUSES = OBSTACLES | {
    "other-workloads": "used outside leases",
    "closed-orders": "reserved for closed orders",
}
MAX_INCIDENTS, MAX_NODES, MAX_LEASES, MAX_ROWS = 50, 60, 50, 15
_MAX_LINKED_LEASES = 300


@dataclass(frozen=True)
class Column:
    """One hour of the chart. Its figures are averages over the time that was seen."""

    start: datetime
    seen: float
    """The fraction of the hour that was observed."""
    gpus: Gpus

    @property
    def layers(self) -> Iterator[tuple[str, float, float]]:
        """The stacked bars from the bottom up: name, top and height, in GPUs."""
        gpus, top = self.gpus, 0.0
        for name, height in (
            ("leased", gpus.leased),
            ("for rent", gpus.for_rent),
            ("unavailable", sum(gpus.unavailable.values())),
            ("unknown", gpus.unknown),
        ):
            if height:
                yield name, (top := top + height), height


@dataclass(frozen=True)
class Totals:
    gpus: Gpus | None
    """`None` while the cluster cannot be read."""
    columns: list[Column]
    orders: Orders
    log_seconds: float
    """How long the provider's log, the source of the order counts, was being read."""

    @property
    def most_gpus(self) -> int:
        return round(max(column.gpus.total for column in self.columns))

    @property
    def unavailable(self) -> list[tuple[float, str]]:
        causes = self.gpus.unavailable.items() if self.gpus else ()
        return sorted(((count, _CAUSES.get(why, why)) for why, count in causes), reverse=True)


def totals(reporting: Reporting, now: datetime) -> Totals:
    starts = [start_of_hour(now) - back * ONE_HOUR for back in reversed(range(HOURS))]
    hours, columns, orders = reporting.hours.since(starts[0]), [], Orders()
    for start in starts:
        if (hour := hours.get(start)) and hour.seconds:
            share = min(1, hour.seconds / ONE_HOUR.total_seconds())
            columns.append(Column(start, share, Gpus().plus(hour.gpus, 1 / hour.seconds)))
        else:
            columns.append(Column(start, 0, Gpus()))
        orders = orders.plus(hour.orders) if hour else orders
    return Totals(reporting.gpus, columns, orders, sum(h.log_seconds for h in hours.values()))


def overview(backend: Backend, visibility: Visibility) -> dict[str, Any]:
    world, journal, incidents = backend.world, backend.journal, backend.incidents()
    findings = sorted((each.finding for each in visibility.status.tracked), key=_urgency)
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
    tone, words = headline(visibility, world, [card.severity for card in cards], len(troubled))
    return {
        "tone": tone,
        "headline": words,
        "totals": totals(reporting, world.clock()) if reporting else None,
        "incidents": truncate(cards, MAX_INCIDENTS),
        "unconfirmed": truncate(
            sorted(visibility.unconfirmed, key=lambda t: _urgency(t.finding)), MAX_ROWS
        ),
        "nodes": truncate(node_cards(world.cluster, cards, faults), MAX_NODES),
        "leases": [LeaseRow(n, world.lease(n), by_lease[n]) for n in troubled[:MAX_LEASES]],
        "more_leases": truncate(troubled[MAX_LEASES:], _MAX_LINKED_LEASES),
        "ended": truncate(ended, MAX_ROWS),
        "done": truncate(sorted(done, key=_newest_first), MAX_ROWS),
        "held": truncate(_blocked_actions(incidents) if incidents else [], MAX_ROWS),
        "allowed": backend.config.actions.allow,
        "sources": world.sources.values(),
    }


def _urgency(finding: Finding) -> tuple[object, ...]:
    tenants_own = finding.for_tenant is not None and finding.for_tenant.side == "tenant"
    return -SEVERITY_RANK[finding.severity], tenants_own, finding.namespace or "", finding.id


def _newest_first(record: ActionRecord) -> tuple[bool, float]:
    """Sorts published Events last, since a storm of them would hide a cordon."""
    routine = record.action == "publish-event" and record.result != "failed"
    return routine, -record.finished_at.timestamp()


def _blocked_actions(incidents: Incidents) -> list[tuple[str, list[str]]]:
    """Returns each blocked action's explanation, with the titles of the incidents it affects."""
    held: dict[str, dict[str, None]] = {}
    for open in incidents.open:
        for sentence in open.blocked:
            held.setdefault(sentence, {})[title(open.incident)] = None
    return [(sentence, list(titles)) for sentence, titles in held.items()]
