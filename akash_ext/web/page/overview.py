"""The data for `/`: GPU and order totals, and lists that are truncated with the worst first."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct

from akash_ext.alerts.availability import Gpus
from akash_ext.alerts.causes import side_of
from akash_ext.alerts.incidents import Incidents
from akash_ext.alerts.record import Incident
from akash_ext.api.findings import SEVERITY_RANK, Finding
from akash_ext.journal import Journal
from akash_ext.reporting.activity import PastAction, is_stored, past_action
from akash_ext.reporting.collector import Reporting
from akash_ext.reporting.hours import ONE_HOUR, start_of_hour
from akash_ext.reporting.period import Period
from akash_ext.reporting.standing import Standing
from akash_ext.web.backend import Backend
from akash_ext.web.page.cards import LeaseRow, incident_cards, node_cards, truncate
from akash_ext.web.page.headline import Visibility, headline

HOURS = 24
MAX_INCIDENTS, MAX_NODES, MAX_LEASES, MAX_ROWS = 50, 60, 50, 15
_MAX_LINKED_LEASES = 300


class Column(Struct, frozen=True):
    """One hour of the chart. Its figures are averages over the time that was seen."""

    start: datetime
    seen: float
    """The fraction of the hour that was observed."""
    gpus: Gpus

    @property
    def layers(self) -> Iterator[tuple[str, float, float]]:
        """The stacked bars from the bottom up: name, top and height, in GPUs."""
        top = 0.0
        for name, height in self.gpus.by_state.items():
            if height:
                yield name, (top := top + height), height


class Totals(Struct, frozen=True):
    gpus: Gpus | None
    """`None` while the cluster cannot be read."""
    columns: list[Column]
    period: Period

    @property
    def most_gpus(self) -> int:
        return round(max(column.gpus.total for column in self.columns))


def totals(reporting: Reporting, now: datetime) -> Totals:
    starts = [start_of_hour(now) - back * ONE_HOUR for back in reversed(range(HOURS + 1))]
    hours, columns = reporting.hours.since(starts[0]), []
    for start in starts:
        if (hour := hours.get(start)) and hour.seconds:
            share = min(1, hour.seconds / ONE_HOUR.total_seconds())
            columns.append(Column(start, share, hour.gpus.times(1 / hour.seconds)))
        else:
            columns.append(Column(start, 0, Gpus()))
    return Totals(reporting.gpus, columns, reporting.period(now - HOURS * ONE_HOUR, now))


def overview(backend: Backend, visibility: Visibility, standing: Standing | None) -> dict[str, Any]:
    world, incidents, reporting = backend.world, backend.incidents(), backend.reporting()
    findings = sorted((each.finding for each in visibility.status.tracked), key=_urgency)
    by_lease: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.namespace:
            by_lease.setdefault(finding.namespace, []).append(finding)
    troubled, now = list(by_lease), world.clock()
    cards = incident_cards(incidents, world.cluster) if incidents else []
    faults = reporting.cards.by_card if reporting else []
    accounts = incidents.account.by_node if incidents else {}
    tone, words = headline(visibility, standing)
    return {
        "tone": tone,
        "headline": words,
        "totals": totals(reporting, now) if reporting else None,
        "unavailable": list(standing.unavailable) if standing else [],
        "incidents": truncate(cards, MAX_INCIDENTS),
        "unconfirmed": truncate(
            sorted(visibility.unconfirmed, key=lambda t: _urgency(t.finding)), MAX_ROWS
        ),
        "nodes": truncate(node_cards(world.cluster, accounts, cards, faults), MAX_NODES),
        "leases": [LeaseRow(n, world.lease(n), by_lease[n]) for n in troubled[:MAX_LEASES]],
        "more_leases": truncate(troubled[MAX_LEASES:], _MAX_LINKED_LEASES),
        "ended": truncate(_past_incidents(incidents, now) if incidents else [], MAX_ROWS),
        "done": truncate(_recent_actions(backend.journal, reporting), MAX_ROWS),
        "blocked": truncate(list(standing.blocked.items()) if standing else [], MAX_ROWS),
        "allowed": backend.config.actions.allow,
        "sources": world.sources.values(),
    }


def _urgency(finding: Finding) -> tuple[object, ...]:
    side = side_of(finding)
    is_at_risk = finding.impact.lease_at_risk and side == "provider"
    return not is_at_risk, -SEVERITY_RANK[finding.severity], side == "tenant", finding.id


def _past_incidents(incidents: Incidents, now: datetime) -> list[list[Incident]]:
    """Folds repeats, each with its latest first. The last day's come first, by harm."""
    repeats: dict[tuple[bool, str, bool], list[Incident]] = {}
    for each in reversed(incidents.record.incidents):
        if each.closed_at:
            is_older = now - each.closed_at > HOURS * ONE_HOUR
            repeats.setdefault((is_older, each.label, each.resolved), []).append(each)
    recent = [alike for (is_older, _, _), alike in repeats.items() if not is_older]
    older = [alike for (is_older, _, _), alike in repeats.items() if is_older]
    return [*sorted(recent, key=lambda alike: min(each.harm for each in alike)), *older]


def _recent_actions(journal: Journal, reporting: Reporting | None) -> list[PastAction]:
    """Routine actions come last, since a storm of Events or refreshes would hide a cordon."""
    records = (each for each in (*journal.actions, *list(journal.events)) if not is_stored(each))
    notable = list(reporting.activity.latest.actions if reporting else ())
    routine: list[PastAction] = []
    for record in records:
        if record.result != "held":
            (routine if record.has_run else notable).append(past_action(record))
    return [action for part in (notable, routine) for action in sorted(part, key=_newest_first)]


def _newest_first(action: PastAction) -> float:
    return -action.at.timestamp()
