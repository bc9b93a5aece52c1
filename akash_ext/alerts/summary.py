"""Summarises an incident from its findings: its state, what was done, and how it ended."""

import re
from collections.abc import Container, Iterator, Mapping
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from akash_ext.alerts import grouping
from akash_ext.alerts.availability import OBSTACLES, NodeGpus
from akash_ext.alerts.grouping import Group
from akash_ext.alerts.record import Incident, OpenIncident
from akash_ext.api.facts import Cluster, Node
from akash_ext.api.findings import (
    HOST,
    SEVERITY_RANK,
    ActionRecord,
    Cordon,
    Finding,
    Severity,
    action_name,
)
from akash_ext.api.helpers import counted, listed
from akash_ext.api.hookspecs import LOOP_HOOKS

# A boot, the driver and the inventory operator take less than this. After it, a person has to look.
BACK_FOR_RENT = timedelta(minutes=10)
GIVE_UP = timedelta(days=1)
_AFTER_OUR_CORDON = timedelta(minutes=2)
_REJECTED_BEFORE = timedelta(minutes=2)
_LEASES_KEPT, _CODES_KEPT = 20, 20
_LEASE_NAMESPACE = re.compile(r"\b[0-9a-v]{45}\b")
NOTHING_DONE = "akash-ext has changed nothing."
CORDON = action_name(Cordon(reason=""), "")


def present(group: Group, gpus: NodeGpus | None, cluster: Cluster, now: datetime) -> OpenIncident:
    """Bring the group's incident up to date."""
    ranked = sorted(group.members, key=group.nearness.__getitem__)
    findings = [group.members[id].finding for id in ranked]
    incident = _with_leases(group, _with_lead(group, findings, cluster), findings, cluster)
    needs_person = next(filter(None, (each.escalation for each in group.members.values())), None)
    peaks = [incident.severity, *(each.peak for each in group.members.values())]
    waiting_for, overdue = "", None
    if incident.is_node_incident:
        incident = _with_fault_state(incident, findings, cluster, now)
        if incident.maintained and not is_silenced(incident, cluster):
            peaks.append("warning")
        if incident.fault_ended_at and gpus:
            waiting_for = availability_line(listed(incident.faulty_nodes), gpus)
            is_late = now >= incident.fault_ended_at + recovery_time(incident, group, cluster)
            if is_late and not _is_back(gpus, cluster):
                over = "maintenance" if _follows_maintenance(incident) else "fault"
                who = "not all nodes are" if incident.nodes else "the node is not"
                needs_person = overdue = f"the {over} is over, but {who} back"
    elif any(finding.node != incident.node for finding in findings):
        incident = replace(incident, node=None)
    held = list(blocked(findings, group.latest_actions))
    node, cordon = cluster.nodes.get(incident.node or ""), ""
    if node and gpus and any(map(grouping.asks_for_cordon, findings)):
        cordon = cordon_line(node, gpus, cluster, group.latest_actions.get(CORDON))
    done = [cordon] if cordon else [waiting_for, *(f"{d}." for d in incident.actions_done), *held]
    if incident.nodes and not waiting_for:
        done = [*_common_fault_lines(group, findings, gpus, cluster), *held]
    if cordon and node and not node.unschedulable:
        held.insert(0, cordon)
    group.incident = replace(
        incident,
        severity=_worst(peaks),
        needs_person=with_lease_names(needs_person, cluster)
        if needs_person
        else incident.needs_person,
        done=with_lease_names(" ".join(filter(None, done)), cluster) or NOTHING_DONE,
    )
    return OpenIncident(
        incident=group.incident,
        findings=tuple(findings),
        blocked=tuple(with_lease_names(line, cluster) for line in held),
        waiting_for=waiting_for,
        is_overdue=bool(overdue),
    )


def is_silenced(incident: Incident, cluster: Cluster) -> bool:
    node = cluster.nodes.get(incident.node or "")
    return bool(node and node.maintenance_until)


