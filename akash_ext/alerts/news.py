"""Whether an open incident has anything new to tell, and when it is ready to be told."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext.alerts import causes
from akash_ext.alerts.deeds import CORDON
from akash_ext.alerts.incident import Incident, OpenIncident
from akash_ext.alerts.membership import Group
from akash_ext.alerts.story import BACK_ON_SALE
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import SEVERITY_RANK
from akash_ext.api.helpers import format_duration

# News waits this long for its cause to show, and longer for a cordon's outcome.
_SETTLE, _LONGEST_SETTLE = timedelta(seconds=2), timedelta(seconds=15)


def points(group: Group, open: OpenIncident, cluster: Cluster, now: datetime) -> dict[str, str]:
    """All that is worth a notice of its own, by key. Each has its reason once it is news."""
    incident, found = open.incident, {}
    if open.is_overdue:
        found["overdue"] = incident.needs_person or ""
    elif any(each.escalation for each in group.members.values()):
        found["person"] = incident.needs_person or ""
    if not incident.is_of_a_node:
        return found
    known = incident.told.points if incident.told else ()
    has_told_of_card = any(point.startswith("card") for point in known)
    for tracked in group.members.values():
        if pci := tracked.finding.impact.failed_card:
            why = "another card has failed" if has_told_of_card else f"the card {pci} has failed"
            if any(point.startswith(f"card {pci}") for point in known):
                why = "the card has failed again"
            found[f"card {pci} {tracked.opened_at}"] = why
    for since in down_since(group, cluster):
        # Shutting a node down is how most faults are mended, so that is news only if it lasts.
        lasts = now >= since + BACK_ON_SALE
        down_for = format_duration(now - since)
        found[f"down {since}"] = f"the node has been down for {down_for}" if lasts else ""
    if not incident.fault_ended_at:
        found["fault"] = "the fault is back"
    return found


def down_since(group: Group, cluster: Cluster) -> Iterator[datetime]:
    """When its node was found to be down, if it is."""
    for tracked in group.members.values():
        finding = tracked.finding
        is_of_absence = causes.is_node_fault(finding, cluster) and not causes.takes_gpus(finding)
        if is_of_absence and finding.severity == "critical" and tracked.opened_at:
            yield tracked.opened_at


def reason_to_tell(incident: Incident, points: dict[str, str]) -> str | None:
    """`None` if there is no news; empty if the news is the incident itself."""
    told = incident.told
    grew = told and SEVERITY_RANK[incident.severity] > SEVERITY_RANK[told.severity]
    if incident.maintained and not points:
        return None
    if told is None or (grew and told.severity == "info"):
        return incident.needs_person or ""
    if incident.maintained:
        return points.get("overdue", "the maintenance is over, but the fault is not")
    new = [why for point, why in points.items() if why and point not in told.points]
    return next(iter(new), f"it has become {incident.severity}" if grew else None)


def settling(group: Group, cluster: Cluster) -> timedelta:
    """How long news waits, so that it can say what was done about it."""
    node = cluster.nodes.get(group.incident.node or "")
    asks = any(causes.asks_for_cordon(each.finding) for each in group.members.values())
    pending = node and not (node.unschedulable or node.held or CORDON in group.latest_actions)
    return _LONGEST_SETTLE if asks and pending else _SETTLE
