"""Decides when an incident is over, and whether a fix was observed (safety rule 12)."""

from collections.abc import Container, Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.alerts import attention, causes
from akash_ext.alerts.availability import GpuAccount
from akash_ext.alerts.grouping import Group
from akash_ext.alerts.record import MAINTENANCE, Incident
from akash_ext.api.facts import Cluster
from akash_ext.api.findings import HOST, Cordon, Finding, action_name
from akash_ext.api.helpers import counted, listed, sentences
from akash_ext.api.hookspecs import LOOP_HOOKS

# A boot, the driver and the inventory operator take less than this. After it, a person has to look.
BACK_FOR_RENT = timedelta(minutes=10)
_AFTER_OUR_CORDON = timedelta(minutes=2)
NOTHING_DONE = "Nothing was changed."
CORDON = action_name(Cordon(reason=""), "")


def with_node_state(
    incident: Incident,
    findings: list[Finding],
    account: GpuAccount,
    cluster: Cluster,
    now: datetime,
) -> Incident:
    """Note a reboot, the nodes' sizes, and whether the incident only waits for its nodes."""
    node = None if incident.namespace else cluster.nodes.get(incident.node or "")
    if node and node.boot_id and node.boot_id != incident.boot_id:
        rebooted_at = now if incident.boot_id else None
        incident = replace(incident, boot_id=node.boot_id, rebooted_at=rebooted_at)
    names = incident.faulty_nodes or ((node.name or "",) if node else ())
    sizes = {name: int(account.by_node[name].total) for name in names if name in account.by_node}
    known = {name: size for name, size in incident.gpus_expected.items() if name in sizes}
    incident = replace(incident, gpus_expected=sizes | known)
    if not (incident.is_node_incident or incident.awaited_nodes):
        return incident
    lasts = any(_keeps_fault_open(each, incident) for each in findings)
    present = [name for name in incident.awaited_nodes if name in account.by_node]
    return replace(
        incident,
        fault_ended_at=None if lasts else incident.fault_ended_at or now,
        waiting_for=account.describe(present, listed(present)) if present and not lasts else "",
        maintained=incident.maintained or attention.is_silenced(incident, cluster),
    )


def sizes_to_keep(incidents: Iterable[Incident], cluster: Cluster) -> dict[str, int]:
    """Returns the earlier size of each node that has shrunk during its incident."""
    return {
        name: size
        for incident in incidents
        for name, size in incident.gpus_expected.items()
        if (node := cluster.nodes.get(name))
        if node.expected_gpus < size and not _was_cleared(name, incident, cluster)
    }


def first_obstacle(incident: Incident, account: GpuAccount) -> tuple[str, str] | None:
    """Returns a node that the incident waits for, with what keeps it from being back."""
    names = (name for name in incident.awaited_nodes if name in account.by_node)
    return next(((name, why) for name in names if (why := account.obstacle(name))), None)


def overdue_at(group: Group, cluster: Cluster) -> datetime | None:
    """Returns when a node should be for rent again after its fault or maintenance."""
    if not (ended_at := group.incident.fault_ended_at):
        return None
    if not _follows_maintenance(group.incident):
        return ended_at + BACK_FOR_RENT
    node = cluster.nodes.get(group.incident.node or "")
    was_cordoned = (node and node.held) or CORDON in group.latest_actions
    return ended_at + _AFTER_OUR_CORDON if was_cordoned else ended_at


def why_overdue(group: Group, account: GpuAccount, cluster: Cluster, now: datetime) -> str | None:
    incident, due = group.incident, overdue_at(group, cluster)
    if due and now >= due and (stuck := first_obstacle(incident, account)):
        if _follows_maintenance(incident):
            return "the maintenance is over, but the node is not back"
        if incident.rebooted_at and stuck[1] == "not-allocatable":
            return "the reboot did not help, because GPUs are missing"
        return f"{stuck[0]} has not been seen to work again"
    rebooted_at = None if due or incident.code == MAINTENANCE else incident.rebooted_at
    if rebooted_at and now >= rebooted_at + BACK_FOR_RENT and incident.severity != "info":
        for each in group.members.values():
            # A card that has failed anew has had its own alert, which names the reboot.
            is_new_card = each.finding.impact.failed_card and each.first_seen >= rebooted_at
            is_same = each.finding.code == incident.code and not (is_new_card and group.claims)
            if is_same and each.first_seen < rebooted_at + BACK_FOR_RENT:
                return "the reboot did not help"
    return None