def recovery_time(incident: Incident, group: Group, cluster: Cluster) -> timedelta:
    """Returns how long a node may take to be for rent again after its fault or maintenance."""
    if not _follows_maintenance(incident):
        return BACK_FOR_RENT
    node = cluster.nodes.get(incident.node or "")
    was_held = (node and node.held) or CORDON in group.latest_actions
    return _AFTER_OUR_CORDON if was_held else timedelta(0)


def is_over(group: Group, gpus: NodeGpus | None, cluster: Cluster, now: datetime) -> bool:
    incident = group.incident
    if not incident.is_node_incident:
        return not group.members
    if not incident.fault_ended_at or not cluster.knows("kubernetes"):
        return False
    if any(grouping.is_node_fault(each.finding, cluster) for each in group.members.values()):
        return False
    nodes = filter(None, map(cluster.nodes.get, incident.faulty_nodes))
    is_back = gpus is None or (_is_back(gpus, cluster) and not any(node.held for node in nodes))
    return is_back or now - incident.fault_ended_at >= GIVE_UP


def ended(
    group: Group, gpus: NodeGpus | None, cluster: Cluster, plugins: Container[str], now: datetime
) -> Incident:
    """Returns the closed incident. `plugins` are the names of the enabled plugins."""
    incident = group.incident
    why, resolved = _what_ended(group, cluster, plugins)
    if _follows_maintenance(incident):
        why = f"The maintenance is over. {why}".strip()
    if incident.recovered and not incident.faulty_nodes:
        gone = [name for name in incident.nodes if name not in cluster.nodes]
        left = f", except {listed(gone)}, which left the cluster" if gone else ""
        why += f" All {counted(len(incident.nodes), 'node')} came back{left}."
    if incident.is_node_incident and gpus:
        why += f" {availability_line(listed(incident.faulty_nodes), gpus)}"
        resolved &= _is_back(gpus, cluster)
    done = " ".join(f"{record}." for record in incident.actions_done) or NOTHING_DONE
    return replace(incident, closed_at=now, ended_by=why, resolved=resolved, done=done, advice="")


def with_lease_names(text: str, cluster: Cluster) -> str:
    """Returns the text with each lease's namespace replaced by its dseq and owner."""

    def brief(match: re.Match[str]) -> str:
        lease = cluster.leases.get(match[0])
        return f"lease {lease.brief}" if lease else match[0]

    return _LEASE_NAMESPACE.sub(brief, text)


def recovered_nodes(
    group: Group, availability: Mapping[str, NodeGpus], cluster: Cluster
) -> list[str]:
    """Returns the nodes of a common fault that no longer have it, and are back or gone."""
    incident = group.incident
    if not incident.nodes or not cluster.knows("kubernetes"):
        return []
    faulty = {
        finding.node
        for finding in (each.finding for each in group.members.values())
        if not finding.namespace
        if _keeps_fault_open(finding, incident) or grouping.is_node_fault(finding, cluster)
    }
    return [
        name
        for name in incident.faulty_nodes
        if name not in faulty
        if name not in availability
        or (_is_back(availability[name], cluster) and not cluster.nodes[name].held)
    ]


def _keeps_fault_open(finding: Finding, incident: Incident) -> bool:
    """The counts are wrong for a while after any boot, which does not mean that the fault lasts."""
    is_same = finding.code == incident.code
    return is_same or grouping.is_maintenance(finding) or grouping.asks_for_cordon(finding)


