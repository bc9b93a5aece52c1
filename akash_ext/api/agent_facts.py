"""The facts that come from a node's kernel and GPU driver. `facts.Node.agent` holds them."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from akash_ext.api.reboots import RebootAttempt

_Time = Annotated[datetime, Meta(tz=True)]
OomScope = Literal["limit", "node"]


class OomKill(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The kernel has killed a process of a container for lack of memory."""

    pod_uid: str
    """Empty, as is `container_id`, where a saved log names no pod."""
    container_id: str
    scope: OomScope = "limit"
    """Whose memory ran out: the pod's own, or the node's."""
    at: _Time | None = None
    """When the latest kill happened, to within a minute."""
    whole_container: bool = False
    """The kernel killed all of the container's processes, as it does by default on cgroup v2."""


GpuEventKind = Literal[
    "xid",  # `code` is the Xid
    "earlier-xid",  # another Xid names `code` as its cause
    "sxid",  # `code` is the SXid and `pci` the NVSwitch
    "off-bus",  # the driver says that the card is gone, without an Xid
    "init-failed",  # RmInitAdapter
    "hang",  # an AMD job timed out; tenant code can cause it
    "reset-failed",
    "reset-succeeded",
    "memory-fault",  # uncorrectable, without an Xid
    "probe-error",  # `nvidia-smi` or NVML failed; `code` is NVML's where it is known
    "link-failed",  # an uncorrected PCIe error has reached the card
    "port-failed",  # a fatal PCIe error; `pci` is the port, which may lead to no GPU
    "bar-unassigned",  # `code` is the BAR, of a GPU's size; `pci` may be another device
    "bind-failed",  # the driver did not take the card when it was loaded
    "version-mismatch",  # a program and the kernel module differ; tenant code can cause it
    "fabric-failed",  # the fabric manager's word; with `pci`, an SXid of that NVSwitch
]
GpuEventCause = Literal[
    "pcie",  # it came within a minute of a fatal PCIe error
    "no-handle",  # NVML started, and could not open one card
    "no-address-space",
    "unsupported",
    "needs-open-module",
    "other-driver",
    "no-switch",
    "topology",
]


class GpuEvent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All log lines of one kind and code about one device, folded into one."""

    kind: GpuEventKind
    pci: str | None = None
    """Domain, bus and device, as in `0000:a1:00`."""
    code: int | None = None
    fatal: bool | None = None
    """Whether the driver (SXids, Xids 144 to 150) or the kernel (PCIe errors) calls it fatal."""
    recovery_action: int | None = None
    """The number after `to` in the latest Xid 154."""
    cause: GpuEventCause | None = None
    versions: tuple[str, ...] = ()
    """For a mismatch: the program's version, then the kernel module's, where logged."""
    count: int = 1
    first_at: _Time | None = None
    last_at: _Time | None = None


SAMPLES = 10
_SLOWDOWNS = ("hw-slowdown", "hw-thermal", "hw-power-brake", "sw-thermal")


class GpuTelemetry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A card's readings in the latest NVML probe. `None` is a reading that the card does not give.

    Rates and `slowdowns` cover the agent's last 10 samples, which are a minute or more apart.
    """

    celsius: int | None = None
    max_celsius: int | None = None
    """The temperature above which the card slows itself down."""
    is_idle: bool = False
    """It is in a power-saving performance state."""
    throttle_reasons: tuple[str, ...] = ()
    """Any of `power-cap`, `sw-thermal`, `hw-slowdown`, `hw-thermal` and `hw-power-brake`."""
    slowdowns: Mapping[str, int] = {}
    """For each of those but `power-cap`, how many samples had it."""
    pcie_width: int | None = None
    pcie_generation: int | None = None
    """The highest that both card and slot support. An idle link runs slower."""
    pcie_replays: int | None = None
    pcie_replays_per_minute: float | None = None
    nvlinks_up: int | None = None
    nvlink_errors: int | None = None
    """Replays and recoveries, on all links."""
    nvlink_errors_per_minute: float | None = None
    corrected_errors: int | None = None
    """Corrected memory errors since the driver was loaded."""

    @property
    def slowed_by(self) -> list[str]:
        """The throttle reasons that are about heat or the power supply."""
        return [reason for reason in self.throttle_reasons if reason in _SLOWDOWNS]


