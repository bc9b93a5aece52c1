"""Summarises an open incident from its findings: its state, what was done, and the next step."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.alerts import attention, causes, recovery
from akash_ext.alerts.availability import GpuAccount, combined, gpus_are, step_against
from akash_ext.alerts.grouping import Group
from akash_ext.alerts.record import MAINTENANCE, Incident, OpenIncident, first_sentence
from akash_ext.api.facts import Cluster, Node
from akash_ext.api.findings import ActionRecord, Finding
from akash_ext.api.helpers import listed, sentences
from akash_ext.clock import minute_time, with_minute_times

_REJECTED_BEFORE = timedelta(minutes=2)
_LEASES_KEPT, _CODES_KEPT = 20, 20
_LEASE_NAMESPACE = re.compile(r"\b[0-9a-v]{45}\b")
_COMMON_CAUSE = (
    "The same fault on many nodes at once suggests a common cause. Roll back what changed on all "
    "of them, such as the driver, the device plugin or their configuration."
)


def present(group: Group, account: GpuAccount, cluster: Cluster, now: datetime) -> OpenIncident:
    """Bring the group's incident up to date."""
    ranked = sorted(group.members, key=group.nearness.__getitem__)
    findings = [group.members[id].finding for id in ranked]
    incident = _with_leases(group, _with_lead(group, findings, cluster), findings, cluster)
    if not incident.is_node_incident and any(each.node != incident.node for each in findings):
        incident = replace(incident, node=None)
    group.incident = recovery.with_node_state(incident, findings, account, cluster, now)
    overdue = recovery.why_overdue(group, account, cluster, now)
    escalations = (each.escalation for each in group.members.values())
    why = overdue or next(filter(None, escalations), None)
    done, blocked = _done(group, findings, account, cluster)
    done = sentences(done, *[each.message for each in findings[1:] if each.impact.repair][:3])
    if attention.under_repair_until(group, now):
        group.incident, why, overdue = replace(group.incident, repaired=True), None, None
    group.incident = replace(
        group.incident,
        needs_person=why and for_admin(why, cluster),
        done=for_admin(done, cluster) or recovery.NOTHING_DONE,
        blocked=tuple(for_admin(line, cluster) for line in blocked),
    )
    alert_severity = attention.assess(group, cluster, now)
    advice = for_admin(_next_step(group, findings, account, cluster, now), cluster)
    group.incident = replace(group.incident, advice=advice)
    return OpenIncident(
        incident=group.incident,
        findings=tuple(findings),
        is_overdue=bool(overdue),
        alert_severity=alert_severity,
    )


def for_admin(text: str, cluster: Cluster) -> str:
    """Returns the text with leases by dseq and owner, and with times in the one format."""

    def brief(match: re.Match[str]) -> str:
        lease = cluster.leases.get(match[0])
        is_an_argument = text.endswith("-n ", 0, match.start())
        return f"lease {lease.brief}" if lease and not is_an_argument else match[0]

    return with_minute_times(_LEASE_NAMESPACE.sub(brief, text))


def _done(
    group: Group, findings: list[Finding], account: GpuAccount, cluster: Cluster
) -> tuple[str, list[str]]:
    """Returns what has been done, including what is blocked, and the latter on its own."""
    incident, blocked = group.incident, list(_blocked(findings, group.latest_actions))
    if incident.nodes and not incident.waiting_for:
        return sentences(*_common_fault_lines(group, findings, account, cluster), *blocked), blocked
    node = cluster.nodes.get(incident.node or "")
    if node and any(map(causes.asks_for_cordon, findings)):
        line = cordon_line(node, account, cluster, group.latest_actions.get(recovery.CORDON))
        return line, blocked if node.unschedulable else [line, *blocked]
    return sentences(incident.actions_text, *blocked), blocked


def _next_step(
    group: Group, findings: list[Finding], account: GpuAccount, cluster: Cluster, now: datetime
) -> str:
    incident = group.incident
    # A lease's finding cannot be why a node is still unavailable.
    lead = next((f for f in findings if not (incident.waiting_for and f.namespace)), None)
    if lead and incident.nodes and not incident.waiting_for:
        return f"{_COMMON_CAUSE} If nothing did, for {lead.node or 'each node'}: {lead.advice}"
    if failed := next((each for each in findings if each.impact.repair and each.escalate), None):
        return failed.advice
    if lead and attention.being_fixed_until(group, now):
        return "Nothing to do. akash-ext is fixing this, and sends an alert if that fails."
    if lead and (lead.severity != "info" or not incident.waiting_for):
        return lead.advice
    if not (stuck := recovery.first_obstacle(incident, account)):
        return incident.advice
    if not incident.needs_person:
        return "Nothing to do yet. akash-ext sends an alert if the node does not come back."
    name, obstacle = stuck
    step = (
        "Run `akash-ext check`." if obstacle == "unknown" else step_against(obstacle, name, cluster)
    )
    dismiss = sentences("akash-ext dismiss", incident.code, incident.node)
    return f"{step} To give up on it, run `{dismiss}`."


