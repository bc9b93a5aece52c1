"""Plugins' memory, incidents and history: records in memory, written in batches to ConfigMaps."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

import msgspec
from msgspec import Raw

from akash_ext.errors import Unavailable
from akash_ext.kube.api import ApiError
from akash_ext.kube.configmaps import ConfigMaps, Damaged, Document, NewerFormat
from akash_ext.rates import TokenBucket
from akash_ext.threads import keep_trying

# Before compression. A larger record gets a shard of its own.
SHARD_BYTES = 8 * 2**10
_PREFIX = "akash-ext-state-"
ROLE = "state"
# In format 1 a record's shard followed from its key, among 16. The records are the same.
_FORMAT = 2
_MERGE_SECONDS = 1
# After an initial burst, at most 432 MB a day.
_BYTES_PER_SECOND, _BURST_BYTES = 5000, 5_000_000


class Shards:
    """Assigns records to ConfigMaps. A change rewrites its whole shard, so shards stay small.

    A record stays in its shard until that is split. Empty shards are reused.
    """

    def __init__(self) -> None:
        self.records: dict[str, dict[str, Raw]] = {}
        """By shard, then by key."""
        self._shard_of: dict[str, str] = {}
        self._with_room: dict[str, None] = {}
        self._numbers = count()

    def load(self, name: str, records: dict[str, Raw]) -> set[str]:
        """Adds a stored shard; call it for the oldest first.

        Returns the shards to rewrite: those with an outdated duplicate of a record, and this one if
        it is too large.
        """
        stale = {
            shard for key in records if key in self._shard_of and (shard := self.put(key, None))
        }
        self.records[name] = records
        self._shard_of |= dict.fromkeys(records, name)
        self._update_room(name)
        return stale | ({name} if _is_too_full(records) else set())

    def put(self, key: str, raw: Raw | None) -> str | None:
        """Sets a record, or removes it if `raw` is `None`. Returns its shard if that changed."""
        name = self._shard_of.get(key)
        if raw == (self.records[name][key] if name else None):
            return None
        name = name or next(iter(self._with_room), None) or self._new_shard()
        if raw is None:
            del self.records[name][key], self._shard_of[key]
        else:
            self.records[name][key], self._shard_of[key] = raw, name
        self._update_room(name)
        return name

    def split(self, name: str) -> Iterator[str]:
        """Moves a shard's excess records into empty shards, and yields those."""
        records = self.records[name]
        while _is_too_full(records):
            empty = (each for each in self._with_room if not self.records[each])
            other = next(empty, None) or self._new_shard()
            moved = self.records[other]
            while len(records) > 1 and (not moved or _size(moved) < SHARD_BYTES // 2):
                key, raw = records.popitem()
                if moved and len(raw) > SHARD_BYTES // 2:
                    records[key] = raw
                    break
                moved[key], self._shard_of[key] = raw, other
            self._update_room(other)
            yield other
        self._update_room(name)

    def _new_shard(self) -> str:
        names = (f"{_PREFIX}{number:02}" for number in self._numbers)
        name = next(each for each in names if each not in self.records)
        self.records[name] = {}
        return name

    def _update_room(self, name: str) -> None:
        # Fill shards only halfway, so that their records have room to grow.
        if _size(self.records[name]) < SHARD_BYTES // 2:
            self._with_room[name] = None
        else:
            self._with_room.pop(name, None)


def _is_too_full(records: dict[str, Raw]) -> bool:
    return len(records) > 1 and _size(records) > SHARD_BYTES


def _size(records: dict[str, Raw]) -> int:
    return sum(map(len, records.values()))


class Store:
    """Keyed records, kept in memory and flushed to ConfigMaps.

    Without `configmaps`, or while `may_write` returns false, nothing is persisted. `shapes` maps
    each key prefix to the type of its records.
    """

    def __init__(
        self,
        shapes: Mapping[str, object],
        configmaps: ConfigMaps | None = None,
        may_write: Callable[[], bool] = lambda: False,
    ) -> None:
        self.newer_format: str | None = None
        """Set once a newer release's state is found. Nothing is written from then on."""
        self.damaged: set[str] = set()
        """Shards that could not be read, and have not been backed up yet."""
        self.changed = threading.Event()
        self._configmaps = configmaps
        self._shapes = shapes
        self._may_write = may_write
        self.bytes_written = 0
        self._shards = Shards()
        self._split_off: dict[str, list[str]] = {}
        """For each shard, the shards that took over some of its records and must be written first.
        """
        self._versions: dict[str, str] = {}
        self._unwritten: set[str] = set()
        self._lock = threading.Lock()
        self._writing = threading.Lock()

    def load(self) -> None:
        documents = self._configmaps.with_role(ROLE) if self._configmaps else ()
        # After a crash during a split a record is stored twice, and the later write is correct.
        for document in sorted(documents, key=lambda each: int(each.version)):
            try:
                self._unwritten |= self._shards.load(document.name, self._records_in(document))
                self._versions[document.name] = document.version
            except NewerFormat as error:
                self.newer_format = str(error)
            except Damaged:
                # No version is recorded, so the next write conflicts and backs the shard up.
                self._shards.load(document.name, {})
                self.damaged.add(document.name)
                self._unwritten.add(document.name)
        if self._unwritten:
            self.changed.set()

    def read(self, prefix: str) -> dict[str, Any]:
        """Returns the records under a prefix, keyed by the rest of their keys."""
        with self._lock:
            found = [item for shard in self._shards.records.values() for item in shard.items()]
        return {
            key.partition("/")[2]: self._decode(key, raw)
            for key, raw in found
            if key.startswith(prefix + "/")
        }

    def put(self, prefix: str, key: str, record: object | None) -> None:
        """Stages a record, or its removal if `record` is `None`."""
        raw = None if record is None else Raw(msgspec.json.encode(record))
        with self._lock:
            if name := self._shards.put(f"{prefix}/{key}", raw):
                self._unwritten.add(name)
                self.changed.set()

    def write_all_again(self) -> None:
        with self._lock:
            self._unwritten.update(self._shards.records)
        self.changed.set()

    def flush(self) -> None:
        """Writes all staged changes, or raises `Unavailable`."""
        if self._configmaps is None:
            return
        with self._writing:
            with self._lock:
                names = sorted(self._unwritten)
            refusal: ApiError | None = None
            for name in names:
                try:
                    self._flush_shard(self._configmaps, name)
                except ApiError as error:
                    # One rejected shard must not keep the others from being written.
                    refusal = error
            if refusal:
                raise refusal

    def _flush_shard(self, configmaps: ConfigMaps, name: str) -> None:
        with self._lock:
            if name not in self._unwritten:
                return
            others = list(self._shards.split(name))
            self._unwritten.update(others)
            self._split_off.setdefault(name, []).extend(others)
        for other in self._split_off[name]:
            self._flush_shard(configmaps, other)
        with self._lock:
            del self._split_off[name]
            records = dict(self._shards.records[name])
            self._unwritten.discard(name)
        try:
            try:
                self._write(configmaps, name, records)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                self._resolve_conflict(configmaps, name)
                self._write(configmaps, name, records)
        except Unavailable:
            with self._lock:
                self._unwritten.add(name)
            raise

    def _write(self, configmaps: ConfigMaps, name: str, records: dict[str, Raw]) -> None:
        self._require_writable()
        version = self._versions.get(name)
        written = configmaps.write(name, ROLE, records, version, pack=True, format=_FORMAT)
        self._versions[name] = written.version
        self.bytes_written += written.size
        self.damaged.discard(name)

    def _require_writable(self) -> None:
        if self.newer_format:
            raise NewerFormat(self.newer_format)
        if not self._may_write():
            raise Unavailable("this replica is not the leader")

    def _resolve_conflict(self, configmaps: ConfigMaps, name: str) -> None:
        """Prepares to overwrite a shard that someone else changed or deleted.

        The leader's records take precedence.
        """
        self._versions.pop(name, None)
        if found := configmaps.find(name):
            try:
                self._records_in(found)
            except NewerFormat as error:
                self.newer_format = str(error)
            except Damaged:
                self._require_writable()
                configmaps.set_aside(found)
            self._versions[name] = found.version

    def _decode(self, key: str, raw: Raw) -> Any:
        return msgspec.json.decode(raw, type=self._shapes.get(key.partition("/")[0], Raw))

    def _records_in(self, document: Document) -> dict[str, Raw]:
        records = document.content(dict[str, Raw])
        try:
            for key, raw in records.items():
                self._decode(key, raw)
        except msgspec.DecodeError as error:
            raise Damaged(f"{document.name} is damaged: {error}") from None
        return {key: raw.copy() for key, raw in records.items()}


class StateWriter:
    """Flushes a store one second after it changes, since one cause brings several changes.

    It batches for longer when that is necessary to stay within the byte rate limit.
    """

    def __init__(self, store: Callable[[], Store | None]) -> None:
        """`store` returns the store to flush, or `None` while this replica is not the leader."""
        self.error: str | None = None
        self._store = store
        self._allowance = TokenBucket(_BYTES_PER_SECOND, _BURST_BYTES)

    def run(self, stop: threading.Event) -> None:
        keep_trying(stop, self._write, longest=5)

    def _write(self) -> float:
        if (store := self._store()) is None:
            self.error = None
            return 0.2
        if not store.changed.wait(1):
            return 0
        time.sleep(_MERGE_SECONDS)
        store.changed.clear()
        before = store.bytes_written
        try:
            store.flush()
        except Unavailable as error:
            self.error = str(error)
            store.changed.set()
            raise
        self.error = None
        self._allowance.charge(store.bytes_written - before)
        return self._allowance.seconds_until(0)