def _common_fault_lines(
    group: Group, findings: list[Finding], gpus: NodeGpus | None, cluster: Cluster
) -> Iterator[str]:
    """Says how many nodes are cordoned as the findings request, and which have the fault now."""
    incident = group.incident
    names = sorted({each.node for each in findings if each.node and grouping.asks_for_cordon(each)})
    nodes = list(filter(None, map(cluster.nodes.get, names)))
    cordoned = [node.name or "" for node in nodes if node.unschedulable]
    if cordoned and gpus:
        yield f"Cordoned: {listed(cordoned)}; {_are(gpus.unavailable, 'free GPU')} unavailable."
    if others := [node.name or "" for node in nodes if not node.unschedulable]:
        latest = group.latest_actions.get(CORDON)
        why = f" ({latest.detail})" if latest and not latest.has_run else ""
        yield f"NOT cordoned: {listed(others)}{why}."
    if not nodes:
        yield " ".join(f"{each}." for each in incident.actions_done) or NOTHING_DONE
    same = sorted({each.node for each in findings if each.node and each.code == incident.code})
    if 0 < len(same) < len(incident.nodes):
        yield f"Only {listed(same)} still {'has' if len(same) == 1 else 'have'} the fault."


def _is_back(gpus: NodeGpus, cluster: Cluster) -> bool:
    """Whether the node is for rent. If no provider was ever seen, its offer is not awaited."""
    has_provider = bool(cluster.provider_pod or cluster.status or cluster.inventory)
    return not gpus.why and not (gpus.unknown and has_provider)


def _follows_maintenance(incident: Incident) -> bool:
    return incident.maintained or incident.code == grouping.MAINTENANCE


def _with_fault_state(
    incident: Incident, findings: list[Finding], cluster: Cluster, now: datetime
) -> Incident:
    lasts = any(_keeps_fault_open(each, incident) for each in findings)
    return replace(
        incident,
        fault_ended_at=None if lasts else incident.fault_ended_at or now,
        maintained=incident.maintained or is_silenced(incident, cluster),
    )


def _with_lead(group: Group, findings: list[Finding], cluster: Cluster) -> Incident:
    """Choose the lead finding. It stays the lead after closing, as a lost card does in a reboot."""
    incident, lead = group.incident, group.lead
    # Maintenance that was begun to fix a fault does not replace that fault as the lead.
    was_fault = incident.alerted and incident.code != grouping.MAINTENANCE
    leading = (f for f in findings if not (was_fault and grouping.is_maintenance(f)))
    if incident.nodes:
        leading = (f for f in leading if grouping.common_cause(f, cluster) == incident.cause)
    first = next(leading, None)
    if first and lead:
        lead = group.members[lead.id].finding if lead.id in group.members else lead
        lead = min(lead, first, key=lambda each: grouping.nearness_to_cause(each)[:-1])
    elif first:
        # After a restart the lead finding may have closed, and only its stored text is left.
        takes_over = first.code == incident.code or grouping.asks_for_cordon(first)
        lead = first if takes_over or not incident.alerted else None
    if lead:
        group.lead = lead
        incident = replace(
            incident,
            code=lead.code,
            message=lead.message,
            advice=lead.advice,
            namespace=lead.namespace,
            side=grouping.side_of(lead),
        )
    codes = dict.fromkeys((*incident.consequences, *(finding.code for finding in findings)))
    others = [code for code in codes if code != incident.code]
    return replace(incident, consequences=tuple(others[:_CODES_KEPT]))


def _with_leases(
    group: Group, incident: Incident, findings: list[Finding], cluster: Cluster
) -> Incident:
    hit = {finding.namespace for finding in findings if finding.namespace}
    if node := cluster.nodes.get(incident.node or "") if incident.is_node_incident else None:
        since = incident.opened_at - _REJECTED_BEFORE
        hit.update(pod.namespace for pod in node.rejections if (pod.created_at or since) > since)
    hit -= group.namespaces
    group.namespaces |= hit
    names = ((lease.brief if (lease := cluster.leases.get(each)) else each) for each in sorted(hit))
    leases = tuple(dict.fromkeys((*incident.leases, *names)))
    count = max(incident.leases_hit, len(group.namespaces), len(leases))
    return replace(incident, leases=leases[:_LEASES_KEPT], leases_hit=count)


