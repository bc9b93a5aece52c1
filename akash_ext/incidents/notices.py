"""The words of a notice: what was done, what happened, what to do next."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from akash_ext.clock import duration, minute_time
from akash_ext.findings import Notice
from akash_ext.incidents.causes import MAINTENANCE
from akash_ext.incidents.incident import Incident, OpenIncident
from akash_ext.text import counted, listed


def opening(open: OpenIncident, now: datetime) -> Notice:
    if why := open.incident.needs_person:
        return escalation(open, why, now)
    return _alert(open, "opened", open.incident.severity.upper(), [], now)


def escalation(open: OpenIncident, why: str, now: datetime) -> Notice:
    word = f"ESCALATED ({open.incident.severity})"
    return _alert(open, "escalated", word, [f"Why: {why}"], now)


def closing(incident: Incident, left: Sequence[str], now: datetime) -> Notice:
    """`left` are the codes of its findings that are still open."""
    lines = [incident.ended_by, f"Cost: {cost(incident, now)}."]
    if incident.code != MAINTENANCE:
        lines += [f"Done: {incident.done}", f"Was: {incident.message}"]
    lines += [f"Still open: {listed(left)}"] * bool(left)
    return _notice(incident, "closed", "RESOLVED" if incident.resolved else "ENDED", lines, now)


def cost(incident: Incident, now: datetime) -> str:
    parts = [duration((incident.closed_at or now) - incident.opened_at)]
    parts += [f"{incident.gpu_hours:,.1f} GPU-hours off sale"] * (incident.gpu_hours >= 0.05)
    parts += [f"{counted(incident.leases_hit, 'lease')} hit"] * bool(incident.leases_hit)
    return ", ".join(parts)


def title(incident: Incident) -> str:
    return incident.code + f" on {incident.node}" * bool(incident.node)


def next_step(open: OpenIncident) -> str:
    """The lead's advice, which may be to do by hand what is being done."""
    incident, lead = open.incident, next(iter(open.findings), None)
    if lead is None:
        waits = "Run `akash-ext check`, and uncordon the node if you have cordoned it."
        return waits if open.waiting_for else incident.advice
    in_hand = lead.remedies and incident.deeds and not (open.held_back or incident.needs_person)
    return f"Nothing yet. If it lasts: {lead.advice}" if in_hand and lead.advice else lead.advice


def _alert(open: OpenIncident, kind: str, word: str, why: list[str], now: datetime) -> Notice:
    lines = [open.incident.done, *why, *_story(open)]
    return _notice(open.incident, kind, word, lines, now)


def _story(open: OpenIncident) -> Iterator[str]:
    incident = open.incident
    yield f"What: {open.findings[0].message}" if open.findings else f"Was: {incident.message}"
    if incident.leases:
        yield f"Leases: {listed(incident.leases, incident.leases_hit)}"
    if others := dict.fromkeys(f.code for f in open.findings if f.code != incident.code):
        yield f"With it: {listed(list(others))}"
    if advice := next_step(open):
        yield f"Next: {advice}"
    yield f"Since: {minute_time(incident.opened_at)}"


def _notice(incident: Incident, kind: str, word: str, lines: list[str], now: datetime) -> Notice:
    told = incident.told
    # The same turn gets the same id from a copy that goes on from older state.
    step = f"/{told.severity}/{told.cards}/{told.person_called}" if told else ""
    return Notice(
        id=f"{incident.id}/{kind}{step * (kind != 'closed')}",
        at=now,
        title=f"{word}: {title(incident)}",
        lines=tuple(lines),
        severity=incident.severity,
        is_end=kind == "closed",
        tenants_fault=incident.side == "tenant",
    )
