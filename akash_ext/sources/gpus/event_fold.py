"""Folds a kernel log of any size into a bounded number of GPU events."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from akash_ext.api.agent_facts import GpuEvent

# This many events, as JSON, fit in the 256 KiB that Kubernetes allows for an object's annotations.
MAX_EVENTS = 600
# NVIDIA's Xid codes end well below this. All higher codes share one pool.
_XID_CODES = 256

_Key = tuple[str, str | None, int | None]


class EventFold:
    """Counts events by kind, device and code.

    When full, it evicts the least recent event of the largest pool. A flood of one code, or of
    many, thus evicts only its own kind, and the fold need not know which codes are severe.
    """

    def __init__(self, events: Iterable[GpuEvent] = ()) -> None:
        self._events: dict[_Key, GpuEvent] = {}
        self._pools: defaultdict[object, dict[_Key, None]] = defaultdict(dict)
        for event in events:
            self._store(event)

    def __contains__(self, event: GpuEvent) -> bool:
        return _key(event) in self._events

    def events(self) -> tuple[GpuEvent, ...]:
        """Returns the events in the order of their latest lines, even if lines have no date."""
        return tuple(self._events.values())

    def add(self, line: GpuEvent, at: datetime | None) -> bool:
        """Counts one line. Returns False for a repeat, which changes only the count and time."""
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
            # Keep the first versions, since a tenant's program can claim a new one every time.
            versions=old.versions or line.versions,
            count=known.count + line.count if known else 1,
            first_at=old.first_at or at,
            last_at=at or old.last_at,
        )
        self._store(event)
        return not known or _significant_fields(old) != _significant_fields(event)

    def drop(self, event: GpuEvent) -> bool:
        """Removes the event with this kind, device and code. Returns whether there was one."""
        if known := self._events.pop(key := _key(event), None):
            del self._pools[_pool(known)][key]
        return bool(known)

    def _store(self, event: GpuEvent) -> None:
        key = _key(event)
        self._events[key], self._pools[_pool(event)][key] = event, None
        if len(self._events) > MAX_EVENTS:
            pool = max(self._pools.values(), key=len)
            oldest = next(iter(pool))
            del pool[oldest], self._events[oldest]


def _key(event: GpuEvent) -> _Key:
    return event.kind, event.pci, event.code


def _significant_fields(event: GpuEvent) -> object:
    return event.fatal, event.recovery_action, event.cause, event.versions


def _pool(event: GpuEvent) -> object:
    if event.kind == "xid":
        return min(event.code or 0, _XID_CODES)
    return event.kind, bool(event.fatal)