def _common_fault_lines(
    group: Group, findings: list[Finding], account: GpuAccount, cluster: Cluster
) -> Iterator[str]:
    """Says how many nodes are cordoned as the findings request, and which have the fault now."""
    incident = group.incident
    names = sorted({each.node for each in findings if each.node and causes.asks_for_cordon(each)})
    nodes = list(filter(None, map(cluster.nodes.get, names)))
    if cordoned := [node.name or "" for node in nodes if node.unschedulable]:
        lost = combined(account.by_node[name] for name in cordoned).lost
        yield f"Cordoned: {listed(cordoned)}; {gpus_are(lost, 'free GPU')} unavailable."
    if others := [node.name or "" for node in nodes if not node.unschedulable]:
        latest = group.latest_actions.get(recovery.CORDON)
        why = f" ({latest.detail})" if latest and not latest.has_run else ""
        yield f"NOT cordoned: {listed(others)}{why}."
    if not nodes:
        yield incident.actions_text or recovery.NOTHING_DONE
    same = sorted({each.node for each in findings if each.node and each.code == incident.code})
    if 0 < len(same) < len(incident.nodes):
        yield f"Only {listed(same)} still {'has' if len(same) == 1 else 'have'} the fault."


def _with_lead(group: Group, findings: list[Finding], cluster: Cluster) -> Incident:
    """Choose the lead finding. It stays the lead after closing, as a lost card does in a reboot."""
    incident, lead = group.incident, group.lead
    # Maintenance that was begun to fix a fault does not replace that fault as the lead.
    was_fault = incident.alerted and incident.code != MAINTENANCE
    leading = (f for f in findings if not (was_fault and causes.is_maintenance(f)))
    if incident.nodes:
        leading = (f for f in leading if causes.common_cause(f, cluster) == incident.cause)
    first = next(leading, None)
    if first and lead:
        lead = group.members[lead.id].finding if lead.id in group.members else lead
        lead = min(lead, first, key=lambda each: causes.nearness_to_cause(each)[:-1])
    elif first:
        # After a restart the lead finding may have closed, and only its stored text is left.
        takes_over = first.code == incident.code or causes.asks_for_cordon(first)
        lead = first if takes_over or not incident.alerted else None
        if incident.repaired and first.code != incident.code and not first.impact.failed_card:
            lead = None
    if lead:
        group.lead = lead
        incident = replace(
            incident,
            code=lead.code,
            title=lead.title or first_sentence(for_admin(lead.message, cluster)),
            message=for_admin(lead.message, cluster),
            namespace=lead.namespace,
            side=causes.side_of(lead),
        )
    codes = dict.fromkeys((*incident.consequences, *(finding.code for finding in findings)))
    others = [code for code in codes if code != incident.code]
    return replace(incident, consequences=tuple(others[:_CODES_KEPT]))


def _with_leases(
    group: Group, incident: Incident, findings: list[Finding], cluster: Cluster
) -> Incident:
    at_risk, rejected = causes.leases_at_risk(findings), set[str]()
    if node := cluster.nodes.get(incident.node or "") if incident.is_node_incident else None:
        since = incident.began - _REJECTED_BEFORE
        rejected = {pod.namespace for pod in node.rejections if (pod.created_at or since) > since}
    hit = rejected.union(finding.namespace for finding in findings if finding.namespace)
    new, group.namespaces = hit - group.namespaces, group.namespaces | hit

    def named(namespaces: set[str]) -> list[str]:
        first = sorted(namespaces)[:_LEASES_KEPT]
        return [cluster.lease_name(each) for each in first]

    first = (*named(rejected), *named(at_risk))
    leases = tuple(dict.fromkeys((*first, *incident.leases, *named(new))))[:_LEASES_KEPT]
    return replace(
        incident,
        leases=leases,
        leases_hit=max(incident.leases_hit, len(group.namespaces), len(leases)),
        leases_at_risk=len(at_risk),
        most_at_risk=max(incident.most_at_risk, len(at_risk)),
    )


def _blocked(findings: list[Finding], latest: Mapping[str, ActionRecord]) -> Iterator[str]:
    """Yields a line for each blocked or failed action of these findings, except a cordon."""
    for action, record in latest.items():
        if action == recovery.CORDON or record.has_run:
            continue
        if any(action in finding.actions for finding in findings):
            state = "failed" if record.result == "failed" else "is blocked"
            until = f" until {minute_time(record.retry_at)}" if record.retry_at else ""
            yield f"{record.title} {state}{until}: {record.detail}."


def cordon_line(
    node: Node, account: GpuAccount, cluster: Cluster, latest: ActionRecord | None
) -> str:
    """Says whether a node is cordoned as a finding requests, and if not, why."""
    command = f"run `kubectl cordon {node.name}`"
    if node.unschedulable:
        who = f"Cordoned {node.name}" if node.held else f"A person has cordoned {node.name}"
        if node.hold and node.hold.owner_unknown:
            who = f"{node.name} is cordoned"
        lost = account.by_node[node.name or ""].lost
        return f"{who}; {gpus_are(lost, 'free GPU')} unavailable."
    if node.held:
        return f"Tainted {node.name}, but NOT cordoned, so its GPUs can still be sold: {command}."
    why = latest.detail if latest and not latest.has_run else None
    if latest and latest.has_run and not node.hold:
        return f"NOT cordoned for now: {node.name} is uncordoned so that no lease is kept waiting."
    if any(not pod.requests.gpu for pod in cluster.pods_waiting_for(node)):
        return f"NOT cordoned: a lease's pod is waiting for {node.name}, and a cordon could end it."
    return f"NOT cordoned: {command}" + (f" ({why})." if why else ".")
