"""The words of a notice: what was done, what happened, what to do next."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from akash_ext.alerts.causes import MAINTENANCE
from akash_ext.alerts.incident import Incident, OpenIncident
from akash_ext.api.findings import Finding, Notice
from akash_ext.api.helpers import counted, format_duration, listed
from akash_ext.clock import minute_time


def alert(open: OpenIncident, why: str, now: datetime) -> Notice:
    """With a reason `why`, it is an escalation."""
    incident = open.incident
    word = f"ESCALATED ({incident.severity})" if why else incident.severity.upper()
    lines = [incident.done, *[f"Why: {why}"] * bool(why), *_story(open)]
    # The same turn gets the same id from a copy that goes on from older state.
    number = incident.told.notices + 1 if incident.told else 1
    return _notice(incident, str(number), word, lines, now)


def closing(incident: Incident, left: Sequence[str], now: datetime) -> Notice:
    """`left` are the codes of its findings that are still open."""
    lines = [incident.ended_by, f"Cost: {cost(incident, now)}."]
    if incident.code != MAINTENANCE:
        lines += [f"Done: {incident.done}", f"Was: {incident.message}"]
    lines += [f"Still open: {listed(left)}"] * bool(left)
    return _notice(incident, "closed", "RESOLVED" if incident.resolved else "ENDED", lines, now)


def cost(incident: Incident, now: datetime) -> str:
    parts = [format_duration((incident.closed_at or now) - incident.opened_at)]
    parts += [f"{incident.gpu_hours:,.1f} GPU-hours off sale"] * (incident.gpu_hours >= 0.05)
    parts += [f"{counted(incident.leases_hit, 'lease')} hit"] * bool(incident.leases_hit)
    return ", ".join(parts)


def title(incident: Incident) -> str:
    """What began and ended under maintenance is only a part of that."""
    is_part = incident.maintained and incident.closed_at and not incident.told
    return (MAINTENANCE if is_part else incident.code) + f" on {incident.node}" * bool(
        incident.node
    )


def next_step(open: OpenIncident) -> str:
    """The lead's advice, which may be to do by hand what is being done."""
    incident, lead = open.incident, _present_lead(open)
    if lead is None:
        waits = "Run `akash-ext check`, and uncordon the node if you have cordoned it."
        return waits if open.waiting_for else incident.advice
    in_hand = lead.remedies and incident.deeds and not (open.held_back or incident.needs_person)
    return f"Nothing yet. If it lasts: {lead.advice}" if in_hand and lead.advice else lead.advice


def _present_lead(open: OpenIncident) -> Finding | None:
    """What the leases still have does not keep a node off sale."""
    return next((f for f in open.findings if not (open.waiting_for and f.namespace)), None)


def _story(open: OpenIncident) -> Iterator[str]:
    incident = open.incident
    yield f"What: {lead.message}" if (lead := _present_lead(open)) else f"Was: {incident.message}"
    if incident.leases:
        yield f"Leases: {listed(incident.leases, total=incident.leases_hit)}"
    if others := dict.fromkeys(f.code for f in open.findings if f.code != incident.code):
        yield f"With it: {listed(list(others))}"
    if advice := next_step(open):
        yield f"Next: {advice}"
    yield f"Since: {minute_time(incident.opened_at)}"


def _notice(incident: Incident, turn: str, word: str, lines: list[str], now: datetime) -> Notice:
    if earlier := [each for each in incident.told_as if each != title(incident)]:
        lines = [*lines, f"Told before as: {listed(earlier)}"]
    return Notice(
        id=f"{incident.id}/{turn}",
        at=now,
        title=f"{word}: {title(incident)}",
        lines=tuple(lines),
        severity=incident.severity,
        is_end=turn == "closed",
        tenants_fault=incident.side == "tenant",
    )
