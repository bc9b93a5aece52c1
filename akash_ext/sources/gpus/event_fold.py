"""Folding a kernel log of any size into a bounded number of GPU events."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from akash_ext.api.agent_facts import GpuEvent

# As JSON they fit in the 256 KiB that Kubernetes allows for an object's annotations.
MAX_EVENTS = 600
# NVIDIA's codes end well below this. Whatever is above shares one pool.
_XID_CODES = 256

_Key = tuple[str, str | None, int | None]


class EventFold:
    """Events by kind, device and code.

    When it is full, the stalest of the largest pool goes. So a flood of one code, or of many,
    pushes out only its own kind, and we need not know which codes are grave.
    """

    def __init__(self, events: Iterable[GpuEvent] = ()) -> None:
        self._events: dict[_Key, GpuEvent] = {}
        self._pools: defaultdict[object, dict[_Key, None]] = defaultdict(dict)
        for event in events:
            self._keep(event)

    def __contains__(self, event: GpuEvent) -> bool:
        return _key(event) in self._events

    def events(self) -> tuple[GpuEvent, ...]:
        """In the order of their latest lines, which holds also where lines carry no date."""
        return tuple(self._events.values())

    def add(self, line: GpuEvent, at: datetime | None) -> bool:
        """Count one line. False for a plain repeat, which changes only the count and the time."""
        known = self._events.get(_key(line))
        self.drop(line)
        old = known or line
        event = GpuEvent(
            kind=line.kind,
            pci=line.pci,
            code=line.code,
            fatal=old.fatal if old.fatal or line.fatal is None else line.fatal,
            recovery_action=(old if line.recovery_action is None else line).recovery_action,
            cause=line.cause or old.cause,
            # The first stay, since a tenant's program can claim a new version every time.
            versions=old.versions or line.versions,
            count=known.count + line.count if known else 1,
            first_at=old.first_at or at,
            last_at=at or old.last_at,
        )
        self._keep(event)
        return not known or _verdict(old) != _verdict(event)

    def drop(self, event: GpuEvent) -> bool:
        """False if there was none of that kind, device and code."""
        if known := self._events.pop(key := _key(event), None):
            del self._pools[_pool(known)][key]
        return bool(known)

    def _keep(self, event: GpuEvent) -> None:
        key = _key(event)
        self._events[key], self._pools[_pool(event)][key] = event, None
        if len(self._events) > MAX_EVENTS:
            pool = max(self._pools.values(), key=len)
            stalest = next(iter(pool))
            del pool[stalest], self._events[stalest]


def _key(event: GpuEvent) -> _Key:
    return event.kind, event.pci, event.code


def _verdict(event: GpuEvent) -> object:
    return event.fatal, event.recovery_action, event.cause, event.versions


def _pool(event: GpuEvent) -> object:
    if event.kind == "xid":
        return min(event.code or 0, _XID_CODES)
    return event.kind, bool(event.fatal)
