"""Tracks the node's GPUs: which are on the PCI bus, which are lost, and which pods use them."""

import os
import re
import time
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from akash_ext.agent import clock
from akash_ext.agent.checkpoint import Users
from akash_ext.agent.memory import KnownCard, Vendor
from akash_ext.api.agent_facts import AgentReport, GpuCard
from akash_ext.sources.gpus.identity import PCI, pci_address

_GPU_CLASSES: dict[tuple[bytes, bytes], Vendor] = {
    (b"0x10de", b"0x0300"): "nvidia",
    (b"0x10de", b"0x0302"): "nvidia",
    (b"0x1002", b"0x0300"): "amd",
    (b"0x1002", b"0x0302"): "amd",
    # Instinct cards call themselves "other display controller" or "processing accelerator".
    (b"0x1002", b"0x0380"): "amd",
    (b"0x1002", b"0x1200"): "amd",
}
# A lost card's vendor and device id. Reading more would cost more bus transactions.
_LOST = b"\xff" * 4

MAX_CARDS = 48
MAX_AFFECTED_PODS = 16
MAX_PODS = 24
FORGET_ABSENT_SECONDS = 7 * 24 * 3600


class ListedCard(NamedTuple):
    vendor: Vendor
    answers: bool


class PciBus:
    """Lists the GPUs in sysfs, and whether each still responds. Needs no driver."""

    def __init__(self, sysfs: str) -> None:
        self.folder = os.path.join(sysfs, "bus/pci/devices")
        # Devices that are not GPUs. A server has hundreds, and rereading them at every scan would
        # be most of the agent's load.
        self._others: set[tuple[str, int]] = set()

    def scan(self) -> dict[str, ListedCard]:
        """Returns the GPUs by address. Raises `OSError` if the bus or a card cannot be read."""
        with os.scandir(self.folder) as listing:
            devices = {(entry.name, entry.inode()) for entry in listing}
        self._others &= devices
        cards = {}
        for device in sorted(devices - self._others):
            try:
                card = self._read(device[0])
            except (FileNotFoundError, EOFError):
                continue  # the device is being added or removed
            if card:
                cards[pci_address(device[0])] = card
            else:
                self._others.add(device)
        return cards

    def _read(self, name: str) -> ListedCard | None:
        path = os.path.join(self.folder, name)
        # A virtual function comes and goes, and its vendor id always reads as all ones.
        if not re.fullmatch(PCI, name) or os.path.lexists(f"{path}/physfn"):
            return None
        identity = _head(f"{path}/vendor", 6), _head(f"{path}/class", 6)
        if not all(identity):
            raise EOFError
        vendor = _GPU_CLASSES.get(identity)
        return ListedCard(vendor, _answers(path)) if vendor else None


def _answers(path: str) -> bool:
    # Reading the config space would wake a card that has been powered down.
    if _optional_head(f"{path}/power/runtime_status", 9) == b"suspended":
        return True
    return _optional_head(f"{path}/config", len(_LOST)) != _LOST


def _optional_head(path: str, size: int) -> bytes:
    try:
        return _head(path, size)
    except FileNotFoundError:
        return b""


