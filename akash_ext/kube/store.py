"""Memory, incidents and history: records in RAM, written in merged batches to a few ConfigMaps."""

import threading
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from akash_ext.errors import Unavailable
from akash_ext.kube.api import ApiError
from akash_ext.kube.configmaps import ConfigMaps, Damaged, Document, NewerFormat
from akash_ext.threads import keep_trying

ROLE = "state"
# A ConfigMap holds 1 MiB, and a change rewrites only the shard that it falls in.
SHARDS = 16
_MERGE_SECONDS = 1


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
        self._shards: dict[str, dict[str, Raw]] = {}
        self._versions: dict[str, str] = {}
        self._unwritten: set[str] = set()
        self._lock = threading.Lock()
        self._writing = threading.Lock()

    def load(self) -> None:
        for document in self._configmaps.with_role(ROLE) if self._configmaps else ():
            try:
                self._shards[document.name] = self._records_in(document)
                self._versions[document.name] = document.version
            except NewerFormat as error:
                self.newer_format = str(error)
            except Damaged:
                # With no version on record, writing it finds the conflict and sets it aside.
                self.damaged.add(document.name)
                self._unwritten.add(document.name)
                self.changed.set()

    def read(self, prefix: str) -> dict[str, Any]:
        """The records under a prefix, by the rest of their keys."""
        with self._lock:
            found = [item for shard in self._shards.values() for item in shard.items()]
        return {
            key.partition("/")[2]: self._decode(key, raw)
            for key, raw in found
            if key.startswith(prefix + "/")
        }

    def put(self, prefix: str, key: str, record: object | None) -> None:
        """Stage a record, or with `None` its removal."""
        key = f"{prefix}/{key}"
        name = f"akash-ext-state-{zlib.crc32(key.encode()) % SHARDS:02}"
        raw = None if record is None else Raw(msgspec.json.encode(record))
        with self._lock:
            shard = self._shards.setdefault(name, {})
            if shard.get(key) == raw:
                return
            if raw is None:
                del shard[key]
            else:
                shard[key] = raw
            self._unwritten.add(name)
        self.changed.set()

    def write_all_again(self) -> None:
        with self._lock:
            self._unwritten.update(self._shards)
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
            records = dict(self._shards.get(name, {}))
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
        self._versions[name] = configmaps.write(
            name, ROLE, records, self._versions.get(name), pack=True
        )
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
    """Writes a store's first change at once, and merges those that follow within a second."""

    def __init__(self, store: Callable[[], Store | None]) -> None:
        """`store` gives the one to write, or `None` while this copy does not lead."""
        self.error: str | None = None
        self._store = store

    def run(self, stop: threading.Event) -> None:
        keep_trying(stop, self._write, longest=5)

    def _write(self) -> float:
        if (store := self._store()) is None:
            self.error = None
            return 0.2
        if not store.changed.wait(1):
            return 0
        store.changed.clear()
        try:
            store.flush()
        except Unavailable as error:
            self.error = str(error)
            store.changed.set()
            raise
        self.error = None
        return _MERGE_SECONDS