class GpuCard(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A card that the agent sees now or remembers."""

    pci: str
    vendor: Literal["nvidia", "amd"] = "nvidia"
    uuid: str | None = None
    model: str | None = None
    serial: str | None = None
    presence: Literal["present", "unreachable", "absent"] = "present"
    """`unreachable`: listed, but its PCI config space is all ones. `absent`: only remembered."""
    probe_error: int | None = None
    """NVML's error code for this card in the latest probe."""
    recovery_action: int | None = None
    """What the driver asks for in the latest probe, numbered as in Xid 154."""
    remap_pending: bool = False
    remap_failed: bool = False
    uncorrected_errors: int = 0
    """Uncorrected memory errors since the driver was loaded."""
    sram_worn: bool = False
    """Its SRAM errors are over NVIDIA's threshold for a return."""
    readings_failed: bool = False
    """It answers, but with errors in place of some readings."""
    fabric: Literal["waiting", "failed"] | None = None
    """Set if it should have joined an NVLink fabric, and has not."""
    telemetry: GpuTelemetry | None = None
    pod_uids: tuple[str, ...] = ()
    """Pods that the kubelet gave it to. They may be gone: match them to live pods."""


_DRIVER_PROGRAM = re.compile(r"\bnvidia-(?:smi|bug-report\.sh)\b")
_DRIVER_SERVICE = re.compile(
    r"(?:systemctl status|journalctl -u) nvidia-fabricmanager|modprobe nvidia"
)
_DRIVER_LOG = "kubectl -n gpu-operator logs -l app.kubernetes.io/component=nvidia-driver --prefix"


class AgentReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Everything seen on one node since it booted."""

    boot_id: str | None = None
    driver: str | None = None
    """The driver's version."""
    driver_root: str | None = None
    """Where on the node the driver was last found: `/`, or the GPU Operator's driver container."""
    events: tuple[GpuEvent, ...] = ()
    cards: tuple[GpuCard, ...] = ()
    oom_kills: tuple[OomKill, ...] = ()
    """The kills in the 30 containers that were hit last."""
    probe: Literal["off", "ok", "failed", "hung"] = "off"
    """How the latest NVML or `nvidia-smi` run went as a whole."""
    probed_at: _Time | None = None
    """When that run began."""
    lost_records: int = 0
    """Kernel log records overwritten before they were read."""
    problems: tuple[str, ...] = ()
    """Readers of the agent that do not work, each with its cause."""
    silent: bool = False
    """The heartbeat has stopped: what is reported stays true, but nothing newer is known."""
    can_reboot: bool = False
    """`reboot-node` is allowed, and the agent has a command for it."""
    reboot_attempt: RebootAttempt | None = None

    @property
    def logged_off_the_bus(self) -> set[str]:
        """The addresses of the cards that have fallen off the bus, by the kernel log."""
        lines = (e for e in self.events if e.kind == "off-bus" or (e.kind, e.code) == ("xid", 79))
        return {event.pci for event in lines if event.pci}

    @property
    def lost_cards(self) -> set[str]:
        """The addresses of the cards that are lost by the PCI bus, or by both the log and NVML.

        A workload may be able to make NVML fail, so its "GPU is lost" alone does not count.
        """
        logged = self.logged_off_the_bus
        return {
            card.pci
            for card in self.cards
            if card.presence != "present" or (card.pci in logged and card.probe_error in (15, 999))
        }

    @property
    def follows_kernel_log(self) -> bool:
        """Whether the agent is reading the kernel log now, and has missed none of it."""
        unreadable = any(problem.startswith("kernel log") for problem in self.problems)
        return not (self.silent or self.lost_records or unreadable)

    @property
    def probe_problem(self) -> str | None:
        """Why the node's NVIDIA cards cannot be probed. `None` also if probes are turned off."""
        causes = (each.partition(": ") for each in self.problems)
        return next((cause for reader, _, cause in causes if reader == "probe"), None)

    def adapt_commands(self, advice: str) -> str:
        """Rewrites the NVIDIA commands in a text for a node whose driver runs in a container."""
        if self.driver_root in (None, "/"):
            return advice
        advice = _DRIVER_PROGRAM.sub(lambda name: f"chroot {self.driver_root} {name[0]}", advice)
        return _DRIVER_SERVICE.sub(_DRIVER_LOG, advice)
