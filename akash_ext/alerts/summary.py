"""Summarises an incident from its findings: its state, what was done, and how it ended."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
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
from akash_ext.api.helpers import counted
from akash_ext.api.hookspecs import LOOP_HOOKS

# A boot, a driver and the inventory operator take less. After it, someone has to look.
BACK_ON_SALE = timedelta(minutes=10)
GIVE_UP = timedelta(days=1)
_AFTER_OUR_CORDON = timedelta(minutes=2)
_REJECTED_BEFORE = timedelta(minutes=2)
_LEASES_KEPT, _CODES_KEPT = 20, 20
_LEASE_NAMESPACE = re.compile(r"\b[0-9a-v]{45}\b")
NOTHING_DONE = "akash-ext has changed nothing."
CORDON = action_name(Cordon(reason=""), "")


def present(group: Group, sale: NodeGpus | None, cluster: Cluster, now: datetime) -> OpenIncident:
    """Bring the group's incident up to date."""
    findings = sorted(
        (each.finding for each in group.members.values()), key=grouping.nearness_to_cause
    )
    incident = _with_leases(group, _with_lead(group, findings), findings, cluster)
    needs_person = next(filter(None, (each.escalation for each in group.members.values())), None)
    peaks = [incident.severity, *(each.peak for each in group.members.values())]
    waiting_for, overdue = "", None
    if incident.is_of_a_node:
        incident = _with_fault_state(incident, findings, cluster, now)
        peaks += ["warning"] * (incident.maintained and not is_silenced(incident, cluster))
        if incident.fault_ended_at and sale:
            waiting_for = sale_line(incident.node or "", sale)
            is_late = now >= incident.fault_ended_at + patience(incident, group, cluster)
            if is_late and not _is_back(sale, cluster):
                over = "maintenance" if _follows_maintenance(incident) else "fault"
                needs_person = overdue = f"the {over} is over, but the node is not back"
    elif any(finding.node != incident.node for finding in findings):
        incident = replace(incident, node=None)
    held = list(held_back(findings, group.latest_actions))
    node, cordon = cluster.nodes.get(incident.node or ""), ""
    if node and sale and any(map(grouping.asks_for_cordon, findings)):
        cordon = cordon_line(node, sale, cluster, group.latest_actions.get(CORDON))
    done = [cordon] if cordon else [waiting_for, *(f"{d}." for d in incident.deeds), *held]
    if cordon and node and not node.unschedulable:
        held.insert(0, cordon)
    group.incident = replace(
        incident,
        severity=_worst(peaks),
        needs_person=for_people(needs_person, cluster) if needs_person else incident.needs_person,
        done=for_people(" ".join(filter(None, done)), cluster) or NOTHING_DONE,
    )
    return OpenIncident(
        incident=group.incident,
        findings=tuple(findings),
        held_back=tuple(for_people(line, cluster) for line in held),
        waiting_for=waiting_for,
        is_overdue=bool(overdue),
    )


def is_silenced(incident: Incident, cluster: Cluster) -> bool:
    node = cluster.nodes.get(incident.node or "")
    return bool(node and node.maintenance_until)


def patience(incident: Incident, group: Group, cluster: Cluster) -> timedelta:
    """For a node to be on sale once its fault is over. After maintenance it should be by then."""
    if not _follows_maintenance(incident):
        return BACK_ON_SALE
    node = cluster.nodes.get(incident.node or "")
    was_held = (node and node.held) or CORDON in group.latest_actions
    return _AFTER_OUR_CORDON if was_held else timedelta(0)


def is_over(group: Group, sale: NodeGpus | None, cluster: Cluster, now: datetime) -> bool:
    incident = group.incident
    if not incident.is_of_a_node:
        return not group.members
    if not incident.fault_ended_at or not cluster.knows("kubernetes"):
        return False
    if any(grouping.is_node_fault(each.finding, cluster) for each in group.members.values()):
        return False
    is_back = sale is None or (
        _is_back(sale, cluster) and not cluster.nodes[incident.node or ""].held
    )
    return is_back or now - incident.fault_ended_at >= GIVE_UP


def ended(
    group: Group, sale: NodeGpus | None, cluster: Cluster, plugins: Container[str], now: datetime
) -> Incident:
    """`plugins` are those in use."""
    incident = group.incident
    why, resolved = _what_ended(group, cluster, plugins)
    if _follows_maintenance(incident):
        why = f"The maintenance is over. {why}".strip()
    if incident.is_of_a_node and sale:
        why += f" {sale_line(incident.node or '', sale)}"
        resolved &= _is_back(sale, cluster)
    done = " ".join(f"{deed}." for deed in incident.deeds) or NOTHING_DONE
    return replace(incident, closed_at=now, ended_by=why, resolved=resolved, done=done, advice="")


def for_people(text: str, cluster: Cluster) -> str:
    """With a lease's dseq and owner in place of its namespace."""

    def brief(match: re.Match[str]) -> str:
        lease = cluster.leases.get(match[0])
        return f"lease {lease.brief}" if lease else match[0]

    return _LEASE_NAMESPACE.sub(brief, text)


def _is_back(sale: NodeGpus, cluster: Cluster) -> bool:
    """Where no provider has ever been seen, there is no offer to wait for."""
    has_provider = bool(cluster.provider_pod or cluster.status or cluster.inventory)
    return not sale.why and not (sale.unknown and has_provider)


def _follows_maintenance(incident: Incident) -> bool:
    return incident.maintained or incident.code == grouping.MAINTENANCE


