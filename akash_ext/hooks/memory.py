"""What each plugin has remembered about each subject."""

import zlib
from collections import Counter
from collections.abc import Sequence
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
# One subject's memory is one record, which is stored compressed in a ConfigMap of 1 MiB at most.
_MOST_PER_SUBJECT = 768 * 2**10
_MOST_PER_PLUGIN = 32 * 2**20
# A record also has each value's key and expiry.
_BYTES_PER_KEY = 64


class MemoryFull(ValueError):
    pass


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
        self._bytes_by_plugin: Counter[str] = Counter()
        for key, kept in self._kept.items():
            self._expiries.set(key, _first_expiry(kept))
            self._bytes_by_plugin[_plugin(key)] += _size(kept)

    def recall(self, origin: Origin, now: datetime) -> dict[str, Any]:
        """Returns a new copy of the memory, so that a hook cannot change the stored one."""
        kept = self._kept.get(_key(origin), {})
        return {name: msgspec.json.decode(m.value) for name, m in kept.items() if m.until > now}

    def next_expiry(self, origin: Origin) -> datetime | None:
        return _first_expiry(self._kept.get(_key(origin), {}))

    def keep(self, origin: Origin, memories: Sequence[Remember], now: datetime) -> None:
        """Keep all of a call's memories, or raise `MemoryFull` and keep none."""
        if not memories:
            return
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
        if kept != self._kept.get(key, {}):
            self._require_room(key, kept)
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

    def _require_room(self, key: str, kept: dict[str, Remembered]) -> None:
        size, before = _size(kept), self._kept.get(key, {})
        growth = size - _size(before)
        if growth > 0 and self._bytes_by_plugin[_plugin(key)] + growth > _MOST_PER_PLUGIN:
            raise MemoryFull(f"its memory would be over {_MOST_PER_PLUGIN >> 20} MiB in all")
        # An earlier release may have stored more, which must be able to shrink.
        if size > _MOST_PER_SUBJECT and _packed_size(kept) > max(
            _MOST_PER_SUBJECT, _packed_size(before)
        ):
            raise MemoryFull(
                f"its memory of one subject would be over {_MOST_PER_SUBJECT >> 10} KiB, compressed"
            )

    def _has_open_finding(self, key: str) -> bool:
        return any(
            _key(each) == key and self._tracker.has_open(each) for each in self._tracker.origins()
        )

    def _set(self, key: str, kept: dict[str, Remembered]) -> None:
        if kept == self._kept.get(key, {}):
            return
        self._bytes_by_plugin[_plugin(key)] += _size(kept) - _size(self._kept.get(key, {}))
        if kept:
            self._kept[key] = kept
        else:
            del self._kept[key]
        self._expiries.set(key, _first_expiry(kept))
        self._store.put(MEMORY, key, kept or None)


def _key(origin: Origin) -> str:
    return f"{origin.plugin}/{LOOP_HOOKS.get(origin.hook, 'cluster')}/{origin.subject}"


def _plugin(key: str) -> str:
    return key.partition("/")[0]


def _size(kept: dict[str, Remembered]) -> int:
    return sum(len(name) + len(each.value) + _BYTES_PER_KEY for name, each in kept.items())


def _packed_size(kept: dict[str, Remembered]) -> int:
    return len(zlib.compress(msgspec.json.encode(kept)))


def _first_expiry(kept: dict[str, Remembered]) -> datetime | None:
    return min((memory.until for memory in kept.values()), default=None)