def _head(path: str, size: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(size)


def cards_from_report(report: AgentReport) -> dict[str, KnownCard]:
    """Rebuilds the known cards from a report when the memory is lost. A scan adds the rest."""
    return {
        card.pci: KnownCard(
            vendor=card.vendor,
            uuid=card.uuid,
            model=card.model,
            serial=card.serial,
            listed=card.presence != "present",
            affected_pods=card.pod_uids[:MAX_AFFECTED_PODS],
        )
        for card in report.cards
    }


def _copy_identity(source: KnownCard, target: KnownCard) -> None:
    target.uuid, target.model, target.serial = source.uuid, source.model, source.serial


class Cards:
    """The node's cards, combined from bus scans, probes, log lines and earlier boots."""

    def __init__(self, known: dict[str, KnownCard], reported: Iterable[GpuCard] = ()) -> None:
        self.known = known
        self.users: Users = {}
        self._probed = {card.pci: card for card in reported}
        self._unreachable = {p for p, c in self._probed.items() if c.presence == "unreachable"}
        self._forget_at = {
            pci: clock.to_monotonic(card.absent_since) + FORGET_ABSENT_SECONDS
            for pci, card in known.items()
            if card.absent_since
        }

    def after_reboot(self) -> "Cards":
        return Cards({p: replace(c, affected_pods=()) for p, c in self.known.items() if c.listed})

    def report(self) -> tuple[GpuCard, ...]:
        return tuple(map(self._describe, sorted(self.known)))

    @property
    def has_nvidia(self) -> bool:
        return bool(self._nvidia_cards())

    def would_lose(self, listed: dict[str, ListedCard]) -> bool:
        """Returns whether the scan shows a lost card that is not yet reported as lost."""
        unreachable = {pci for pci, card in listed.items() if not card.answers}
        return bool(unreachable - self._unreachable) or any(
            not self.known[pci].absent_since for pci in self._missing(listed)
        )

    def note_scan(self, listed: dict[str, ListedCard], now: datetime) -> None:
        missing = self._missing(listed)
        added = [p for p in listed if p not in self.known or not self.known[p].listed]
        # Moving a card, or any change that renumbers the bus, swaps old addresses for new ones.
        for pci in missing[: len(added)]:
            del self.known[pci]
        for pci in missing[len(added) :]:
            self._note_absent(pci, now)
        for pci, seen in listed.items():
            if card := self._card(pci):
                card.vendor, card.listed, card.absent_since = seen.vendor, True, None
        unreachable = {pci for pci, card in listed.items() if not card.answers}
        for pci in unreachable - self._unreachable:
            self.note_affected_pods(pci)
        self._unreachable = unreachable

    def note_identity(self, seen: GpuCard) -> None:
        """Records a card's identity. Model and serial follow the UUID, and outlive a failure."""
        if not (card := self._card(seen.pci)):
            return
        if seen.uuid and seen.uuid != card.uuid:
            self._assign_uuid(card, seen.uuid)
        card.model, card.serial = seen.model or card.model, seen.serial or card.serial

    def _assign_uuid(self, slot: KnownCard, uuid: str) -> None:
        displaced = replace(slot)
        if old_slot := next((other for other in self.known.values() if other.uuid == uuid), None):
            _copy_identity(old_slot, slot)
            # If the card's old slot is absent, the card that is really gone is the displaced one.
            _copy_identity(displaced if old_slot.absent_since else KnownCard(), old_slot)
        elif slot.uuid:
            _copy_identity(KnownCard(), slot)
        slot.uuid = uuid

    def note_probe(self, answers: Iterable[GpuCard], unaddressed_errors: list[int]) -> bool:
        """Records a probe. Returns False if errors without an address match no known cards."""
        self._probed = {card.pci: card for card in answers}
        self._forget_absent_if_all_are_new()
        unanswered = [pci for pci in self._nvidia_cards() if pci not in self._probed]
        if matched := len(unanswered) == len(unaddressed_errors):
            for pci, error in zip(unanswered, unaddressed_errors, strict=True):
                self._probed[pci] = GpuCard(pci=pci, probe_error=error)
        for pci, card in self._probed.items():
            self.note_identity(card)
            if card.probe_error or card.recovery_action or card.remap_pending or card.remap_failed:
                self.note_affected_pods(pci)
        return matched or not unaddressed_errors

    def note_affected_pods(self, pci: str | None) -> None:
        """Remembers the pods that use the card now, since the kubelet forgets ended pods."""
        if pci and (card := self.known.get(pci)):
            pods = dict.fromkeys((*card.affected_pods, *self._users_of(pci)))
            card.affected_pods = tuple(pods)[-MAX_AFFECTED_PODS:]

    def _card(self, pci: str) -> KnownCard | None:
        if pci not in self.known and len(self.known) < MAX_CARDS:
            self.known[pci] = KnownCard()
        return self.known.get(pci)

    def _missing(self, listed: dict[str, ListedCard]) -> list[str]:
        return [pci for pci, card in self.known.items() if card.listed and pci not in listed]

    def _note_absent(self, pci: str, now: datetime) -> None:
        card = self.known[pci]
        if not card.absent_since:
            self.note_affected_pods(pci)
            card.absent_since = now
            self._forget_at[pci] = time.monotonic() + FORGET_ABSENT_SECONDS
        elif time.monotonic() > self._forget_at[pci]:
            del self.known[pci], self._forget_at[pci]

    def _forget_absent_if_all_are_new(self) -> None:
        """Forgets absent cards if another machine, maybe with fewer cards, has the node's name."""
        before = {card.uuid for card in self.known.values() if card.uuid}
        found = {card.uuid for card in self._probed.values() if card.uuid}
        replaced = any(self.known[pci].uuid for pci in self._probed if pci in self.known)
        if replaced and found and before.isdisjoint(found):
            self.known = {pci: card for pci, card in self.known.items() if not card.absent_since}

    def _nvidia_cards(self) -> list[str]:
        """Returns the NVIDIA cards sorted by address, which is the order of NVML's indexes."""
        cards = self.known.items()
        return sorted(
            pci for pci, card in cards if card.vendor == "nvidia" and not card.absent_since
        )

    def _users_of(self, pci: str) -> list[str]:
        card, names = self.known[pci], [pci]
        if card.uuid:
            names.append(card.uuid)
        if card.listed and pci in (numbered := self._nvidia_cards()):
            names.append(str(numbered.index(pci)))
        return [pod for name in names for pod in self.users.get(name, ())]

    def _describe(self, pci: str) -> GpuCard:
        card = self.known[pci]
        lost = pci in self._unreachable
        return replace(
            self._probed.get(pci) or GpuCard(pci=pci),
            vendor=card.vendor,
            uuid=card.uuid,
            model=card.model,
            serial=card.serial,
            presence="absent" if card.absent_since else "unreachable" if lost else "present",
            pod_uids=tuple(dict.fromkeys((*card.affected_pods, *self._users_of(pci))))[:MAX_PODS],
        )
