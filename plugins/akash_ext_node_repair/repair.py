"""The stored state of one node's repair, and the checks that the node has recovered."""

from datetime import datetime

from msgspec import Struct

from akash_ext import Cluster, Finding, Node, Pod, RebootOrder, counted, listed
from akash_ext_node_repair.gates import affected_pods

_TIMES = ("began_at", "admitted_at", "notified_at", "asked_at", "ordered_at", "booted_at")


class Repair(Struct, kw_only=True, omit_defaults=True):
    """One node's repair. Each time is when its step was first seen, by the controller's clock."""

    boot_id: str
    began_at: datetime
    requested_at: datetime | None = None
    """When the admin requested the repair; `None` for an automatic one."""
    admitted_at: datetime | None = None
    """Since when the gates have passed, other than those for the confirmation and the cordon."""
    refusing: dict[str, str] = {}
    """By name, why each gate refuses."""
    was_asked: bool = False
    """Whether a reboot was requested. Its order may be stored even if a gate has refused since."""
    notified_at: datetime | None = None
    asked_at: datetime | None = None
    ordered_at: datetime | None = None
    booted_at: datetime | None = None
    failure: str = ""
    pci: str | None = None
    tenants: tuple[str, ...] = ()
    cards: int = 0
    gpus: int = 0
    services: dict[str, dict[str, str]] = {}
    """The name of a pod, by namespace and service."""
    containers: tuple[str, ...] = ()
    """The containers that ran before the reboot. Their pods stay Running for a while after it."""

    @property
    def is_under_way(self) -> bool:
        return not self.failure and (self.ordered_at is not None or not self.refusing)

    def clamp_times(self, now: datetime) -> None:
        """Move the times out of the future, where they are after the clock was set back."""
        for name in _TIMES:
            if at := getattr(self, name):
                setattr(self, name, min(at, now))

    def order(self, node: Node) -> RebootOrder | None:
        order, ours = node.reboot_order, (self.boot_id, self.requested_at)
        is_ours = order and (order.boot_id, order.requested_at) == ours
        return order if is_ours and self.was_asked else None

    def note_what_must_return(self, node: Node, cluster: Cluster, faults: list[Finding]) -> None:
        failed = sorted(filter(None, (fault.impact.pci for fault in faults)))
        cards, room = node.agent.cards if node.agent else (), node.room_when_open
        self.pci = next(iter(failed), None)
        self.tenants = tuple(sorted({tenant for fault in faults for tenant in fault.tenants}))
        self.cards = sum(card.presence != "absent" or card.pci in failed for card in cards)
        self.gpus = max(self.gpus, (room + node.used).gpu if room is not None else 0)
        self.containers = tuple(_container(pod) for pod in node.lease_pods if pod.running_since)
        for pod in affected_pods(node, cluster):
            self.services.setdefault(pod.namespace, {}).setdefault(pod.service, pod.name)

    def missing_cards(self, node: Node) -> int | None:
        """Returns how many cards are not back, or `None` until the agent reports a later boot."""
        if not (agent := node.agent) or agent.silent or agent.boot_id in (self.boot_id, None):
            return None
        return max(0, self.cards - len(agent.cards) + len(agent.lost_cards))

    def outstanding(self, node: Node, cluster: Cluster, faults: list[Finding]) -> str | None:
        """Returns the first thing that is not back after the order."""
        if not node.ready:
            return "the node is down"
        if node.boot_id == self.boot_id:
            return "the node has not rebooted"
        if (missing := self.missing_cards(node)) is None:
            return "its agent has not reported since the boot"
        if missing:
            return f"{missing} of its {counted(self.cards, 'card')} did not come back"
        if faults:
            return "a GPU has failed again"
        if node.unschedulable:
            return "the node is still cordoned"
        if (gpus := node.allocatable.gpu if node.allocatable else 0) < self.gpus:
            return f"only {gpus} of its {counted(self.gpus, 'GPU')} can be allocated"
        if down := self._leases_down(cluster):
            return f"{listed(down)} {'has' if len(down) == 1 else 'have'} not started again"
        return None

    def _leases_down(self, cluster: Cluster) -> list[str]:
        """Returns the leases with a pod that no kubelet has admitted since the reboot."""
        placed = (pod for node in cluster.nodes.values() for pod in node.lease_pods)
        down = {
            pod.namespace
            for pod in (*placed, *cluster.pending_pods)
            if pod.service in self.services.get(pod.namespace, ()) and not pod.deleting
            if not pod.admitted or _container(pod) in self.containers
        }
        return sorted(f"lease {cluster.lease_name(namespace)}" for namespace in down)


class Repairs(Struct):
    nodes: dict[str, Repair] = {}


def _container(pod: Pod) -> str:
    return f"{pod.uid}/{pod.restart_count}/{pod.running_since}"
