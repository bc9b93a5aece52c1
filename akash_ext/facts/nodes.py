"""A node as Kubernetes has it, with the totals of its pods and its agent's report."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct

from akash_ext.facts.gpus import AgentReport
from akash_ext.facts.pods import Pod
from akash_ext.facts.resources import NOTHING, Resources


class Hold(Struct, frozen=True, kw_only=True):
    """A cordon or taint that akash-ext set, as recorded on the node."""

    kind: Literal["cordon", "taint"]
    reason: str
    since: datetime
    findings: tuple[str, ...] = ()
    """Ids of the findings that it was set for."""
    labels: Mapping[str, str] = {}
    """The node's Akash labels at the time, which the inventory operator strips on a cordon."""
    gpus: int = 0
    """Its GPUs at the time. Stripping the labels can take the device plugin away."""
    tenants: tuple[str, ...] = ()
    in_force: bool = True
    """False once a person has lifted it."""


class Node(Struct, frozen=True, kw_only=True):
    name: str | None
    """`None` for a saved kernel log, which does not say where it is from."""
    uid: str = ""
    ready: bool = True
    ready_since: datetime | None = None
    """When `ready` last changed."""
    boot_id: str | None = None
    unschedulable: bool = False
    """Cordoned, by anyone."""
    taints: tuple[str, ...] = ()
    """Keys of the taints that keep a lease's pod away."""
    hold: Hold | None = None
    labels: Mapping[str, str] = {}
    conditions: Mapping[str, str] = {}
    """Each condition's status by type, as in `{"DiskPressure": "False"}`."""
    capacity: Resources | None = None
    allocatable: Resources | None = None
    other_gpus: Mapping[str, int] = {}
    """Allocatable GPU resources that Akash does not count, such as `nvidia.com/mig-1g.10gb`."""
    cleared_at: datetime | None = None
    """When `akash-ext clear-fault` was last run for it."""
    agent: AgentReport | None = None
    used: Resources = NOTHING
    """Requests of the pods that have not ended."""
    lease_pods: tuple[Pod, ...] = ()
    """Tenants' pods that have not ended."""
    other_pods: tuple[Pod, ...] = ()
    """All other pods that have not ended."""
    dead: Resources = NOTHING
    """Requests of the ended pods, which the inventory operator counts; rejected ones for a time."""
    dead_pods: int = 0
    """How many ended pods `DeleteDeadPods` would delete."""
    awaits_recount: bool = False
    """We are deleting its dead pods, and the inventory operator's CPU count may be too low."""
    rejections: tuple[Pod, ...] = ()
    """The newest tenant pods that the kubelet refused with `UnexpectedAdmissionError`."""

    @property
    def free(self) -> Resources | None:
        """What the scheduler could still place here."""
        return None if self.allocatable is None else self.allocatable - self.used

    @property
    def held(self) -> bool:
        """Whether akash-ext keeps pods off it now."""
        return self.hold is not None and self.hold.in_force

    @property
    def takes_pods(self) -> bool:
        return self.ready and not self.unschedulable and not self.taints

    def suits(self, pod: Pod) -> bool:
        """Whether it has the labels that the pod needs, or had them before our cordon."""
        stripped = self.hold.labels if self.hold else {}
        return all(label in self.labels or label in stripped for label in pod.required_labels)
