"""Decides when an incident needs an alert, and writes the alert's text."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from akash_ext.alerts import attention, causes
from akash_ext.alerts.grouping import Group
from akash_ext.alerts.record import MAINTENANCE, AlertState, Incident, OpenIncident
from akash_ext.alerts.recovery import BACK_FOR_RENT, CORDON
from akash_ext.alerts.summary import for_admin
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import SEVERITY_RANK, Notice
from akash_ext.api.helpers import counted, format_duration, listed
from akash_ext.clock import minute_time
from akash_ext.hooks.tracker import ASKED_BY_PLUGIN

# An alert waits this long for its cause to show, and longer for the result of a cordon.
_SETTLE, _LONGEST_SETTLE = timedelta(seconds=2), timedelta(seconds=15)
# A fault of many nodes gets two alerts and a closing message: three in all.
_ALERTS_FOR_A_FLEET = 2
NOTABLE_GAP = timedelta(seconds=5)
"""A shorter time without observation is only the time between two turns."""


def alert_points(
    group: Group, open: OpenIncident, cluster: Cluster, now: datetime
) -> dict[str, str]:
    """Returns each state that deserves an alert, by key, with the reason to give once it is due."""
    incident, found = open.incident, {}
    if open.is_overdue:
        found["overdue"] = incident.needs_person or ""
    elif incident.needs_person:
        found["person"] = incident.needs_person
    if id := attention.finding_since_dismissal(group, cluster):
        found[f"new {id}"] = "there is a new finding since you dismissed it"
    for tracked in group.members.values():
        if (finding := tracked.finding).impact.failed_card and causes.takes_gpus(finding):
            for xid in finding.impact.xids or (None,):
                what = f"Xid {xid}" if xid else "a card's fault without an Xid"
                why = f"{what} has appeared on {finding.node}" if incident.nodes else ""
                found.setdefault(f"xid {xid}", why)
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
                why = f"the reboot did not help, and {why}" if incident.rebooted_at else why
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
    """After the first alert about many nodes, more cause one only once the spread has stopped."""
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
        f"it has spread to {count} nodes" if count > before and (has_stopped or not before) else ""
    )
    if since := min(down_since(group, cluster), default=None):
        lasts = now >= since + BACK_FOR_RENT
        found["down"] = f"a node has been down for {format_duration(now - since)}" if lasts else ""
    return found


def down_since(group: Group, cluster: Cluster) -> Iterator[datetime]:
    """Yields when the incident's node was found to be down, if it is."""
    for tracked in group.members.values():
        finding = tracked.finding
        if finding.severity != "critical" or not tracked.opened_at or causes.takes_gpus(finding):
            continue
        if causes.is_node_fault(finding, cluster):
            yield tracked.opened_at


def reason_to_alert(open: OpenIncident, points: dict[str, str]) -> str | None:
    """Returns why to alert: `None` for no alert, and an empty text if the problem says it all."""
    incident, severity = open.incident, open.alert_severity
    if severity is None or (incident.maintained and not points):
        return None
    if not (alerted := _unfiltered_alerts(incident)):
        is_repeat = incident.alerted and severity == "info"
        return (
            None if is_repeat and not _has_changed_side(incident) else incident.needs_person or ""
        )
    if incident.maintained:
        return points.get("overdue", "the maintenance is over, but the fault is not")
    new = {point: why for point, why in points.items() if why and point not in alerted.points}
    if incident.nodes and alerted.notices >= _ALERTS_FOR_A_FLEET:
        # Further nodes with the same fault cause no alert, even if they need a person.
        known = ("nodes ", "person") if alerted.was_urgent else ("nodes ",)
        new = {point: why for point, why in new.items() if not point.startswith(known)}
    grew = SEVERITY_RANK[severity] > SEVERITY_RANK[alerted.severity]
    return next(iter(new.values()), f"it has become {severity}" if grew else None)


def _unfiltered_alerts(incident: Incident) -> AlertState | None:
    """Returns the alerts so far, unless the default settings would have filtered them out."""
    alerted = incident.alerted
    is_filtered = not alerted or alerted.severity == "info" or _has_changed_side(incident)
    return None if is_filtered else alerted


def _has_changed_side(incident: Incident) -> bool:
    return bool(incident.alerted and incident.alerted.tenants_fault and not incident.tenants_fault)


def state_after_alert(open: OpenIncident, points: Sequence[str]) -> AlertState:
    incident, before = open.incident, open.incident.alerted
    severities = filter(None, (open.alert_severity, before.severity if before else None))
    return AlertState(
        severity=attention.worst(severities),
        notices=before.notices + 1 if before else 1,
        points=tuple(points),
        was_urgent=incident.attention == "urgent" or bool(before and before.was_urgent),
        tenants_fault=incident.tenants_fault and (not before or before.tenants_fault),
    )


