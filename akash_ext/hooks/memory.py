"""What each plugin has remembered about each subject."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct

from akash_ext.api.findings import Remember
from akash_ext.api.hookspecs import LOOP_HOOKS
from akash_ext.clock import Timers
from akash_ext.hooks.tracker import Origin
from akash_ext.kube.store import Store

MEMORY = "memory"
"""The prefix in the store."""


class Remembered(Struct, frozen=True):
    value: Raw
    until: datetime


class Memories:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[str, dict[str, Remembered]] = store.read(MEMORY)
        self._expiries: Timers[str] = Timers()
        for key, kept in self._kept.items():
            self._expiries.set(key, _first_expiry(kept))

    def recall(self, origin: Origin, now: datetime) -> dict[str, Any]:
        """A fresh copy, so that a hook that changes it changes nothing."""
        kept = self._kept.get(_key(origin), {})
        return {name: msgspec.json.decode(m.value) for name, m in kept.items() if m.until > now}

    def next_expiry(self, origin: Origin) -> datetime | None:
        return _first_expiry(self._kept.get(_key(origin), {}))

    def keep(self, origin: Origin, memories: Iterable[Remember], now: datetime) -> None:
        key = _key(origin)
        kept = dict(self._kept.get(key, {}))
        for memory in memories:
            new = Remembered(Raw(msgspec.json.encode(memory.value)), now + memory.keep_for)
            old = kept.get(memory.key)
            if memory.value is None or not memory.keep_for:
                kept.pop(memory.key, None)
            # A hook says the same on every call; only renewing it now and then saves the writes.
            elif (
                not old
                or old.value != new.value
                or abs(new.until - old.until) > memory.keep_for / 10
            ):
                kept[memory.key] = new
        self._set(key, kept)

    def expire(self, now: datetime) -> None:
        for key in self._expiries.take_due(now):
            self._set(key, {name: m for name, m in self._kept[key].items() if m.until > now})

    def forget(self, origin: Origin) -> None:
        self._set(_key(origin), {})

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
