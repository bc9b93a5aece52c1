"""The life of a finding: seen, confirmed, open, perhaps escalated, closed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from akash_ext.contract.findings import SEVERITY_RANK, Change, Finding, Severity
from akash_ext.contract.requests import Cordon
from akash_ext.state.records import INCIDENT, Incident, Origin
from akash_ext.state.store import Store
from akash_ext.tracking.agenda import earliest


class Tracker:
    def __init__(
        self, store: Store, on_change: Callable[[Change], None], *, one_pass: bool = False
    ) -> None:
        """With `one_pass`, every finding opens at once."""
        self.incidents: dict[str, Incident] = {}
        self.current: set[str] = set()
        """Open incidents whose latest judgement rests on known facts. Only these are acted on."""
        self.touched: set[str] = set()
        """Incidents that may have new work, for the dispatcher to take."""
        self._by_hook: dict[str, dict[str, Incident]] = defaultdict(dict)
        self._by_origin: dict[Origin, set[str]] = {}
        self._store = store
        self._on_change = on_change
        self._one_pass = one_pass
        for incident in store.read(INCIDENT).values():
            self._add(incident)

    def origins(self) -> list[Origin]:
        return list(self._by_origin)

    def subjects(self, hook: str) -> set[str]:
        """Those about which the hook reports anything, open or not."""
        return {incident.origin.subject for incident in self._by_hook[hook].values()}

    def open_findings(self, *hooks: str) -> tuple[Finding, ...]:
        """Safe to call from any thread."""
        incidents = [each for hook in hooks for each in list(self._by_hook.get(hook, {}).values())]
        return tuple(incident.finding for incident in incidents if incident.opened_at)

    def report(
        self, origin: Origin, findings: Iterable[Finding], unknown: frozenset[str], now: datetime
    ) -> tuple[list[tuple[Finding | None, Finding | None]], datetime | None]:
        """Take one call's findings.

        Gives each open finding that changed, before and after, and when to call again to confirm.
        """
        given = {f.id: f for f in findings}
        reported = {id: f for id, f in given.items() if unknown.isdisjoint(f.sources)}
        changed: list[tuple[Finding | None, Finding | None]] = []
        for id in self._by_origin.get(origin, set()) - reported.keys():
            incident = self.incidents[id]
            self.current.discard(id)
            if not incident.opened_at:
                self._remove(incident)
            elif id not in given and unknown.isdisjoint(incident.finding.sources):
                self._close(incident, now)
                changed.append((incident.finding, None))
        confirm_at = None
        for id, finding in reported.items():
            incident = self._incident_for(finding, origin, now)
            before = incident.finding if incident.opened_at else None
            due = incident.first_seen + finding.confirm_after
            if not before and due > now and not self._one_pass:
                incident.finding = finding
                confirm_at = earliest(confirm_at, due)
            elif finding != before or id not in self.current:
                self._update(incident, finding, now)
                changed.append((before, finding))
        return changed, confirm_at

    def suspend(self, origin: Origin) -> None:
        """Its call failed, so its findings are unknown: they stay open, and nothing is done."""
        for id in list(self._by_origin.get(origin, ())):
            self.current.discard(id)
            if not self.incidents[id].opened_at:
                self._remove(self.incidents[id])

    def escalate(self, incident: Incident, reason: str, now: datetime) -> None:
        if incident.escalation is None:
            incident.escalation = reason
            incident.peak = _worse(incident.peak, "warning")
            self.save(incident)
            self._tell("escalated", incident, now, reason)

    def save(self, incident: Incident) -> None:
        # Requests come back with the next call. Only a cordon must be known to be wanted till then.
        cordons = tuple(r for r in incident.finding.requests if isinstance(r, Cordon))
        finding = replace(incident.finding, requests=cordons, remedies=())
        self._store.put(INCIDENT, finding.id, replace(incident, finding=finding))

    def shift(self, step: timedelta) -> None:
        """The clock was stepped; no wait has become longer or shorter for that."""
        for id, incident in self.incidents.items():
            incident.first_seen += step
            incident.progress = {
                k: replace(p, at=p.at + step) for k, p in incident.progress.items()
            }
            if incident.opened_at:
                self.save(incident)
                self.touched.add(id)

    def _incident_for(self, finding: Finding, origin: Origin, now: datetime) -> Incident:
        incident = self.incidents.get(finding.id)
        if incident is None:
            incident = Incident(finding=finding, origin=origin, first_seen=now, peak="info")
            self._add(incident)
        elif incident.origin != origin:
            self._remove(incident)
            incident.origin = origin
            self._add(incident)
        return incident

    def _update(self, incident: Incident, finding: Finding, now: datetime) -> None:
        was, incident.finding = incident.peak, finding
        incident.peak = _worse(was, finding.severity)
        self.current.add(finding.id)
        self.touched.add(finding.id)
        calls_for_help = finding.escalate and incident.escalation is None
        if not incident.opened_at:
            incident.opened_at = now
            self._tell("opened", incident, now)
        elif incident.peak != was and not calls_for_help:
            self._tell("escalated", incident, now, f"it has become {incident.peak}")
        if calls_for_help:
            self.escalate(incident, "it needs a person", now)
        self.save(incident)

    def _close(self, incident: Incident, now: datetime) -> None:
        self._remove(incident)
        self.touched.add(incident.finding.id)
        self._store.put(INCIDENT, incident.finding.id, None)
        self._tell("closed", incident, now)

    def _add(self, incident: Incident) -> None:
        id = incident.finding.id
        self.incidents[id] = self._by_hook[incident.origin.hook][id] = incident
        self._by_origin.setdefault(incident.origin, set()).add(id)

    def _remove(self, incident: Incident) -> None:
        id, origin = incident.finding.id, incident.origin
        del self.incidents[id], self._by_hook[origin.hook][id]
        self._by_origin[origin].discard(id)
        if not self._by_origin[origin]:
            del self._by_origin[origin]

    def _tell(
        self,
        kind: Literal["opened", "escalated", "closed"],
        incident: Incident,
        now: datetime,
        reason: str | None = None,
    ) -> None:
        self._on_change(
            Change(
                kind=kind,
                finding=incident.finding,
                at=now,
                opened_at=incident.opened_at or now,
                severity=incident.peak,
                reason=reason,
            )
        )


def _worse(one: Severity, other: Severity) -> Severity:
    return max(one, other, key=SEVERITY_RANK.__getitem__)
