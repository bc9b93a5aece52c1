"""Which record lies in which ConfigMap. A change rewrites its whole shard, so shards stay small."""

from collections.abc import Iterator
from itertools import count

from msgspec import Raw

# Before packing. A record that is larger has a shard to itself.
SHARD_BYTES = 8 * 2**10
_PREFIX = "akash-ext-state-"


class Shards:
    """A record stays where it is until its shard is split. An empty shard is used again."""

    def __init__(self) -> None:
        self.records: dict[str, dict[str, Raw]] = {}
        """By shard, then by key."""
        self._home: dict[str, str] = {}
        self._roomy: dict[str, None] = {}
        self._numbers = count()

    def load(self, name: str, records: dict[str, Raw]) -> set[str]:
        """Oldest first. Gives the shards to write: those with a stale copy, or this if too full."""
        stale = {shard for key in records if key in self._home and (shard := self.put(key, None))}
        self.records[name] = records
        self._home |= dict.fromkeys(records, name)
        self._note_size(name)
        return stale | ({name} if _is_too_full(records) else set())

    def put(self, key: str, raw: Raw | None) -> str | None:
        """Set a record, or with `None` remove it. Gives its shard if that has changed."""
        name = self._home.get(key)
        if raw == (self.records[name][key] if name else None):
            return None
        name = name or next(iter(self._roomy), None) or self._new_shard()
        if raw is None:
            del self.records[name][key], self._home[key]
        else:
            self.records[name][key], self._home[key] = raw, name
        self._note_size(name)
        return name

    def split(self, name: str) -> Iterator[str]:
        """Move what is too much for the shard into empty ones, which are given."""
        records = self.records[name]
        while _is_too_full(records):
            empty = (each for each in self._roomy if not self.records[each])
            other = next(empty, None) or self._new_shard()
            moved = self.records[other]
            while len(records) > 1 and (not moved or _size(moved) < SHARD_BYTES // 2):
                key, raw = records.popitem()
                if moved and len(raw) > SHARD_BYTES // 2:
                    records[key] = raw
                    break
                moved[key], self._home[key] = raw, other
            self._note_size(other)
            yield other
        self._note_size(name)

    def _new_shard(self) -> str:
        names = (f"{_PREFIX}{number:02}" for number in self._numbers)
        name = next(each for each in names if each not in self.records)
        self.records[name] = {}
        return name

    def _note_size(self, name: str) -> None:
        # Only half full, so that its records have room to grow.
        if _size(self.records[name]) < SHARD_BYTES // 2:
            self._roomy[name] = None
        else:
            self._roomy.pop(name, None)


def _is_too_full(records: dict[str, Raw]) -> bool:
    return len(records) > 1 and _size(records) > SHARD_BYTES


def _size(records: dict[str, Raw]) -> int:
    return sum(map(len, records.values()))
