"""Decides when an incident needs an alert, and writes the alert's text."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from akash_ext.alerts import grouping
from akash_ext.alerts.grouping import MAINTENANCE, Group
from akash_ext.alerts.record import Incident, OpenIncident
from akash_ext.alerts.summary import BACK_FOR_RENT, CORDON
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import SEVERITY_RANK, Finding, Notice
from akash_ext.api.helpers import counted, format_duration, listed
from akash_ext.clock import minute_time

# An alert waits this long for its cause to show, and longer for the result of a cordon.
_SETTLE, _LONGEST_SETTLE = timedelta(seconds=2), timedelta(seconds=15)
_COMMON_CAUSE = (
    "The same fault on many nodes at once suggests a common cause. Roll back what changed on all "
    "of them, such as the driver, the device plugin or their configuration."
)


def alert_points(
    group: Group, open: OpenIncident, cluster: Cluster, now: datetime
) -> dict[str, str]:
    """Returns each state that deserves an alert, by key, with the reason to give once it is due."""
    incident, found = open.incident, {}
    if open.is_overdue:
        found["overdue"] = incident.needs_person or ""
    elif any(each.escalation for each in group.members.values()):
        found["person"] = incident.needs_person or ""
    if incident.nodes:
        return found | _common_fault_points(group, cluster, now)
    if not incident.is_node_incident:
        return found
    known = incident.alerted.points if incident.alerted else ()
    has_named_a_card = any(point.startswith("card") for point in known)
    for tracked in group.members.values():
        if pci := tracked.finding.impact.failed_card:
            why = "another card has failed" if has_named_a_card else f"the card {pci} has failed"
            if any(point.startswith(f"card {pci}") for point in known):
                why = "the card has failed again"
            found[f"card {pci} {tracked.opened_at}"] = why
    for since in down_since(group, cluster):
        # Most faults are fixed by a reboot, so a node that is down is reported only if it stays
        # down.
        lasts = now >= since + BACK_FOR_RENT
        down_for = format_duration(now - since)
        found[f"down {since}"] = f"the node has been down for {down_for}" if lasts else ""
    if not incident.fault_ended_at:
        found["fault"] = "the fault is back"
    return found


def _common_fault_points(group: Group, cluster: Cluster, now: datetime) -> dict[str, str]:
    """A new kind of fault causes an alert, but more nodes only once the spread has stopped."""
    incident, found = group.incident, {}
    has_stopped = (
        incident.spreads_until and now >= incident.spreads_until and not incident.fault_ended_at
    )
    alerted = incident.alerted.points if incident.alerted else ()
    before = max(
        (int(point.split()[1]) for point in alerted if point.startswith("nodes ")), default=0
    )
    count = len(incident.nodes)
    found[f"nodes {count}"] = (
        f"it has spread to {count} nodes" if has_stopped and count > before else ""
    )
    for tracked in group.members.values():
        if (finding := tracked.finding).impact.failed_card and grouping.takes_gpus(finding):
            for xid in finding.impact.xids or (None,):
                what = f"Xid {xid}" if xid else "a card's fault without an Xid"
                found.setdefault(f"xid {xid}", f"{what} has appeared on {finding.node}")
    if since := min(down_since(group, cluster), default=None):
        lasts = now >= since + BACK_FOR_RENT
        found["down"] = f"a node has been down for {format_duration(now - since)}" if lasts else ""
    return found


def down_since(group: Group, cluster: Cluster) -> Iterator[datetime]:
    """Yields when the incident's node was found to be down, if it is."""
    for tracked in group.members.values():
        finding = tracked.finding
        if finding.severity != "critical" or not tracked.opened_at or grouping.takes_gpus(finding):
            continue
        if grouping.is_node_fault(finding, cluster):
            yield tracked.opened_at


def reason_to_alert(incident: Incident, points: dict[str, str]) -> str | None:
    """Returns why to alert: `None` for no alert, and an empty text for the first alert."""
    alerted = incident.alerted
    grew = alerted and SEVERITY_RANK[incident.severity] > SEVERITY_RANK[alerted.severity]
    if incident.maintained and not points:
        return None
    if alerted is None or (grew and alerted.severity == "info"):
        return incident.needs_person or ""
    if incident.maintained:
        return points.get("overdue", "the maintenance is over, but the fault is not")
    new = [why for point, why in points.items() if why and point not in alerted.points]
    return next(iter(new), f"it has become {incident.severity}" if grew else None)


