"""The cards of this node: what the bus lists, what was there before, and what probes say."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.agent.checkpoint import Users
from akash_ext.agent.memory import KnownCard
from akash_ext.agent.sysfs import ListedCard
from akash_ext.api.agent_facts import AgentReport, GpuCard

MAX_CARDS = 64
MAX_WITNESSES = 16
MAX_PODS = 24
FORGET_ABSENT_AFTER = timedelta(days=7)


def known_from(report: AgentReport) -> dict[str, KnownCard]:
    """As much as a report can tell when the memory beside it is lost. A scan fills in the rest."""
    return {
        card.pci: KnownCard(
            vendor=card.vendor,
            uuid=card.uuid,
            model=card.model,
            serial=card.serial,
            listed=card.presence != "present",
            witnesses=card.pod_uids[:MAX_WITNESSES],
        )
        for card in report.cards
    }


def _copy_identity(source: KnownCard, target: KnownCard) -> None:
    target.uuid, target.model, target.serial = source.uuid, source.model, source.serial


class Cards:
    def __init__(self, known: dict[str, KnownCard], reported: Iterable[GpuCard] = ()) -> None:
        self.known = known
        self.users: Users = {}
        self._probed = {card.pci: card for card in reported}
        self._unreachable = {p for p, c in self._probed.items() if c.presence == "unreachable"}

    def after_reboot(self) -> "Cards":
        return Cards({p: replace(c, witnesses=()) for p, c in self.known.items() if c.listed})

    def report(self) -> tuple[GpuCard, ...]:
        return tuple(map(self._describe, sorted(self.known)))

    def would_lose(self, listed: dict[str, ListedCard]) -> bool:
        """Whether this scan shows the loss of a card that is not yet reported as lost."""
        silent = {pci for pci, card in listed.items() if not card.answers}
        return bool(silent - self._unreachable) or any(
            not self.known[pci].absent_since for pci in self._missing(listed)
        )

    def note_scan(self, listed: dict[str, ListedCard], now: datetime) -> None:
        missing = self._missing(listed)
        newcomers = [p for p in listed if p not in self.known or not self.known[p].listed]
        # Moving a card, or any change that renumbers the bus, swaps old addresses for new ones.
        for pci in missing[: len(newcomers)]:
            del self.known[pci]
        for pci in missing[len(newcomers) :]:
            self._note_absent(pci, now)
        for pci, seen in listed.items():
            if card := self._card(pci):
                card.vendor, card.listed, card.absent_since = seen.vendor, True, None
        silent = {pci for pci, card in listed.items() if not card.answers}
        for pci in silent - self._unreachable:
            self.note_witnesses(pci)
        self._unreachable = silent

    def note_identity(self, seen: GpuCard) -> None:
        """Model and serial go with the UUID, and stay when a card can no longer tell them."""
        if not (card := self._card(seen.pci)):
            return
        if seen.uuid and seen.uuid != card.uuid:
            self._put_in_slot(card, seen.uuid)
        card.model, card.serial = seen.model or card.model, seen.serial or card.serial

    def _put_in_slot(self, slot: KnownCard, uuid: str) -> None:
        displaced = replace(slot)
        if left := next((other for other in self.known.values() if other.uuid == uuid), None):
            _copy_identity(left, slot)
            # If the slot that it left is absent, the card that is really gone is the displaced one.
            _copy_identity(displaced if left.absent_since else KnownCard(), left)
        elif slot.uuid:
            _copy_identity(KnownCard(), slot)
        slot.uuid = uuid

    def note_probe(self, answers: Iterable[GpuCard], unplaced_errors: list[int]) -> bool:
        """False if the errors of cards that gave no address cannot be put down to known cards."""
        self._probed = {card.pci: card for card in answers}
        self._forget_absent_if_all_are_new()
        unheard = [pci for pci in self._nvidia_cards() if pci not in self._probed]
        if placed := len(unheard) == len(unplaced_errors):
            for pci, error in zip(unheard, unplaced_errors, strict=True):
                self._probed[pci] = GpuCard(pci=pci, probe_error=error)
        for pci, card in self._probed.items():
            self.note_identity(card)
            if card.probe_error or card.recovery_action or card.remap_pending or card.remap_failed:
                self.note_witnesses(pci)
        return placed or not unplaced_errors

    def note_witnesses(self, pci: str | None) -> None:
        """Keep the card's present users, whom the kubelet forgets once their pods have ended."""
        if pci and (card := self.known.get(pci)):
            pods = dict.fromkeys((*card.witnesses, *self._users_of(pci)))
            card.witnesses = tuple(pods)[-MAX_WITNESSES:]

    def _card(self, pci: str) -> KnownCard | None:
        if pci not in self.known and len(self.known) < MAX_CARDS:
            self.known[pci] = KnownCard()
        return self.known.get(pci)

    def _missing(self, listed: dict[str, ListedCard]) -> list[str]:
        return [pci for pci, card in self.known.items() if card.listed and pci not in listed]

    def _note_absent(self, pci: str, now: datetime) -> None:
        card = self.known[pci]
        if not card.absent_since:
            self.note_witnesses(pci)
            card.absent_since = now
        elif now - card.absent_since > FORGET_ABSENT_AFTER:
            del self.known[pci]

    def _forget_absent_if_all_are_new(self) -> None:
        """Another machine has taken the node's name, and may well have fewer cards."""
        before = {card.uuid for card in self.known.values() if card.uuid}
        found = {card.uuid for card in self._probed.values() if card.uuid}
        replaced = any(self.known[pci].uuid for pci in self._probed if pci in self.known)
        if replaced and found and before.isdisjoint(found):
            self.known = {pci: card for pci, card in self.known.items() if not card.absent_since}

    def _nvidia_cards(self) -> list[str]:
        """In the order of their addresses, which is how NVML numbers them."""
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
            pod_uids=tuple(dict.fromkeys((*card.witnesses, *self._users_of(pci))))[:MAX_PODS],
        )
