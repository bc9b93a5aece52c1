"""Everything that is known about one node's GPUs, ready to be put into findings."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from akash_ext import (
    AgentReport,
    Cluster,
    Cordon,
    DeleteDeadPods,
    Node,
    Pod,
    Request,
    counted,
    listed,
)
from akash_ext_gpu_health.active_symptoms import active_symptoms
from akash_ext_gpu_health.devices import (
    Device,
    beyond_doubt,
    group_by_device,
    no_gpu_pod_can_start,
    note_episode,
)
from akash_ext_gpu_health.memory import NodeMemory
from akash_ext_gpu_health.placement import homeless
from akash_ext_gpu_health.recovery import note_clock
from akash_ext_gpu_health.recurrence import count_faults, note_hardware
from akash_ext_gpu_health.settings import Settings
from akash_ext_gpu_health.storms import note_storm
from akash_ext_gpu_health.wording import lease_name

FROM_THE_AGENT = ("kubernetes", "agents")
LEASES_NAMED = 2


@dataclass(frozen=True)
class NodeState:
    node: Node
    cluster: Cluster
    settings: Settings
    record: NodeMemory
    report: AgentReport | None
    """About the present boot."""
    devices: list[Device]
    now: datetime

    @property
    def is_broken(self) -> bool:
        """Whether a fault of this boot calls for a cordon."""
        return bool(self.record.boot.storm) or any(device.is_grave for device in self.devices)

    @cached_property
    def homeless(self) -> list[Pod]:
        return homeless(self.node, self.cluster)

    @cached_property
    def lease_details(self) -> dict[str, list[str]]:
        return {
            "leases": self.lease_ids({pod.namespace for pod in self.node.lease_pods}),
            "nowhere_else": self.lease_ids({pod.namespace for pod in self.homeless}),
        }

    @property
    def lease_advice(self) -> str:
        if not (leases := self.lease_details["leases"]):
            return "No lease runs on the node." if self.node.name else ""
        on_it = f"The node has {counted(len(leases), 'lease')}"
        if not (stuck := sorted({self.lease_name(pod.namespace) for pod in self.homeless})):
            return f"{on_it}, and other nodes have room."
        return (
            f"{on_it}, and no other node has room for {listed(stuck, LEASES_NAMED)}. Keep the "
            f"downtime short: the provider closes such a lease {self.cluster.lease_timeout}."
        )

    @property
    def clear_command(self) -> str:
        return f"`akash-ext clear-fault {self.node.name}`"

    def lease_name(self, namespace: str) -> str:
        return lease_name(namespace, self.cluster.leases.get(namespace))

    def lease_ids(self, namespaces: set[str]) -> list[str]:
        return sorted(str(self.cluster.leases.get(name) or name) for name in namespaces)

    def containment(
        self, reason: str, owners: list[str], *, storm: bool = False
    ) -> tuple[Request, ...]:
        if self.node.name is None:
            return ()
        lost = no_gpu_pod_can_start(self.devices, self.report)
        surely = no_gpu_pod_can_start(beyond_doubt(self.devices, self.report), self.report)
        cordon = Cordon(
            reason=reason,
            tenants=tuple(owners),
            gpus_unusable=storm or lost,
            or_taint=storm,
            insist=self.settings.insist,
            suspected=(storm or lost) and not surely,
        )
        if not self.node.dead_pods:
            return (cordon,)
        return cordon, DeleteDeadPods(only_while_cordoned=True)


def assess(
    node: Node, cluster: Cluster, settings: Settings, record: NodeMemory, now: datetime
) -> NodeState:
    """Brings the record up to date."""
    note_clock(record, now)
    symptoms = active_symptoms(record, node, settings, now)
    report = record.boots.present_report(node)
    devices = group_by_device(symptoms, record.boot, report)
    for device in devices:
        note_episode(device, record.boot, node, cluster)
    note_storm(record, node, cluster, settings, now)
    note_hardware(record, report)
    if node.name is not None:
        count_faults(record, devices, settings, now)
    return NodeState(node, cluster, settings, record, report, devices, now)
