"""The hook, which decides which nodes have a repair."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from akash_ext import Cluster, Finding, Memory, Node, Remember, Result, Wake, hookimpl, recall
from akash_ext_node_repair.gates import Survey
from akash_ext_node_repair.repair import Repair, Repairs
from akash_ext_node_repair.sequence import Sequence
from akash_ext_node_repair.settings import Settings

_KEY = "repairs"
# A repair request expires after this time, so that it cannot cause a surprise reboot later.
_REQUEST_LASTS = timedelta(minutes=10)
# Poll, because neither a container's restart nor the opening of the window calls the hook.
_WHILE_UNDER_WAY, _OTHERWISE = timedelta(seconds=2), timedelta(minutes=1)


class NodeRepair(Settings, frozen=True, kw_only=True):
    """Reboots a node that has lost a GPU, or that a person names."""

    @hookimpl
    def cluster_health(self, cluster: Cluster, memory: Memory, now: datetime) -> Iterator[Result]:
        if not cluster.knows("kubernetes", "agents", "state"):
            return
        stored = recall(memory, _KEY, Repairs).nodes
        repairs = {name: each for name, each in stored.items() if name in cluster.nodes}
        faulty, survey = cluster.faulty_nodes, None
        busy = [name for name, each in repairs.items() if each.is_under_way]
        for name, node in cluster.nodes.items():
            if not (name in repairs or name in faulty or node.repair_request):
                continue
            faults = [each for each in faulty.get(name, ()) if each.impact.gpu_fault]
            busy = [other for other in busy if other != name]
            if repair := _current(repairs.pop(name, None), node, cluster, faults, now):
                survey = survey or Survey(cluster)
                sequence = Sequence(repair, node, cluster, survey, self, faults, now)
                if findings := sequence.advance(busy):
                    repairs[name] = repair
                    busy += [name] if repair.is_under_way else []
                    yield from findings
                    yield Wake(now + (_WHILE_UNDER_WAY if repair.is_under_way else _OTHERWISE))
        if repairs or memory:
            yield Remember(_KEY, msgspec.to_builtins(Repairs(repairs)) if repairs else None)


def _current(
    known: Repair | None, node: Node, cluster: Cluster, faults: list[Finding], now: datetime
) -> Repair | None:
    """Returns the repair to go on with or to begin, if there is a reason for one."""
    if known and not known.failure and (known.ordered_at or known.order(node)):
        return known
    if known and known.requested_at and known.is_under_way:
        return known
    request, order = node.repair_request, node.reboot_order
    if request and request.boot_id == node.boot_id and now < request.at + _REQUEST_LASTS:
        if known and known.requested_at == request.at:
            return known
        is_used = order and order.requested_at == request.at
        if not is_used and not (node.cleared_at and node.cleared_at > request.at):
            return Repair(boot_id=request.boot_id, began_at=now, requested_at=request.at)
    if known and known.failure:
        return known
    if not node.boot_id or not _may_have_lost_a_card(node, cluster, faults):
        return None
    is_same = known and not known.requested_at and known.boot_id == node.boot_id
    return known if is_same else Repair(boot_id=node.boot_id, began_at=now)


def _may_have_lost_a_card(node: Node, cluster: Cluster, faults: list[Finding]) -> bool:
    """Returns whether a faulty card is lost.

    Where reboots are allowed, a log line suffices: the repair then waits for the bus to confirm it.
    """
    if not (agent := node.agent):
        return False
    logged = agent.logged_off_the_bus if "reboot-node" in cluster.allowed_actions else set()
    lost = logged.union(agent.lost_cards)
    return any(fault.impact.pci in lost for fault in faults)