def _what_ended(group: Group, cluster: Cluster, plugins: Container[str]) -> tuple[str, bool]:
    """Returns what ended the incident, and whether that was a fix."""
    incident, last = group.incident, group.last_member
    node = cluster.nodes.get(incident.node or "")
    if incident.code == grouping.MAINTENANCE:
        return "", True
    if not last and not incident.is_node_incident:
        return "It was not found again after akash-ext had restarted.", False
    if last and last.finding.impact.expires:
        return "Expired; no fix was observed.", False
    if last and last.finding.plugin != HOST and last.finding.plugin not in plugins:
        return f"The plugin {last.finding.plugin} was turned off; nothing was fixed.", False
    if incident.node and node is None:
        return f"{incident.node} has left the cluster.", not incident.is_node_incident
    if node and node.cleared_at and node.cleared_at >= incident.opened_at:
        return "Ended by clear-fault.", True
    if node and incident.boot_id and node.boot_id != incident.boot_id:
        return "Ended by a reboot.", True
    was_in_a_count = last and LOOP_HOOKS.get(last.origin.hook) == "cluster"
    if node and node.unschedulable and was_in_a_count and not incident.is_node_incident:
        return f"{node.name} is cordoned and no longer counted; it may come back with it.", False
    if last and incident.namespace and last.finding.namespace not in cluster.leases:
        return "The lease has ended.", False
    if incident.actions_done and not incident.nodes:
        return f"It ended after this: {incident.actions_done[-1]}.", True
    return "It is over.", True


def _worst(severities: list[Severity]) -> Severity:
    return max(severities, key=SEVERITY_RANK.__getitem__)


def blocked(findings: list[Finding], latest: Mapping[str, ActionRecord]) -> Iterator[str]:
    """Yields a line for each blocked or failed action of these findings, except a cordon."""
    for action, record in latest.items():
        if action != CORDON and not record.has_run and any(action in f.actions for f in findings):
            until = f" until {record.retry_at.astimezone(UTC):%H:%M} UTC" if record.retry_at else ""
            yield f"{record.title} {record.result}{until}: {record.detail}."


def cordon_line(node: Node, gpus: NodeGpus, cluster: Cluster, latest: ActionRecord | None) -> str:
    """Says whether a node is cordoned as a finding requests, and if not, why."""
    command = f"run `kubectl cordon {node.name}`"
    if node.unschedulable:
        who = f"Cordoned {node.name}" if node.held else f"A person has cordoned {node.name}"
        if node.hold and node.hold.owner_unknown:
            who = f"{node.name} is cordoned"
        return f"{who}; {_are(gpus.unavailable, 'free GPU')} unavailable."
    if node.held:
        return f"Tainted {node.name}, but NOT cordoned, so its GPUs can still be sold: {command}."
    why = latest.detail if latest and not latest.has_run else None
    if latest and latest.has_run and not node.hold:
        return f"NOT cordoned for now: {node.name} is uncordoned so that no lease is kept waiting."
    if any(not pod.requests.gpu for pod in cluster.pods_waiting_for(node)):
        return f"NOT cordoned: a lease's pod is waiting for {node.name}, and a cordon could end it."
    return f"NOT cordoned: {command}" + (f" ({why})." if why else ".")


def availability_line(name: str, gpus: NodeGpus) -> str:
    if not gpus.why and not gpus.total:
        return f"{name} takes leases again."
    if not gpus.why:
        every = (
            f"The GPU of {name} is" if gpus.total == 1 else f"All {gpus.total} GPUs of {name} are"
        )
        if gpus.unknown:
            return f"{every} back in Kubernetes, but what the provider offers is not known."
        return f"{every} back: {gpus.for_rent} for rent, {gpus.leased} leased."
    what = (
        f"{_are(gpus.unavailable, 'GPU')} still unavailable"
        if gpus.unavailable
        else "No lease can start"
    )
    return f"{what} on {name}: {OBSTACLES[gpus.why]}."


def _are(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'is' if count == 1 else 'are'}"
