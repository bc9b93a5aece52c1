"""Everything known about one node's GPUs, from which its findings are built."""

from bisect import insort
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from akash_ext import (
    AgentReport,
    Cluster,
    Cordon,
    DeleteDeadPods,
    Node,
    Pod,
    Request,
    Resources,
    counted,
    listed,
)
from akash_ext_gpu_health.active_symptoms import active_symptoms
from akash_ext_gpu_health.devices import (
    Device,
    group_by_device,
    no_gpu_pod_can_start,
    record_episode,
    record_users,
    short_lease_name,
    with_certain_symptoms,
)
from akash_ext_gpu_health.memory import NodeMemory
from akash_ext_gpu_health.recurrence import count_faults, forget_replaced_hardware
from akash_ext_gpu_health.settings import Settings
from akash_ext_gpu_health.storms import update_storm

AGENT_SOURCES = ("kubernetes", "agents")
LEASES_NAMED = 2
_BUG_REPORT = (
    "Run nvidia-bug-report.sh on the node before rebooting: the evidence goes with the boot."
)


class NodeState(Struct, frozen=True, dict=True):
    node: Node
    cluster: Cluster
    settings: Settings
    record: NodeMemory
    report: AgentReport | None
    """The agent's report, if it is about the current boot."""
    devices: list[Device]
    now: datetime

    @property
    def is_broken(self) -> bool:
        """Whether a fault of this boot calls for a cordon."""
        storm = self.record.boot.storm
        return bool(storm and not storm.is_untested) or any(d.is_severe for d in self.devices)

    @property
    def lacks_probes(self) -> bool:
        """Whether only a probe can end the faults, and none will come. Pods must test the node."""
        severe = [device for device in self.devices if device.is_severe]
        is_probed = self.report and not self.report.silent and self.report.probe != "off"
        return bool(severe) and not is_probed and all(each.depends_on_probes for each in severe)

    @property
    def bug_report_advice(self) -> str:
        if (root := self.node.agent and self.node.agent.driver_root) in (None, "/"):
            return _BUG_REPORT
        return f"{_BUG_REPORT} So does the report, unless you copy it out of {root}."

    @cached_property
    def unmovable_pods(self) -> list[Pod]:
        return find_unmovable_pods(self.node, self.cluster)

    @cached_property
    def lease_details(self) -> dict[str, list[str]]:
        return {
            "leases": self.lease_ids({pod.namespace for pod in self.node.lease_pods}),
            "nowhere_else": self.lease_ids({pod.namespace for pod in self.unmovable_pods}),
        }

    @property
    def lease_advice(self) -> str:
        if not (leases := self.lease_details["leases"]):
            return "No lease runs on the node." if self.node.name else ""
        on_it = f"The node has {counted(len(leases), 'lease')}"
        stuck = {short_lease_name(self.cluster, pod.namespace) for pod in self.unmovable_pods}
        if not stuck:
            return f"{on_it}, and other nodes have room."
        return (
            f"{on_it}, and no other node has room for {listed(sorted(stuck), LEASES_NAMED)}. "
            "Keep the downtime short: the provider closes such a lease "
            f"{self.cluster.lease_deadline}."
        )

    @property
    def clear_command(self) -> str:
        return f"`akash-ext clear-fault {self.node.name}`"

    def lease_ids(self, namespaces: set[str]) -> list[str]:
        return sorted(str(self.cluster.leases.get(name) or name) for name in namespaces)

    def containment(
        self, reason: str, owners: list[str], *, storm: bool = False
    ) -> tuple[Request, ...]:
        if self.node.name is None:
            return ()
        lost = no_gpu_pod_can_start(self.devices, self.report)
        surely = no_gpu_pod_can_start(with_certain_symptoms(self.devices, self.report), self.report)
        cordon = Cordon(
            reason=reason,
            tenants=tuple(owners),
            gpus_unusable=storm or lost,
            or_taint=storm,
            insist=self.settings.insist,
            suspected=((storm or lost) and not surely) or self.lacks_probes,
        )
        if not self.node.dead_pods:
            return (cordon,)
        return cordon, DeleteDeadPods(only_while_cordoned=True)


def assess(
    node: Node, cluster: Cluster, settings: Settings, record: NodeMemory, now: datetime
) -> NodeState:
    """Returns the node's current state, and updates `record`."""
    record.boot.clamp_times(now)
    symptoms = active_symptoms(record, node, settings, now)
    report = record.boots.current_report(node)
    devices = group_by_device(symptoms, record.boot, report)
    if report:
        record_users(record.boot, node, cluster)
    for device in devices:
        record_episode(device, record.boot, node, cluster)
    update_storm(record, node, cluster, settings, now)
    forget_replaced_hardware(record, report)
    if node.name is not None:
        count_faults(record, devices, settings, now)
    return NodeState(node, cluster, settings, record, report, devices, now)


def find_unmovable_pods(node: Node, cluster: Cluster) -> list[Pod]:
    """Returns the node's lease pods that would fit on no other node if all had to move.

    The biggest go first, each to the emptiest node, which is how the scheduler spreads them.
    """
    others = (each for each in cluster.nodes.values() if each.name != node.name and each.takes_pods)
    rooms = sorted(((free, each) for each in others if (free := each.free)), key=_emptiest_first)
    left = []
    # A terminating pod already has its replacement, or needs none.
    staying = (pod for pod in node.lease_pods if not pod.deleting)
    for pod in sorted(staying, key=_biggest_first):
        home = next((r for r in rooms if pod.requests.fits_in(r[0]) and r[1].suits(pod)), None)
        # A persistent volume may be on the node's own disk.
        if home and not pod.has_volumes:
            rooms.remove(home)
            insort(rooms, (home[0] - pod.requests, home[1]), key=_emptiest_first)
        else:
            left.append(pod)
    return left


def _emptiest_first(room: tuple[Resources, Node]) -> tuple[int, int, int, str]:
    free, node = room
    return -free.gpu, -free.cpu, -free.memory, node.name or ""


def _biggest_first(pod: Pod) -> tuple[int, int, int, str]:
    return -pod.requests.gpu, -pod.requests.cpu, -pod.requests.memory, pod.uid
