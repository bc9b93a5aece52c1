"""What each plugin has remembered about each subject."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from akash_ext.api.findings import Remember
from akash_ext.api.hookspecs import LOOP_HOOKS
from akash_ext.clock import Timers
from akash_ext.hooks.tracker import Origin, Tracker
from akash_ext.kube.store import Store

MEMORY = "memory"
"""The prefix in the store."""


_DEFAULT_LIFETIME = timedelta(days=30)


class Remembered(Struct, frozen=True, omit_defaults=True):
    value: Raw
    until: datetime
    while_open: bool = False
    """The value is renewed while its plugin has an open finding about the subject."""


class Memories:
    def __init__(self, store: Store, tracker: Tracker) -> None:
        self._store, self._tracker = store, tracker
        self._kept: dict[str, dict[str, Remembered]] = store.read(MEMORY)
        self._expiries: Timers[str] = Timers()
        for key, kept in self._kept.items():
            self._expiries.set(key, _first_expiry(kept))

    def recall(self, origin: Origin, now: datetime) -> dict[str, Any]:
        """Returns a new copy of the memory, so that a hook cannot change the stored one."""
        kept = self._kept.get(_key(origin), {})
        return {name: msgspec.json.decode(m.value) for name, m in kept.items() if m.until > now}

    def next_expiry(self, origin: Origin) -> datetime | None:
        return _first_expiry(self._kept.get(_key(origin), {}))

    def keep(self, origin: Origin, memories: Iterable[Remember], now: datetime) -> None:
        key = _key(origin)
        kept = dict(self._kept.get(key, {}))
        for memory in memories:
            lifetime = _DEFAULT_LIFETIME if memory.keep_for is None else memory.keep_for
            value = Raw(msgspec.json.encode(memory.value))
            new = Remembered(value, now + lifetime, while_open=memory.keep_for is None)
            old = kept.get(memory.key)
            if memory.value is None or not lifetime:
                kept.pop(memory.key, None)
            # A hook yields the same value on every call. Renewing it only occasionally saves
            # writes.
            elif (
                not old
                or (old.value, old.while_open) != (new.value, new.while_open)
                or abs(new.until - old.until) > lifetime / 10
            ):
                kept[memory.key] = new
        self._set(key, kept)

    def expire(self, now: datetime) -> None:
        for key in self._expiries.take_due(now):
            kept, is_in_use = {}, self._has_open_finding(key)
            for name, memory in self._kept[key].items():
                if memory.until > now:
                    kept[name] = memory
                elif memory.while_open and is_in_use:
                    kept[name] = replace(memory, until=now + _DEFAULT_LIFETIME)
            self._set(key, kept)

    def forget(self, origin: Origin) -> None:
        self._set(_key(origin), {})

    def _has_open_finding(self, key: str) -> bool:
        return any(
            _key(each) == key and self._tracker.has_open(each) for each in self._tracker.origins()
        )

    def _set(self, key: str, kept: dict[str, Remembered]) -> None:
        if kept == self._kept.get(key, {}):
            return
        if kept:
            self._kept[key] = kept
        else:
            del self._kept[key]
        self._expiries.set(key, _first_expiry(kept))
        self._store.put(MEMORY, key, kept or None)


def _key(origin: Origin) -> str:
    return f"{origin.plugin}/{LOOP_HOOKS.get(origin.hook, 'cluster')}/{origin.subject}"


def _first_expiry(kept: dict[str, Remembered]) -> datetime | None:
    return min((memory.until for memory in kept.values()), default=None)
