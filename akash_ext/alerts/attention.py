"""Decides whether an incident needs a person, and whether one is needed now."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from akash_ext.alerts import causes
from akash_ext.alerts.grouping import Group
from akash_ext.alerts.record import Incident
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import SEVERITY_RANK, Severity
from akash_ext.hooks.tracker import REMEDY, Tracked

# An alert waits this long for remedies. A failed remedy escalates its finding sooner; the
# limits are for one that never ends.
_AFTER_A_REMEDY, _LONGEST_FIX = timedelta(minutes=10), timedelta(minutes=30)


def assess(group: Group, cluster: Cluster, now: datetime) -> Severity | None:
    """Set the incident's level and attention. Returns the severity of an alert, if one is due."""
    incident, members = group.incident, group.members.values()
    is_silent = is_silenced(incident, cluster)
    floor: list[Severity] = ["warning"] if incident.needs_person else []
    if incident.maintained and not is_silent:
        floor.append("warning")
    lasting = [each for each in members if each.escalation or now >= _grace_ends(each)]
    is_dismissed = dismissed_at(group, cluster) is not None and not _since_dismissal(group, cluster)
    is_due = (lasting or floor) and not (is_dismissed or being_fixed_until(group, now))
    level = worst([*floor, *(each.finding.severity for each in lasting)])
    need: Literal["none", "person", "urgent"] = "none"
    if is_due and level != "info" and not (is_silent or incident.tenants_fault):
        is_waiting = incident.waiting_for and not lasting
        need = "urgent" if incident.needs_person or level == "critical" else "person"
        need = "none" if is_waiting and not incident.needs_person else need
    shown = [*floor, *(each.finding.severity for each in members)]
    shown += ["warning"] if incident.waiting_for else []
    group.incident = replace(
        incident,
        severity=worst([incident.severity, *floor, *(each.peak for each in members)]),
        level="info" if is_silent or is_dismissed else worst(shown),
        attention=need,
        is_dismissed=is_dismissed,
    )
    return level if is_due else None


def deadlines(group: Group, now: datetime) -> Iterator[datetime]:
    """Yields the times at which the result of `assess` may change."""
    yield from map(_grace_ends, group.members.values())
    yield being_fixed_until(group, now) or now


def being_fixed_until(group: Group, now: datetime) -> datetime | None:
    """Returns how long to wait for the remedies before an alert, or `None` for no wait."""
    members = group.members.values()
    if until := under_repair_until(group, now):
        return until
    if group.incident.needs_person or group.incident.blocked:
        return None
    # What a reboot leaves behind needs no alert while the provider is still counting the GPUs.
    if group.incident.repaired and (ended_at := group.incident.fault_ended_at):
        return ended_at + _AFTER_A_REMEDY if now < ended_at + _AFTER_A_REMEDY else None
    ends = [end for each in members if (end := _remedy_ends(each)) and end > now]
    # No remedy fixes hardware, or a lease that has lost its node.
    findings = (each.finding for each in members)
    if not ends or any(causes.asks_for_cordon(f) or f.impact.gpu_fault for f in findings):
        return None
    return None if group.incident.leases_at_risk else max(ends)


def under_repair_until(group: Group, now: datetime) -> datetime | None:
    """Returns the repair's deadline. One node's repair delays no alert about many nodes."""
    if group.incident.nodes:
        return None
    repairs = (each.finding.impact.repair for each in group.members.values())
    ends = [each.until for each in repairs if each and each.until and each.until > now]
    return max(ends, default=None)


def is_silenced(incident: Incident, cluster: Cluster) -> bool:
    node = cluster.nodes.get(incident.node or "")
    return bool(node and node.maintenance_until)


def dismissed_at(group: Group, cluster: Cluster) -> datetime | None:
    at = cluster.dismissed_at(group.incident.code, group.incident.node)
    return at if at and at >= group.incident.opened_at else None


def finding_since_dismissal(group: Group, cluster: Cluster) -> str | None:
    """Returns the id of a finding that has appeared since the incident was dismissed."""
    return next((each.finding.id for each in _since_dismissal(group, cluster)), None)


def worst(severities: Iterable[Severity]) -> Severity:
    return max(severities, key=SEVERITY_RANK.__getitem__, default="info")


def _since_dismissal(group: Group, cluster: Cluster) -> list[Tracked]:
    at = dismissed_at(group, cluster)
    later = (each for each in group.members.values() if at and each.first_seen > at)
    return [each for each in later if each.peak != "info"]


def _grace_ends(tracked: Tracked) -> datetime:
    return tracked.first_seen + tracked.finding.alert_after


def _remedy_ends(tracked: Tracked) -> datetime | None:
    opened_at = tracked.opened_at or tracked.first_seen
    tried = (each for key, each in tracked.progress.items() if key.startswith(REMEDY))
    times = [each.at for each in tried if each.result in ("worked", "unknown")]
    times += [opened_at] if tracked.finding.remedies else []
    return min(max(times) + _AFTER_A_REMEDY, opened_at + _LONGEST_FIX) if times else None
