"""What is kept when it is over: incidents for 90 days, and cards' faults for a year."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import Struct

from akash_ext.alerts.incident import Incident
from akash_ext.api.facts import Node
from akash_ext.hooks.tracker import Tracked
from akash_ext.kube.store import Store

STORY, FAULT = "story", "fault"
"""Prefixes in the store, where `incident` has been the tracker's since format 1."""
KEEP_INCIDENTS, KEEP_FAULTS = timedelta(days=90), timedelta(days=365)
_MOST_INCIDENTS, _MOST_FAULTS, _FAULTS_PER_CARD = 1000, 1000, 20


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

    @property
    def card(self) -> str:
        return self.uuid or f"{self.node}/{self.pci}"


class Record:
    """Written on the loop, and safe to read from any thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._incidents: dict[str, Incident] = store.read(STORY)
        self._faults: dict[str, CardFault] = store.read(FAULT)

    @property
    def incidents(self) -> list[Incident]:
        """Open and closed, the oldest first."""
        return sorted(self._incidents.copy().values(), key=lambda each: each.opened_at)

    @property
    def cards(self) -> list[list[CardFault]]:
        """Each card's faults, the oldest first."""
        by_card: dict[str, list[CardFault]] = {}
        for fault in sorted(self._faults.copy().values(), key=lambda each: each.at):
            by_card.setdefault(fault.card, []).append(fault)
        return list(by_card.values())

    def put(self, incident: Incident) -> None:
        self._incidents[incident.id] = incident
        self._store.put(STORY, incident.id, incident)

    def remove(self, id: str) -> None:
        if self._incidents.pop(id, None):
            self._store.put(STORY, id, None)

    def put_fault(self, tracked: Tracked, pci: str, node: Node) -> None:
        """Called again as more is learnt. What was known of the card is never forgotten."""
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
        )
        self._store.put(FAULT, key, fault)

    def forget_old(self, now: datetime) -> None:
        """Where there are too many incidents, the critical ones are the last to go."""
        closed = {id: each.closed_at for id, each in self._incidents.items() if each.closed_at}
        kept = [id for id, at in closed.items() if now - at <= KEEP_INCIDENTS]
        kept.sort(key=lambda id: (self._incidents[id].severity == "critical", closed[id]))
        for id in closed.keys() - set(kept[-_MOST_INCIDENTS:]):
            self.remove(id)
        recent = (fault for faults in self.cards for fault in faults[-_FAULTS_PER_CARD:])
        young = _newest((fault for fault in recent if now - fault.at <= KEEP_FAULTS), _MOST_FAULTS)
        for key in [key for key, fault in self._faults.items() if fault not in young]:
            del self._faults[key]
            self._store.put(FAULT, key, None)


def _newest(faults: Iterable[CardFault], most: int) -> set[CardFault]:
    return set(sorted(faults, key=lambda fault: fault.at)[-most:])


def _first(*values: object) -> str | None:
    return next((value for value in values if value and isinstance(value, str)), None)
