"""Memory, incidents and history: records in RAM, written in merged batches to ConfigMaps."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from akash_ext.errors import Unavailable
from akash_ext.kube.api import ApiError
from akash_ext.kube.configmaps import ConfigMaps, Damaged, Document, NewerFormat
from akash_ext.kube.shards import Shards
from akash_ext.threads import keep_trying

ROLE = "state"
# In format 1 a record's shard followed from its key, among 16. The records are the same.
_FORMAT = 2
_MERGE_SECONDS = 1
# Beyond a first burst, at most 432 MB a day.
_BYTES_PER_SECOND, _BURST_BYTES = 5000, 5_000_000


class Store:
    """Without ConfigMaps, or where `may_write` says no, it is only RAM.

    `shapes` has the type of the records under each prefix.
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
        """Shards that could not be read, and have not been set aside yet."""
        self.changed = threading.Event()
        self._configmaps = configmaps
        self._shapes = shapes
        self._may_write = may_write
        self.bytes_written = 0
        self._shards = Shards()
        self._split_off: dict[str, list[str]] = {}
        """By shard, those that must be stored before it: they have taken over its records."""
        self._versions: dict[str, str] = {}
        self._unwritten: set[str] = set()
        self._lock = threading.Lock()
        self._writing = threading.Lock()

    def load(self) -> None:
        documents = self._configmaps.with_role(ROLE) if self._configmaps else ()
        # After a crash in mid-split a record is there twice, and the later write has it right.
        for document in sorted(documents, key=lambda each: int(each.version)):
            try:
                self._unwritten |= self._shards.load(document.name, self._records_in(document))
                self._versions[document.name] = document.version
            except NewerFormat as error:
                self.newer_format = str(error)
            except Damaged:
                # With no version on record, writing it finds the conflict and sets it aside.
                self._shards.load(document.name, {})
                self.damaged.add(document.name)
                self._unwritten.add(document.name)
        if self._unwritten:
            self.changed.set()

    def read(self, prefix: str) -> dict[str, Any]:
        """The records under a prefix, by the rest of their keys."""
        with self._lock:
            found = [item for shard in self._shards.records.values() for item in shard.items()]
        return {
            key.partition("/")[2]: self._decode(key, raw)
            for key, raw in found
            if key.startswith(prefix + "/")
        }

    def put(self, prefix: str, key: str, record: object | None) -> None:
        """Stage a record, or with `None` its removal."""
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
        """Return once all that was staged is stored, else raise `Unavailable`."""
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
                    # One shard that is refused must not keep the others from being stored.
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
                self._adopt(configmaps, name)
                self._write(configmaps, name, records)
        except Unavailable:
            with self._lock:
                self._unwritten.add(name)
            raise

    def _write(self, configmaps: ConfigMaps, name: str, records: dict[str, Raw]) -> None:
        self._check_right_to_write()
        version = self._versions.get(name)
        written = configmaps.write(name, ROLE, records, version, pack=True, format=_FORMAT)
        self._versions[name] = written.version
        self.bytes_written += written.size
        self.damaged.discard(name)

    def _check_right_to_write(self) -> None:
        if self.newer_format:
            raise NewerFormat(self.newer_format)
        if not self._may_write():
            raise Unavailable("this copy is not the leader")

    def _adopt(self, configmaps: ConfigMaps, name: str) -> None:
        """Someone else wrote or deleted the shard. The leader's copy is the truth."""
        self._versions.pop(name, None)
        if found := configmaps.find(name):
            try:
                self._records_in(found)
            except NewerFormat as error:
                self.newer_format = str(error)
            except Damaged:
                self._check_right_to_write()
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
    """Writes a store a second after it changes, since one cause brings several changes.

    It merges for longer if that is what it takes to stay within a day's allowance of bytes.
    """

    def __init__(self, store: Callable[[], Store | None]) -> None:
        """`store` gives the one to write, or `None` while this copy does not lead."""
        self.error: str | None = None
        self._store = store
        self._paid_until = time.monotonic()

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
        now, written = time.monotonic(), store.bytes_written - before
        self._paid_until = max(self._paid_until, now) + written / _BYTES_PER_SECOND
        return max(0, self._paid_until - now - _BURST_BYTES / _BYTES_PER_SECOND)