def merged_state(one: AlertState | None, other: AlertState | None) -> AlertState | None:
    """Returns the combined alert state of two incidents that turn out to be one."""
    if not other or other.severity == "info" or other.as_leftover or other.tenants_fault:
        return one
    if not one:
        return other
    return AlertState(
        severity=attention.worst((one.severity, other.severity)),
        notices=one.notices + other.notices,
        points=(*one.points, *other.points),
        was_urgent=one.was_urgent or other.was_urgent,
    )


def alert_delay(group: Group, cluster: Cluster) -> timedelta:
    """Returns how long an alert waits, so that it can say what was done."""
    if group.incident.nodes:
        return _LONGEST_SETTLE
    node = cluster.nodes.get(group.incident.node or "")
    asks = any(causes.asks_for_cordon(each.finding) for each in group.members.values())
    pending = node and not (node.unschedulable or node.held or CORDON in group.latest_actions)
    return _LONGEST_SETTLE if asks and pending else _SETTLE


def alert(
    open: OpenIncident,
    why: str,
    state: AlertState,
    earlier_node: str | None,
    cluster: Cluster,
    now: datetime,
) -> Notice:
    """Returns an open incident's alert. `earlier_node` has just had the same fault."""
    incident, severity = open.incident, state.severity
    word = f"ESCALATED ({severity})" if _unfiltered_alerts(incident) else severity.upper()
    lines = [problem(open, cluster)]
    if why and why != ASKED_BY_PLUGIN:
        lines.append(f"Why: {why}")
    lines += [f"Done: {incident.done}", *([f"Next: {incident.advice}"] if incident.advice else [])]
    if earlier_node:
        lines.append(
            f"{earlier_node} has just had the same fault. If you are rolling out a change, stop it."
        )
    if earlier_node or (incident.nodes and state.notices >= _ALERTS_FOR_A_FLEET):
        lines.append("Nodes that follow get no alert of their own: watch `akash-ext status`.")
    # A replica that continues from older state gives the same alert the same id.
    return Notice(
        id=f"{incident.id}/{state.notices}",
        at=now,
        title=f"{word}: {incident.heading}",
        lines=(*lines, *_details(open), *_earlier_alerts(incident)),
        severity=severity,
        is_urgent=incident.attention == "urgent",
        tenants_fault=state.tenants_fault,
    )


def problem(open: OpenIncident, cluster: Cluster) -> str:
    """Says what is wrong now, which may no longer be what the incident began with."""
    incident = open.incident
    if incident.waiting_for or not open.findings:
        return incident.waiting_for or incident.message
    return for_admin(open.findings[0].message, cluster)


def closing(incident: Incident, left: Sequence[str], now: datetime) -> Notice:
    """Returns an incident's last alert. `left` has the codes of findings that are still open."""
    lines, alerted = [incident.ended_by, f"Cost: {cost(incident, now)}."], incident.alerted
    if incident.code != MAINTENANCE:
        lines += [f"Done: {incident.done}", f"The first report was: {incident.message}"]
    if left:
        lines.append(f"Still open: {listed(left)}. Run `akash-ext status`.")
    title = f"RESOLVED: {incident.label} is over"
    if not incident.resolved:
        title = f"CLOSED: {incident.label} was not seen to be fixed"
    return Notice(
        id=f"{incident.id}/closed",
        at=now,
        title=title,
        lines=(*lines, *_earlier_alerts(incident)),
        severity=alerted.severity if alerted and not incident.maintained else incident.severity,
        is_end=True,
        is_resolved=incident.resolved,
        tenants_fault=bool(alerted and alerted.tenants_fault),
    )


def cost(incident: Incident, now: datetime) -> str:
    """`incident` must be costed until `now`, or be closed."""
    parts = [format_duration((incident.closed_at or now) - incident.began)]
    unobserved = timedelta(seconds=incident.unobserved_seconds)
    if unobserved >= NOTABLE_GAP:
        parts[0] += f" ({format_duration(unobserved)} of it not observed)"
    if incident.gpu_hours > 0:
        least = "at least " if unobserved >= NOTABLE_GAP and incident.gpu_hours >= 0.05 else ""
        parts.append(f"{least}{gpu_hours(incident.gpu_hours)} GPU-hours unavailable")
    if incident.leases_hit:
        parts.append(f"{counted(incident.leases_hit, 'lease')} affected")
    return ", ".join(parts)


def gpu_hours(hours: float) -> str:
    return "under 0.1" if 0 < hours < 0.05 else f"{hours:,.1f}"


def _details(open: OpenIncident) -> Iterator[str]:
    incident = open.incident
    if incident.waiting_for:
        yield f"The first report was: {incident.message}"
    if incident.nodes:
        yield f"Nodes: {listed(incident.nodes, 12)}"
    if incident.leases:
        yield f"Leases: {listed(incident.leases, total=incident.leases_hit)}"
    if others := dict.fromkeys(f.code for f in open.findings if f.code != incident.code):
        yield f"Related: {listed(list(others))}"
    yield f"Since: {minute_time(incident.began)}"


def _earlier_alerts(incident: Incident) -> Iterator[str]:
    if earlier := [each for each in incident.earlier_titles if each != incident.label]:
        yield f"Earlier alerts: {listed(earlier)}"
