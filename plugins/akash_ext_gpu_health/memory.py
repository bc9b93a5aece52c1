"""What is remembered about a node. It is one value, so a crash never keeps half of a change."""

from datetime import datetime, timedelta

import msgspec
from msgspec import Struct, field

from akash_ext import Remember
from akash_ext_gpu_health.boots import Boots
from akash_ext_gpu_health.symptoms import Symptom

KEY = "record"
_KEEP_FOR = timedelta(days=400)


class Episode(Struct, omit_defaults=True):
    """One device's trouble within a boot."""

    number: int = 0
    """How many of its faults a reset has ended."""
    recovery_asked: bool = False
    was_reset: bool = False
    owners: list[str] = []
    """Of the leases that were on the card."""
    namespaces: list[str] = []
    pods: list[str] = []
    leases: dict[str, str] = {}
    """Their names for people, by namespace, which outlast the leases."""


class Storm(Struct, omit_defaults=True):
    since: datetime
    explained: bool = False
    """A card's fault accounts for it."""
    last_at: datetime | None = None
    """When the newest rejected pod was made."""
    last_pod: str = ""
    seen_at: datetime | None = None
    """When we first saw that pod, by our own clock."""
    bound: list[str] = []
    """The GPU pods that were on the node by then. Their running proves nothing."""
    common: bool = False
    """Many nodes were rejecting pods at the time."""


class ThisBoot(Struct, omit_defaults=True):
    began: datetime | None = None
    """When it was noticed; `None` for the boot that the node was in when first seen."""
    old_pods_until: datetime | None = None
    """When the newest pod was made that an earlier boot, or a storm that is over, has rejected."""
    grave: dict[str, Symptom] = {}
    """Logged symptoms that hold until a reset, even if the agent's report is lost."""
    reset: dict[str, int] = {}
    """By symptom, how many of its occurrences a reset has dealt with."""
    episodes: dict[str, Episode] = {}
    cards: list[str] = []
    """Those that have been on the bus."""
    rejections: dict[str, datetime] = {}
    storm: Storm | None = None
    released: bool = False
    """The cordon for worn-out hardware has been given up."""


class CountedFault(Struct, frozen=True, omit_defaults=True):
    """One fault, as counted towards new hardware."""

    id: str
    at: datetime
    device: str
    uuid: str | None = None


class Replacement(Struct, frozen=True, omit_defaults=True):
    """Hardware that should be replaced."""

    strikes: tuple[CountedFault, ...]
    uuids: tuple[str, ...] = ()
    """All the node's cards at the time."""
    owners: tuple[str, ...] = ()


class WarnedService(Struct, omit_defaults=True):
    """A service whose tenant has an Event about the node's fault."""

    pod: str
    without_pods_since: datetime | None = None


class NodeMemory(Struct, omit_defaults=True):
    boots: Boots = field(default_factory=Boots)
    boot: ThisBoot = field(default_factory=ThisBoot)
    states: dict[str, Symptom] = {}
    """The symptoms that are states, as last reported."""
    cleared_at: datetime | None = None
    clearing: bool = False
    """`clear-fault` has yet to be applied to a report."""
    cleared: dict[str, int] = {}
    """By symptom, how many of its occurrences `clear-fault` has dealt with."""
    uuids: list[str] = []
    strikes: list[CountedFault] = []
    verdicts: dict[str, Replacement] = {}
    warned: dict[str, dict[str, WarnedService]] = {}
    """By namespace and service. It outlasts a reboot, after which the node may reject pods."""


def remember(record: NodeMemory) -> Remember:
    return Remember(KEY, msgspec.to_builtins(record), _KEEP_FOR)