def _with_fault_state(
    incident: Incident, findings: list[Finding], cluster: Cluster, now: datetime
) -> Incident:
    # The counts are wrong for a while after any boot, which is not the fault going on.
    lasts = any(
        each.code == incident.code
        or grouping.is_maintenance(each)
        or grouping.asks_for_cordon(each)
        for each in findings
    )
    return replace(
        incident,
        fault_ended_at=None if lasts else incident.fault_ended_at or now,
        maintained=incident.maintained or is_silenced(incident, cluster),
    )


def _with_lead(group: Group, findings: list[Finding]) -> Incident:
    """A lead keeps its place after it has closed, as a lost card does through the reboot."""
    incident, lead = group.incident, group.lead
    # Maintenance that was begun to mend a fault does not replace it.
    was_fault = incident.told and incident.code != grouping.MAINTENANCE
    first = next((f for f in findings if not (was_fault and grouping.is_maintenance(f))), None)
    if first and lead:
        lead = group.members[lead.id].finding if lead.id in group.members else lead
        lead = min(lead, first, key=lambda each: grouping.nearness_to_cause(each)[:-1])
    elif first:
        # After a restart the lead may have closed, and only its words are left.
        takes_over = first.code == incident.code or grouping.asks_for_cordon(first)
        lead = first if takes_over or not incident.told else None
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
    if node := cluster.nodes.get(incident.node or "") if incident.is_of_a_node else None:
        since = incident.opened_at - _REJECTED_BEFORE
        hit.update(pod.namespace for pod in node.rejections if (pod.created_at or since) > since)
    hit -= group.namespaces
    group.namespaces |= hit
    names = ((lease.brief if (lease := cluster.leases.get(each)) else each) for each in sorted(hit))
    leases = tuple(dict.fromkeys((*incident.leases, *names)))
    count = max(incident.leases_hit, len(group.namespaces), len(leases))
    return replace(incident, leases=leases[:_LEASES_KEPT], leases_hit=count)


def _what_ended(group: Group, cluster: Cluster, plugins: Container[str]) -> tuple[str, bool]:
    """With whether that has mended it."""
    incident, last = group.incident, group.last_member
    node = cluster.nodes.get(incident.node or "")
    if incident.code == grouping.MAINTENANCE:
        return "", True
    if not last and not incident.is_of_a_node:
        return "It was not found again after akash-ext had restarted.", False
    if last and last.finding.impact.expires:
        return "It is no longer recent; nothing was seen to mend it.", False
    if last and last.finding.plugin != HOST and last.finding.plugin not in plugins:
        return f"The plugin {last.finding.plugin} was turned off; nothing was mended.", False
    if incident.node and node is None:
        return f"{incident.node} has left the cluster.", not incident.is_of_a_node
    if node and node.cleared_at and node.cleared_at >= incident.opened_at:
        return "Ended by clear-fault.", True
    if node and incident.boot_id and node.boot_id != incident.boot_id:
        return "Ended by a reboot.", True
    was_in_a_count = last and LOOP_HOOKS.get(last.origin.hook) == "cluster"
    if node and node.unschedulable and was_in_a_count and not incident.is_of_a_node:
        return f"{node.name} is cordoned and no longer counted; it may come back with it.", False
    if last and incident.namespace and last.finding.namespace not in cluster.leases:
        return "The lease has ended.", False
    if incident.deeds:
        return f"It ended after this: {incident.deeds[-1]}.", True
    return "It is over.", True


def _worst(severities: list[Severity]) -> Severity:
    return max(severities, key=SEVERITY_RANK.__getitem__)


def held_back(findings: Iterable[Finding], latest: Mapping[str, ActionRecord]) -> Iterator[str]:
    """Of the latest deed of each action, those that a finding still waits for. Not the cordon."""
    asked = {action for finding in findings for action in finding.actions} - {CORDON}
    for action, deed in latest.items():
        if action in asked and not deed.has_run:
            until = f" until {deed.retry_at.astimezone(UTC):%H:%M} UTC" if deed.retry_at else ""
            yield f"{deed.title} {deed.result}{until}: {deed.detail}."


def cordon_line(node: Node, sale: NodeGpus, cluster: Cluster, latest: ActionRecord | None) -> str:
    """For a node that a finding wants closed."""
    command = f"run `kubectl cordon {node.name}`"
    if node.unschedulable:
        who = f"Cordoned {node.name}" if node.held else f"A person has cordoned {node.name}"
        return f"{who}; {_are(sale.off_sale, 'free GPU')} off sale."
    if node.held:
        return f"Tainted {node.name}, but NOT cordoned, so its GPUs can still be sold: {command}."
    why = latest.detail if latest and not latest.has_run else None
    if latest and latest.has_run and not node.hold:
        return f"NOT cordoned for now: {node.name} is open so that no lease is kept waiting."
    if any(not pod.requests.gpu for pod in cluster.pods_waiting_for(node)):
        return f"NOT cordoned: a lease's pod is waiting for {node.name}, and a cordon could end it."
    return f"NOT cordoned: {command}" + (f" ({why})." if why else ".")


def sale_line(name: str, sale: NodeGpus) -> str:
    if not sale.why and not sale.total:
        return f"{name} takes leases again."
    if not sale.why:
        every = (
            f"The GPU of {name} is" if sale.total == 1 else f"All {sale.total} GPUs of {name} are"
        )
        if sale.unknown:
            return f"{every} back in Kubernetes, but what the provider offers is not known."
        return f"{every} back: {sale.on_sale} on sale, {sale.leased} leased."
    what = f"{_are(sale.off_sale, 'GPU')} still off sale" if sale.off_sale else "No lease can start"
    return f"{what} on {name}: {OBSTACLES[sale.why]}."


def _are(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'is' if count == 1 else 'are'}"