def recovered_nodes(group: Group, account: GpuAccount, cluster: Cluster) -> list[str]:
    """Returns the nodes of a common fault that no longer have it, and are back or gone."""
    incident = group.incident
    if not incident.nodes or not cluster.knows("kubernetes"):
        return []
    faulty = {
        finding.node
        for finding in (each.finding for each in group.members.values())
        if not finding.namespace
        if _keeps_fault_open(finding, incident) or causes.is_node_fault(finding, cluster)
    }
    return [
        name
        for name in incident.faulty_nodes
        if name not in faulty and not (name in account.by_node and account.obstacle(name))
    ]


def is_over(group: Group, account: GpuAccount, cluster: Cluster) -> bool:
    incident, findings = group.incident, (each.finding for each in group.members.values())
    if group.awaits_action or (group.members and not incident.is_node_incident):
        return False
    if not (incident.is_node_incident or incident.awaited_nodes):
        return True
    if not incident.fault_ended_at or not cluster.knows("kubernetes"):
        return False
    if any(causes.is_node_fault(finding, cluster) for finding in findings):
        return False
    return incident.is_dismissed or not first_obstacle(incident, account)


def ended(
    group: Group, account: GpuAccount, cluster: Cluster, plugins: Container[str], now: datetime
) -> Incident:
    """Returns the closed incident. `plugins` are the names of the enabled plugins."""
    incident, doubt = group.incident, _why_no_fix_was_observed(group, account, cluster, plugins)
    came_back = incident.recovered and not incident.faulty_nodes and not doubt
    ended_by = sentences(
        "The maintenance is over." if _follows_maintenance(incident) else "",
        doubt or _what_fixed(incident),
        f"All {counted(len(incident.nodes), 'node')} came back." if came_back else "",
        incident.waiting_for,
    )
    return replace(
        incident,
        closed_at=now,
        ended_by=ended_by or "The fault is no longer found.",
        resolved=not doubt,
        done=incident.actions_text or NOTHING_DONE,
        attention="none",
        advice="",
        waiting_for="",
        blocked=(),
        gpus_expected={},
    )


def _why_no_fix_was_observed(
    group: Group, account: GpuAccount, cluster: Cluster, plugins: Container[str]
) -> str | None:
    incident, last = group.incident, group.last_member
    node = cluster.nodes.get(incident.node or "")
    if gone := [n for n in incident.nodes or (incident.node,) if n and n not in cluster.nodes]:
        return f"{listed(gone)} left the cluster."
    if incident.is_dismissed and (not incident.awaited_nodes or first_obstacle(incident, account)):
        return "It was dismissed."
    if incident.code == MAINTENANCE:
        return None
    if _was_cleared(incident.node, incident, cluster) and not incident.rebooted_at:
        return "It was cleared with `akash-ext clear-fault`."
    lead = group.lead or (last and last.finding)
    if not lead:
        is_back = incident.is_node_incident or incident.awaited_nodes
        return None if is_back else "It was not found again after akash-ext had restarted."
    if lead.plugin != HOST and lead.plugin not in plugins:
        return f"The plugin {lead.plugin} was turned off."
    if lead.impact.expires:
        return "It is no longer recent."
    sources = (*lead.sources, *(name for kind, name in causes.subjects(lead) if kind == "source"))
    if unread := [name for name in sources if _is_out_of_use(name, cluster)]:
        return f"The source {unread[0]} is no longer read."
    needs_agent = "agents" in lead.sources and not (incident.rebooted_at and lead.impact.gpu_fault)
    if node and needs_agent and (not node.agent or node.agent.silent):
        return f"The agent on {node.name} no longer reports."
    was_in_a_count = last and LOOP_HOOKS.get(last.origin.hook) == "cluster"
    if node and node.unschedulable and was_in_a_count and not incident.is_node_incident:
        return f"{node.name} is cordoned and no longer counted; the fault may come back with it."
    if last and incident.namespace and last.finding.namespace not in cluster.leases:
        return "The lease has ended."
    return None


def _what_fixed(incident: Incident) -> str:
    if incident.code == MAINTENANCE:
        return ""
    if incident.rebooted_at:
        return "Ended by a reboot."
    return "" if incident.waiting_for or incident.nodes else "The fault is no longer found."


def _is_out_of_use(source: str, cluster: Cluster) -> bool:
    return source not in cluster.sources or cluster.sources[source].state == "absent"


def _was_cleared(name: str | None, incident: Incident, cluster: Cluster) -> bool:
    node = cluster.nodes.get(name or "")
    return bool(node and node.cleared_at and node.cleared_at >= incident.opened_at)


def _keeps_fault_open(finding: Finding, incident: Incident) -> bool:
    """The counts are wrong for a while after any boot, which does not mean that the fault lasts."""
    is_same = finding.code == incident.code or finding.impact.repair is not None
    return is_same or causes.is_maintenance(finding) or causes.asks_for_cordon(finding)


def _follows_maintenance(incident: Incident) -> bool:
    return incident.maintained or incident.code == MAINTENANCE