def alert_delay(group: Group, cluster: Cluster) -> timedelta:
    """Returns how long an alert waits, so that it can say what was done."""
    if group.incident.nodes:
        return _LONGEST_SETTLE
    node = cluster.nodes.get(group.incident.node or "")
    asks = any(grouping.asks_for_cordon(each.finding) for each in group.members.values())
    pending = node and not (node.unschedulable or node.held or CORDON in group.latest_actions)
    return _LONGEST_SETTLE if asks and pending else _SETTLE


def alert(open: OpenIncident, why: str, now: datetime) -> Notice:
    """Returns an open incident's alert. With a reason `why`, it is an escalation."""
    incident = open.incident
    word = f"ESCALATED ({incident.severity})" if why else incident.severity.upper()
    reason = [f"Why: {why}"] if why else []
    lines = [incident.done, *reason, *_details(open)]
    # A replica that continues from older state gives the same alert the same id.
    number = incident.alerted.notices + 1 if incident.alerted else 1
    return _notice(incident, str(number), word, lines, now)


def closing(incident: Incident, left: Sequence[str], now: datetime) -> Notice:
    """Returns an incident's last alert. `left` has the codes of findings that are still open."""
    lines = [incident.ended_by, f"Cost: {cost(incident, now)}."]
    if incident.code != MAINTENANCE:
        lines += [f"Done: {incident.done}", f"Was: {incident.message}"]
    if left:
        lines.append(f"Still open: {listed(left)}")
    return _notice(incident, "closed", "RESOLVED" if incident.resolved else "ENDED", lines, now)


def cost(incident: Incident, now: datetime) -> str:
    parts = [format_duration((incident.closed_at or now) - incident.opened_at)]
    if incident.gpu_hours >= 0.05:
        parts.append(f"{incident.gpu_hours:,.1f} GPU-hours unavailable")
    if incident.leases_hit:
        parts.append(f"{counted(incident.leases_hit, 'lease')} hit")
    return ", ".join(parts)


def title(incident: Incident) -> str:
    """Returns the title. An incident that began and ended under maintenance takes that name."""
    is_part = incident.maintained and incident.closed_at and not incident.alerted
    code = MAINTENANCE if is_part else incident.code
    if incident.nodes:
        return f"{code} on {counted(len(incident.nodes), 'node')}"
    return f"{code} on {incident.node}" if incident.node else code


def next_step(open: OpenIncident) -> str:
    """Returns the lead finding's advice, or says to wait if an action is already under way."""
    incident, lead = open.incident, _present_lead(open)
    if lead is None:
        waits = "Run `akash-ext check`, and uncordon the node if you have cordoned it."
        return waits if open.waiting_for else incident.advice
    if incident.nodes:
        return f"{_COMMON_CAUSE} If nothing did, for {lead.node or 'each node'}: {lead.advice}"
    in_hand = (
        lead.remedies and incident.actions_done and not (open.blocked or incident.needs_person)
    )
    return f"Nothing yet. If it lasts: {lead.advice}" if in_hand and lead.advice else lead.advice


def _present_lead(open: OpenIncident) -> Finding | None:
    """Returns the lead finding. A lease's finding cannot be why a node is still unavailable."""
    return next((f for f in open.findings if not (open.waiting_for and f.namespace)), None)


def _details(open: OpenIncident) -> Iterator[str]:
    incident = open.incident
    yield f"What: {lead.message}" if (lead := _present_lead(open)) else f"Was: {incident.message}"
    if incident.nodes:
        yield f"Nodes: {listed(incident.nodes, 12)}"
    if incident.leases:
        yield f"Leases: {listed(incident.leases, total=incident.leases_hit)}"
    if others := dict.fromkeys(f.code for f in open.findings if f.code != incident.code):
        yield f"Related: {listed(list(others))}"
    if advice := next_step(open):
        yield f"Next: {advice}"
    yield f"Since: {minute_time(incident.opened_at)}"


def _notice(incident: Incident, turn: str, word: str, lines: list[str], now: datetime) -> Notice:
    if earlier := [each for each in incident.earlier_titles if each != title(incident)]:
        lines = [*lines, f"Earlier alerts: {listed(earlier)}"]
    return Notice(
        id=f"{incident.id}/{turn}",
        at=now,
        title=f"{word}: {title(incident)}",
        lines=tuple(lines),
        severity=incident.severity,
        is_end=turn == "closed",
        tenants_fault=incident.side == "tenant",
    )
