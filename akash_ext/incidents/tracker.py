"""The life of a finding: seen, confirmed, open, perhaps escalated, closed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.clock import earliest
from akash_ext.facts import Source, rests_on_any
from akash_ext.findings import (
    SEVERITY_RANK,
    ActionResult,
    Change,
    Cordon,
    Finding,
    PublishEvent,
    Request,
    Severity,
)
from akash_ext.kube.store import Store

INCIDENT = "incident"
"""The prefix in the store. Origin, Progress and Incident are part of stored format 1."""


class Origin(Struct, frozen=True):
    """The call that a finding came from. The subject of a cluster hook is empty."""

    plugin: str
    hook: str
    subject: str


class Progress(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The latest attempt at one request."""

    result: ActionResult
    at: datetime
    """When it ended; for `held`, when it may be tried again."""
    failures: int = 0
    digest: str = ""
    """Of the request, to tell when an Event's note has changed."""


class Incident(Struct, kw_only=True, omit_defaults=True):
    """A finding through time."""

    finding: Finding
    origin: Origin
    first_seen: datetime
    peak: Severity
    opened_at: datetime | None = None
    escalation: str | None = None
    """Why a person was called."""
    progress: dict[str, Progress] = {}


class Update(NamedTuple):
    """What one call's findings have brought about."""

    changed: list[tuple[Finding | None, Finding | None]]
    """Each open finding that changed, before and after."""
    confirm_at: datetime | None
    """When to call again, for a finding that has yet to last long enough."""


class Tracker:
    def __init__(
        self, store: Store, on_change: Callable[[Change], None], *, one_pass: bool = False
    ) -> None:
        """With `one_pass` it starts empty, and every finding opens at once."""
        self.incidents: dict[str, Incident] = {}
        self.current: set[str] = set()
        """Open incidents whose latest judgement rests on known facts. Only these are acted on."""
        self._changed: set[str] = set()
        self._closed: list[Incident] = []
        self._kept_open: set[str] = set()
        self._by_hook: dict[str, dict[str, Incident]] = defaultdict(dict)
        self._by_origin: dict[Origin, set[str]] = {}
        self._editions: Counter[str] = Counter()
        self._listed: dict[str, tuple[int, tuple[Finding, ...]]] = {}
        self._store = store
        self._on_change = on_change
        self._one_pass = one_pass
        for incident in () if one_pass else store.read(INCIDENT).values():
            self._add(incident)

    @property
    def open_incidents(self) -> list[Incident]:
        """Safe to read from any thread."""
        return [each for each in list(self.incidents.values()) if each.opened_at]

    def take_changed(self) -> set[str]:
        """Ids of the incidents that may have new work since the last call, or have closed."""
        changed, self._changed = self._changed, set()
        return changed

    def take_closed(self) -> list[Incident]:
        closed, self._closed = self._closed, []
        return closed

    def keep_open(self, ids: set[str]) -> bool:
        """These stay open although nobody reports them. Gives whether any has been let go."""
        before, self._kept_open = self._kept_open, ids
        return bool(before - ids)

    def origins(self) -> list[Origin]:
        return list(self._by_origin)

    def subjects(self, hook: str) -> set[str]:
        """Those about which the hook reports anything, open or not."""
        return {incident.origin.subject for incident in self._by_hook[hook].values()}

    def open_findings(self, *hooks: str) -> tuple[Finding, ...]:
        """Safe to call from any thread."""
        return sum(map(self._open_of, hooks), ())

    def _open_of(self, hook: str) -> tuple[Finding, ...]:
        """Kept until the hook's findings change: each call of a later hook needs them all."""
        edition, (listed_at, findings) = self._editions[hook], self._listed.get(hook, (-1, ()))
        if listed_at != edition:
            incidents = list(self._by_hook.get(hook, {}).values())
            findings = tuple(incident.finding for incident in incidents if incident.opened_at)
            self._listed[hook] = edition, findings
        return findings

    def report(
        self, origin: Origin, findings: Iterable[Finding], unknown: frozenset[Source], now: datetime
    ) -> Update:
        """Take one call's findings. Those that rest on an `unknown` source stand still."""
        given = {f.id: f for f in findings}
        reported = {id: f for id, f in given.items() if not rests_on_any(f, unknown)}
        changed: list[tuple[Finding | None, Finding | None]] = []
        for id in self._by_origin.get(origin, set()) - reported.keys():
            incident = self.incidents[id]
            self.current.discard(id)
            silent = id not in given and id not in self._kept_open
            if not incident.opened_at:
                if not _only_lacks_a_reading(incident.finding, unknown):
                    self._remove(incident)
            elif silent and not rests_on_any(incident.finding, unknown):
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
        return Update(changed, confirm_at)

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
            self._tell("escalated", incident, now, reason, needs_person=True)

    def save(self, incident: Incident) -> None:
        # Requests come back with the next call. We keep those that its end would have to undo.
        lasting = tuple(filter(_is_undone_at_the_end, incident.finding.requests))
        finding = replace(incident.finding, requests=lasting, remedies=())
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
                self._changed.add(id)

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
        self._changed.add(finding.id)
        calls_for_help = finding.escalate and incident.escalation is None
        if not incident.opened_at:
            incident.opened_at = now
            self._tell("opened", incident, now)
        elif incident.peak != was and not calls_for_help:
            self._tell("escalated", incident, now, f"it has become {incident.peak}")
        if calls_for_help:
            self.escalate(incident, "it needs a person", now)
        self._editions[incident.origin.hook] += 1
        self.save(incident)

    def _close(self, incident: Incident, now: datetime) -> None:
        self._remove(incident)
        self._changed.add(incident.finding.id)
        self._closed.append(incident)
        self._store.put(INCIDENT, incident.finding.id, None)
        self._tell("closed", incident, now)

    def _add(self, incident: Incident) -> None:
        id = incident.finding.id
        self.incidents[id] = self._by_hook[incident.origin.hook][id] = incident
        self._by_origin.setdefault(incident.origin, set()).add(id)
        self._editions[incident.origin.hook] += 1

    def _remove(self, incident: Incident) -> None:
        id, origin = incident.finding.id, incident.origin
        del self.incidents[id], self._by_hook[origin.hook][id]
        self._editions[origin.hook] += 1
        self._by_origin[origin].discard(id)
        if not self._by_origin[origin]:
            del self._by_origin[origin]

    def _tell(
        self,
        kind: Literal["opened", "escalated", "closed"],
        incident: Incident,
        now: datetime,
        reason: str | None = None,
        *,
        needs_person: bool = False,
    ) -> None:
        self._on_change(
            Change(
                kind=kind,
                finding=incident.finding,
                at=now,
                opened_at=incident.opened_at or now,
                severity=incident.peak,
                reason=reason,
                needs_person=needs_person or incident.finding.escalate,
            )
        )


def _is_undone_at_the_end(request: Request) -> bool:
    return isinstance(request, Cordon) or (
        isinstance(request, PublishEvent) and bool(request.afterwards)
    )


def _only_lacks_a_reading(finding: Finding, unknown: frozenset[Source]) -> bool:
    """Its wait goes on, or an exporter that fails now and then would keep it from ever opening."""
    lacking = [source for source in unknown if rests_on_any(finding, [source])]
    return bool(lacking) and all(source.is_poll for source in lacking)


def _worse(one: Severity, other: Severity) -> Severity:
    return max(one, other, key=SEVERITY_RANK.__getitem__)
