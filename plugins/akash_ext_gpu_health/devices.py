"""Symptoms grouped by device, and the leases that were using each device."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from akash_ext import AgentReport, Cluster, GpuCard, Node
from akash_ext_gpu_health.active_symptoms import asks_for_recovery
from akash_ext_gpu_health.meanings import FaultClass
from akash_ext_gpu_health.memory import Episode, ThisBoot
from akash_ext_gpu_health.symptoms import Symptom

_PODS_KEPT, _GONE_PODS_KEPT = 24, 16
_SEVERITY = {name: rank for rank, name in enumerate(get_args(FaultClass))}


class Device(Struct, frozen=True):
    pci: str
    """Empty for evidence that names no device."""
    card: GpuCard | None
    symptoms: tuple[Symptom, ...]
    """Most severe first."""
    episode: Episode

    @property
    def is_faulty(self) -> bool:
        return self.symptoms[0].is_fault

    @property
    def is_severe(self) -> bool:
        return self.symptoms[0].is_severe

    @property
    def depends_on_probes(self) -> bool:
        """Whether the fault is severe only because of a probe, so that a good one ends it."""
        severe = [symptom for symptom in self.symptoms if symptom.is_severe]
        return bool(severe) and all(each.confirmed or each.kind == "probe" for each in severe)

    @property
    def only_asks_for_recovery(self) -> bool:
        """Whether all severe symptoms are reset or reboot requests, which a tenant can cause."""
        severe = [symptom for symptom in self.symptoms if symptom.is_severe]
        return bool(severe) and all(map(asks_for_recovery, severe))

    @property
    def began(self) -> datetime | None:
        """When the fault first showed. An earlier, less severe symptom does not count."""
        own = (s for s in self.symptoms if s.is_fault and s.is_severe == self.is_severe)
        return min((symptom.first_at for symptom in own if symptom.first_at), default=None)

    @property
    def uuid(self) -> str | None:
        return self.card.uuid if self.card else None

    @property
    def name(self) -> str:
        """The device's name in messages.

        It is empty if the symptoms are about the node's software.
        """
        part = self.symptoms[0].part
        return f"{part} {self.pci}" if self.pci else part and f"a {part}"


def group_by_device(
    symptoms: Iterable[Symptom], boot: ThisBoot, report: AgentReport | None
) -> list[Device]:
    cards = {card.pci: card for card in report.cards} if report else {}
    grouped = defaultdict(list)
    for symptom in sorted(symptoms, key=_most_severe_first):
        grouped[symptom.device].append(symptom)
    return [
        Device(pci, cards.get(pci), tuple(own), boot.episodes.get(pci, Episode()))
        for pci, own in sorted(grouped.items())
    ]


def record_users(boot: ThisBoot, node: Node, cluster: Cluster) -> None:
    present = {
        pod.uid: lease.owner
        for pod in node.lease_pods
        if pod.requests.gpu and pod.admitted and (lease := cluster.leases.get(pod.namespace))
    }
    if not present.keys() <= boot.users.keys():
        gone = [(uid, owner) for uid, owner in boot.users.items() if uid not in present]
        boot.users = dict(gone[-_GONE_PODS_KEPT:]) | present


def record_episode(device: Device, boot: ThisBoot, node: Node, cluster: Cluster) -> None:
    """Records which pods and leases use a faulty device, or starts a new episode once it works."""
    episode = device.episode
    if not device.is_faulty:
        if episode.was_reset or episode.has_recovered:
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
    owners.update(boot.users[uid] for uid in users if uid in boot.users)
    episode.namespaces = sorted({*episode.namespaces, *namespaces})
    episode.leases |= {
        name: short_lease_name(cluster, name)
        for name in episode.namespaces
        if name in cluster.leases or name not in episode.leases
    }
    episode.owners = sorted({*episode.owners, *owners})


def short_lease_name(cluster: Cluster, namespace: str) -> str:
    """Returns `Cluster.lease_name`, cut short where a saved file has only the namespace's hash."""
    if cluster.leases.get(namespace) or len(namespace) < 16:
        return cluster.lease_name(namespace)
    return f"{namespace[:8]}.."


def no_gpu_pod_can_start(devices: Iterable[Device], report: AgentReport | None) -> bool:
    """Returns whether all cards are broken, or any NVIDIA card is lost.

    NVIDIA's device plugin queries every card to allocate one, so one lost card fails them all.
    """
    broken = {device.pci: device for device in devices if device.is_severe}
    cards = report.cards if report else ()
    if cards and all(card.pci in broken for card in cards):
        return True
    return any(
        symptom.lost and symptom.is_severe and not (device.card and device.card.vendor == "amd")
        for device in broken.values()
        for symptom in device.symptoms
    )


def with_certain_symptoms(
    devices: Iterable[Device], report: AgentReport | None
) -> Iterator[Device]:
    """Yields the devices with only their certain symptoms.

    A probe can fail for a transient reason, and a silent agent would not report a recovery.
    """
    reporting = report is not None and not report.silent
    for device in devices:
        if sure := [s for s in device.symptoms if s.logged or (reporting and s.kind != "probe")]:
            yield replace(device, symptoms=tuple(sure))


def _most_severe_first(symptom: Symptom) -> tuple[bool, int, bool, str]:
    return (
        not symptom.is_severe,
        -_SEVERITY[symptom.fault_class],
        symptom.kind != "xid",
        symptom.key,
    )
