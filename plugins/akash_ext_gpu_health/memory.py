"""The plugin's memory of a node.

It is stored as one value, so a crash never keeps half a change.
"""

from datetime import datetime, timedelta

import msgspec
from msgspec import Struct, field

from akash_ext import AgentReport, Node, Remember
from akash_ext_gpu_health.symptoms import Symptom

_NODE, _AGENT = "node", "agent"
_ENDED_KEPT = 8


class Boots(Struct, omit_defaults=True):
    """Tracks a node's boot id from the Node object and from the agent, either of which may lag."""

    current: dict[str, str] = {}
    """The current boot's id by source. A source that has not caught up is missing."""
    ended: list[str] = []
    alike: bool = False
    """Whether the sources have ever agreed. A kubelet in a container may never match the agent."""

    @property
    def name(self) -> str:
        return self.current.get(_AGENT) or self.current.get(_NODE, "")

    def update(self, node: Node) -> bool:
        """Returns whether the node has rebooted since the last call."""
        report = node.agent or AgentReport()
        agreed = node.boot_id is not None and node.boot_id == report.boot_id
        rebooted = self._record(_NODE, node.boot_id, agreed)
        # An unfamiliar id from a silent agent is more likely an old boot than a new one.
        if agreed or not report.silent or _AGENT in self.current:
            rebooted |= self._record(_AGENT, report.boot_id, agreed)
        self.alike |= agreed
        return rebooted

    def current_report(self, node: Node) -> AgentReport | None:
        """Returns the agent's report, unless it is about another boot."""
        report = node.agent
        return report if report and report.boot_id in (None, self.current.get(_AGENT)) else None

    def _record(self, source: str, boot_id: str | None, agreed: bool) -> bool:
        if not boot_id or boot_id == self.current.get(source):
            return False
        if boot_id in self.ended and not agreed:
            return False
        is_new = source in self.current or (self.alike and boot_id not in self.current.values())
        if is_new:
            ended = dict.fromkeys((*self.ended, *self.current.values()))
            self.ended = [each for each in ended if each != boot_id][-_ENDED_KEPT:]
            self.current = {}
        self.current[source] = boot_id
        return is_new


KEY = "record"
_KEEP_FOR = timedelta(days=400)


class Episode(Struct, omit_defaults=True):
    """One fault of one device, from its first symptom until a reset, a recovery or a reboot."""

    number: int = 0
    """How many earlier faults of this device have ended in this boot."""
    recovery_asked: bool = False
    was_reset: bool = False
    has_recovered: bool = False
    """Whether a good probe has ended a symptom."""
    owners: list[str] = []
    """The owners of the leases that were using the card."""
    namespaces: list[str] = []
    pods: list[str] = []
    leases: dict[str, str] = {}
    """Lease names for messages, by namespace. They are kept after a lease closes."""


class Storm(Struct, omit_defaults=True):
    """A run of GPU pods that the kubelet rejected because its GPU query failed."""

    since: datetime
    explained: bool = False
    """Whether a card's own fault accounts for the storm."""
    last_at: datetime | None = None
    """When the newest rejected pod was created."""
    last_pod: str = ""
    seen_at: datetime | None = None
    """When we first saw that pod, by our own clock."""
    bound: list[str] = []
    """The GPU pods already on the node at `seen_at`. That they run does not show a recovery."""
    common: bool = False
    """Whether many nodes were rejecting pods at the time."""
    is_untested: bool = False
    """Whether the storm is too old to cordon for, although no GPU pod has started since."""

    @property
    def fault_id(self) -> str:
        return f"storm/{self.since.isoformat()}"


class ThisBoot(Struct, omit_defaults=True):
    began: datetime | None = None
    """When the reboot was noticed; `None` for the boot that the node was in when first seen."""
    old_pods_until: datetime | None = None
    """Pods created up to this time were rejected in an earlier boot or an earlier storm."""
    severe: dict[str, Symptom] = field(default_factory=dict, name="grave")
    """Logged severe symptoms. They stay until a reset, even if the agent's report is lost."""
    reset: dict[str, int] = {}
    """By symptom key, how many of its occurrences a card reset has resolved."""
    recovered: dict[str, int] = {}
    """By symptom key, how many of its occurrences a good probe has resolved."""
    episodes: dict[str, Episode] = {}
    cards: list[str] = []
    """The PCI addresses of the cards that have been on the bus in this boot."""
    users: dict[str, str] = {}
    """The owners of the latest GPU pods, by UID. A pod may be gone before its Xid is reported."""
    rejections: dict[str, datetime] = {}
    storm: Storm | None = None
    probe_failure: str = ""
    """The last probe's failure, `failed` or `hung`. Only a good probe clears it."""
    released: bool = False
    """Whether the cordon for `replace-hardware` has been given up."""

    def ended(self, key: str) -> int:
        """Returns how many of a symptom's occurrences are resolved."""
        return max(self.reset.get(key, 0), self.recovered.get(key, 0))

    def clamp_times(self, now: datetime) -> None:
        """Moves recorded times out of the future, where they are after the clock was set back."""
        self.began = self.began and min(self.began, now)
        if self.storm and self.storm.seen_at:
            self.storm.seen_at = min(self.storm.seen_at, now)


class CountedFault(Struct, frozen=True, omit_defaults=True):
    """One fault, counted towards `replace_after_faults`."""

    id: str
    at: datetime
    device: str
    uuid: str | None = None


class Replacement(Struct, frozen=True, omit_defaults=True):
    """Hardware that should be replaced."""

    faults: tuple[CountedFault, ...] = field(name="strikes")
    uuids: tuple[str, ...] = ()
    """All the node's cards at the time."""
    owners: tuple[str, ...] = ()


class WarnedService(Struct, omit_defaults=True):
    """A service whose tenant has an Event about the node's fault."""

    pod: str
    without_pods_since: datetime | None = None


class Sign(Struct, frozen=True, omit_defaults=True):
    """An early warning about a card."""

    text: str
    until: datetime | None = None
    """When the warning expires. Without a time, it lasts until a probe shows the opposite."""


class Slot(Struct, omit_defaults=True):
    """A card in a PCI slot, with the widest links that it has had there, in any boot."""

    uuid: str | None = None
    pcie_width: int = 0
    nvlinks: int = 0
    signs: dict[str, Sign] = {}


class NodeMemory(Struct, omit_defaults=True):
    boots: Boots = field(default_factory=Boots)
    boot: ThisBoot = field(default_factory=ThisBoot)
    states: dict[str, Symptom] = {}
    """The symptoms that are states, as last reported."""
    cleared_at: datetime | None = None
    clearing: bool = False
    """Whether `clear-fault` has yet to be applied to a report."""
    cleared: dict[str, int] = {}
    """By symptom key, how many of its occurrences `clear-fault` has resolved."""
    uuids: list[str] = []
    slots: dict[str, Slot] = {}
    faults: list[CountedFault] = field(default_factory=list, name="strikes")
    replacements: dict[str, Replacement] = field(default_factory=dict, name="verdicts")
    warned: dict[str, dict[str, WarnedService]] = {}
    """By namespace and service. It survives a reboot, after which the node may reject pods."""

    def forget_fault(self, id: str) -> None:
        """Stops counting a fault towards a replacement, because it has ended by itself."""
        self.faults = [fault for fault in self.faults if fault.id != id]
        self.replacements = {
            device: replacement
            for device, replacement in self.replacements.items()
            if all(fault.id != id for fault in replacement.faults)
        }


def remember(record: NodeMemory) -> Remember:
    return Remember(KEY, msgspec.to_builtins(record), _KEEP_FOR)
