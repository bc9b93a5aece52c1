"""The faults of each card, kept for a year with what a vendor wants for a return."""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.api.facts import Node
from akash_ext.hooks.tracker import Tracked
from akash_ext.kube.store import Store

FAULT = "fault"
"""The prefix in the store."""
KEEP_FAULTS = timedelta(days=365)
_MOST_FAULTS, _FAULTS_PER_CARD = 1000, 20


class Xid(Struct, frozen=True):
    code: int
    at: datetime


class CardFault(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One fault of one card, with what a vendor wants for a return."""

    at: datetime
    node: str
    pci: str
    message: str
    uuid: str | None = None
    model: str | None = None
    serial: str | None = None
    driver: str | None = None
    xids: tuple[Xid, ...] = ()
    boot_id: str | None = None
    evidence: str | None = None
    """The folder on the node that the agent saved before it ended that boot."""

    @property
    def card(self) -> str:
        return self.uuid or f"{self.node}/{self.pci}"


class FailedCards:
    """The stored card faults. Written on the loop, and safe to read from any thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._faults: dict[str, CardFault] = store.read(FAULT)
        self._noted_evidence: dict[str | None, str] = {}

    @property
    def by_card(self) -> list[list[CardFault]]:
        """Each card's faults, the oldest first."""
        by_card: dict[str, list[CardFault]] = {}
        for fault in sorted(self._faults.copy().values(), key=lambda each: each.at):
            by_card.setdefault(fault.card, []).append(fault)
        return list(by_card.values())

    def put_fault(self, tracked: Tracked, pci: str, node: Node) -> None:
        """Store a fault, or add newly known facts to it. Known facts are never removed."""
        finding, report = tracked.finding, node.agent
        known = self._faults.get(key := f"{finding.id}|{tracked.opened_at:%Y%m%dT%H%M%S}")
        card = next((each for each in report.cards if each.pci == pci), None) if report else None
        events = (e for e in (report.events if report else ()) if (e.kind, e.pci) == ("xid", pci))
        dated = {event.code: event.first_at for event in events}
        at = tracked.opened_at or tracked.first_seen
        xids = {code: dated.get(code) or at for code in finding.impact.xids or ()}
        xids |= {xid.code: xid.at for xid in known.xids} if known else {}
        uuid = finding.impact.uuid or (card and card.uuid)
        self._faults[key] = fault = CardFault(
            at=min([at, *xids.values()]),
            node=node.name or "",
            pci=pci,
            message=finding.message,
            uuid=_first(known and known.uuid, uuid),
            model=_first(known and known.model, card and card.model),
            serial=_first(known and known.serial, card and card.serial),
            driver=_first(known and known.driver, report and report.driver),
            xids=tuple(Xid(code, at) for code, at in xids.items()),
            boot_id=_first(known and known.boot_id, report and report.boot_id),
            evidence=known.evidence if known else None,
        )
        self._store.put(FAULT, key, fault)

    def note_evidence(self, node: Node) -> None:
        """Add the agent's folder of evidence to the faults of the boot that it is from."""
        order, attempt = node.reboot_order, node.reboot_attempt
        folder = attempt and attempt.evidence
        if not order or not folder or self._noted_evidence.get(node.name) == folder:
            return
        self._noted_evidence[node.name] = folder
        for key, fault in list(self._faults.items()):
            if (fault.node, fault.boot_id) == (node.name, order.boot_id):
                self._faults[key] = replace(fault, evidence=folder)
                self._store.put(FAULT, key, self._faults[key])

    def forget_old(self, now: datetime) -> None:
        recent = (fault for faults in self.by_card for fault in faults[-_FAULTS_PER_CARD:])
        young = (fault for fault in recent if now - fault.at <= KEEP_FAULTS)
        kept = set(sorted(young, key=lambda fault: fault.at)[-_MOST_FAULTS:])
        for key in [key for key, fault in self._faults.items() if fault not in kept]:
            del self._faults[key]
            self._store.put(FAULT, key, None)


def _first(*values: object) -> str | None:
    return next((value for value in values if value and isinstance(value, str)), None)
