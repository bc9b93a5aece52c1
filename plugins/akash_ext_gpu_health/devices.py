"""The symptoms of one device taken together, and who was using it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from akash_ext import AgentReport, Cluster, GpuCard, Node
from akash_ext_gpu_health.memory import Episode, ThisBoot
from akash_ext_gpu_health.recovery import asks_for_recovery
from akash_ext_gpu_health.symptoms import Symptom
from akash_ext_gpu_health.wording import lease_name
from akash_ext_gpu_health.xid_table import FaultClass

_PODS_KEPT = 24
_GRAVITY = {name: rank for rank, name in enumerate(get_args(FaultClass))}


class Device(Struct, frozen=True):
    pci: str
    """Empty for evidence that names no device."""
    card: GpuCard | None
    symptoms: tuple[Symptom, ...]
    """The gravest first."""
    episode: Episode

    @property
    def is_faulty(self) -> bool:
        return self.symptoms[0].is_fault

    @property
    def is_grave(self) -> bool:
        return self.symptoms[0].is_grave

    @property
    def began(self) -> datetime | None:
        """When its fault first showed. An earlier, lesser symptom does not count."""
        own = (s for s in self.symptoms if s.is_fault and s.is_grave == self.is_grave)
        return min((symptom.first_at for symptom in own if symptom.first_at), default=None)

    @property
    def uuid(self) -> str | None:
        return self.card.uuid if self.card else None

    @property
    def name(self) -> str:
        """Empty for the node's software."""
        part = self.symptoms[0].part
        return f"{part} {self.pci}" if self.pci else part and f"a {part}"


def group_by_device(
    symptoms: Iterable[Symptom], boot: ThisBoot, report: AgentReport | None
) -> list[Device]:
    cards = {card.pci: card for card in report.cards} if report else {}
    grouped = defaultdict(list)
    for symptom in sorted(symptoms, key=_gravest_first):
        grouped[symptom.device].append(symptom)
    return [
        Device(pci, cards.get(pci), tuple(own), boot.episodes.get(pci, Episode()))
        for pci, own in sorted(grouped.items())
    ]


def note_episode(device: Device, boot: ThisBoot, node: Node, cluster: Cluster) -> None:
    episode = device.episode
    if not device.is_faulty:
        if episode.was_reset:
            boot.episodes[device.pci] = Episode(number=episode.number + 1)
        return
    boot.episodes[device.pci] = episode
    episode.recovery_asked |= any(map(asks_for_recovery, device.symptoms))
    users = device.card.pod_uids if device.card else ()
    pods = [pod for pod in node.lease_pods if pod.uid in users]
    names = (f"{pod.namespace}/{pod.name}" for pod in pods)
    episode.pods = list(dict.fromkeys((*episode.pods, *names)))[:_PODS_KEPT]
    namespaces = {pod.namespace for pod in pods}
    owners = {lease.owner for name in namespaces if (lease := cluster.leases.get(name))}
    episode.namespaces = sorted({*episode.namespaces, *namespaces})
    episode.leases |= {
        name: lease_name(name, cluster.leases.get(name))
        for name in episode.namespaces
        if name in cluster.leases or name not in episode.leases
    }
    episode.owners = sorted({*episode.owners, *owners})


def no_gpu_pod_can_start(devices: Iterable[Device], report: AgentReport | None) -> bool:
    """NVIDIA's device plugin queries every card to hand out one, so one lost card fails all."""
    broken = {device.pci: device for device in devices if device.is_grave}
    cards = report.cards if report else ()
    if cards and all(card.pci in broken for card in cards):
        return True
    return any(
        symptom.lost and symptom.is_grave and not (device.card and device.card.vendor == "amd")
        for device in broken.values()
        for symptom in device.symptoms
    )


def beyond_doubt(devices: Iterable[Device], report: AgentReport | None) -> Iterator[Device]:
    """A probe can fail for a passing cause, and a silent agent would not tell of a recovery."""
    heard = report is not None and not report.silent
    for device in devices:
        if sure := [s for s in device.symptoms if s.logged or (heard and s.kind != "probe")]:
            yield replace(device, symptoms=tuple(sure))


def _gravest_first(symptom: Symptom) -> tuple[bool, int, bool, str]:
    return not symptom.is_grave, -_GRAVITY[symptom.fault_class], symptom.kind != "xid", symptom.key
