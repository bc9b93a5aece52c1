"""Folding any number of log lines into a bounded number of events."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from akash_ext.facts.gpus import GpuEvent

# Four full pools, as JSON, fit in the 256 KiB that Kubernetes allows for an object's annotations.
EVENTS_PER_POOL = 192
# This only decides what survives a flood. What a code means is the gpu-health plugin's business.
_KEPT_APART = frozenset(
    (46, 48, 54, 62, 64, 74, 95, 110, 119, 120, 136, 140, *range(142, 152), 154, 155, 156, 158)
)

_Key = tuple[str, str | None, int | None]


class EventFold:
    """Events by kind, device and code. One can be pushed out only by others of its own pool."""

    def __init__(self, events: Iterable[GpuEvent] = ()) -> None:
        self._events: dict[_Key, GpuEvent] = {}
        self._pools: defaultdict[str, dict[_Key, None]] = defaultdict(dict)
        for event in events:
            self._keep(event)

    def __contains__(self, event: GpuEvent) -> bool:
        return _key(event) in self._events

    def events(self) -> tuple[GpuEvent, ...]:
        """In the order of their latest lines, which holds also where lines carry no date."""
        return tuple(self._events.values())

    def add(self, line: GpuEvent, at: datetime | None) -> bool:
        """Count one line. False for a plain repeat, which changes only the count and the time."""
        known = self._events.pop(key := _key(line), None)
        if known:
            del self._pools[_pool(known)][key]
        old = known or line
        event = GpuEvent(
            kind=line.kind,
            pci=line.pci,
            code=line.code,
            fatal=old.fatal if old.fatal or line.fatal is None else line.fatal,
            recovery_action=(old if line.recovery_action is None else line).recovery_action,
            count=known.count + 1 if known else 1,
            first_at=old.first_at or at,
            last_at=at or old.last_at,
        )
        self._keep(event)
        return not known or (old.fatal, old.recovery_action) != (event.fatal, event.recovery_action)

    def _keep(self, event: GpuEvent) -> None:
        key, pool = _key(event), self._pools[_pool(event)]
        self._events[key], pool[key] = event, None
        if len(pool) > EVENTS_PER_POOL:
            stalest = next(iter(pool))
            del pool[stalest], self._events[stalest]


def _key(event: GpuEvent) -> _Key:
    return event.kind, event.pci, event.code


def _pool(event: GpuEvent) -> str:
    if event.kind == "xid":
        return "lost" if event.code == 79 else "grave" if event.code in _KEPT_APART else "routine"
    if event.kind == "sxid":
        return "switch" if event.fatal else "routine"
    return "routine" if event.kind == "hang" else "lost"
