"""The facts that come from a node's kernel and GPU driver. `facts.Node.agent` holds them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

OomScope = Literal["limit", "node"]


class OomKill(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The kernel has killed a process of a container for lack of memory."""

    pod_uid: str
    container_id: str
    scope: OomScope = "limit"
    """Whose memory ran out: the pod's own, or the node's."""
    at: datetime | None = None
    """Of the latest, to within a minute."""


GpuEventKind = Literal[
    "xid",  # `code` is the Xid
    "sxid",  # `code` is the SXid and `pci` the NVSwitch
    "off-bus",  # the driver says that the card is gone, without an Xid
    "init-failed",  # RmInitAdapter
    "hang",  # an AMD job timed out; tenant code can cause it
    "reset-failed",
    "reset-succeeded",
    "memory-fault",  # uncorrectable, without an Xid
    "probe-error",  # saved `nvidia-smi` output; `code` is NVML's where the text names one
]


class GpuEvent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All log lines of one kind and code about one device, folded into one."""

    kind: GpuEventKind
    pci: str | None = None
    """Domain, bus and device, as in `0000:a1:00`."""
    code: int | None = None
    fatal: bool | None = None
    """The driver's own word, on SXids and on Xids 144 to 150."""
    recovery_action: int | None = None
    """The number after `to` in the latest Xid 154."""
    count: int = 1
    first_at: datetime | None = None
    last_at: datetime | None = None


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
    pod_uids: tuple[str, ...] = ()
    """Pods that the kubelet gave it to. They may be gone: match them to live pods."""


class AgentReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Everything seen on one node since it booted."""

    boot_id: str | None = None
    driver: str | None = None
    """Its version."""
    events: tuple[GpuEvent, ...] = ()
    cards: tuple[GpuCard, ...] = ()
    oom_kills: tuple[OomKill, ...] = ()
    """In the 30 containers that were hit last."""
    probe: Literal["off", "ok", "failed", "hung"] = "off"
    """How the latest NVML or `nvidia-smi` run went as a whole."""
    probed_at: datetime | None = None
    """When that run began."""
    lost_records: int = 0
    """Kernel log records overwritten before they were read."""
    problems: tuple[str, ...] = ()
    """Readers of the agent that do not work, each with its cause."""
    silent: bool = False
    """The heartbeat has stopped: what is reported stays true, but nothing newer is known."""
