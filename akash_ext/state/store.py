"""Memory, incidents and history: records in RAM, written in merged batches to a few ConfigMaps."""

import threading
import zlib
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from akash_ext.errors import Unavailable
from akash_ext.kube.api import ApiError
from akash_ext.state.records import SHAPES
from akash_ext.state.shelf import Damaged, Document, NewerFormat, Shelf

ROLE = "state"
# A ConfigMap holds 1 MiB, and a change rewrites only the shard that it falls in.
SHARDS = 16


class Store:
    """Without a shelf, or where `may_write` says no, it is only RAM."""

    def __init__(
        self, shelf: Shelf | None = None, may_write: Callable[[], bool] = lambda: False
    ) -> None:
        self.newer_format: str | None = None
        """Set once a newer release's state is found. Nothing is written from then on."""
        self.damaged: set[str] = set()
        """Shards that could not be read, and have not been set aside yet."""
        self.changed = threading.Event()
        self._shelf = shelf
        self._may_write = may_write
        self._shards: dict[str, dict[str, Raw]] = {}
        self._versions: dict[str, str] = {}
        self._unwritten: set[str] = set()
        self._lock = threading.Lock()
        self._writing = threading.Lock()

    def load(self) -> None:
        for document in self._shelf.with_role(ROLE) if self._shelf else ():
            try:
                self._shards[document.name] = _records_in(document)
                self._versions[document.name] = document.version
            except NewerFormat as error:
                self.newer_format = str(error)
            except Damaged:
                # With no version on record, writing it finds the conflict and sets it aside.
                self.damaged.add(document.name)
                self._unwritten.add(document.name)
                self.changed.set()

    def read(self, prefix: str) -> dict[str, Any]:
        """The records under a prefix of `records.SHAPES`, by the rest of their keys."""
        with self._lock:
            found = [item for shard in self._shards.values() for item in shard.items()]
        return {
            key.partition("/")[2]: _decode(key, raw)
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
        if self._shelf is None:
            return
        with self._writing:
            with self._lock:
                names = sorted(self._unwritten)
            refusal: ApiError | None = None
            for name in names:
                try:
                    self._flush_shard(self._shelf, name)
                except ApiError as error:
                    # One shard that is refused must not keep the others from being stored.
                    refusal = error
            if refusal:
                raise refusal

    def _flush_shard(self, shelf: Shelf, name: str) -> None:
        with self._lock:
            records = dict(self._shards.get(name, {}))
            self._unwritten.discard(name)
        try:
            try:
                self._write(shelf, name, records)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                self._adopt(shelf, name)
                self._write(shelf, name, records)
        except Unavailable:
            with self._lock:
                self._unwritten.add(name)
            raise

    def _write(self, shelf: Shelf, name: str, records: dict[str, Raw]) -> None:
        self._check_right_to_write()
        self._versions[name] = shelf.write(name, ROLE, records, self._versions.get(name), pack=True)
        self.damaged.discard(name)

    def _check_right_to_write(self) -> None:
        if self.newer_format:
            raise NewerFormat(self.newer_format)
        if not self._may_write():
            raise Unavailable("this copy is not the leader")

    def _adopt(self, shelf: Shelf, name: str) -> None:
        """Someone else wrote or deleted the shard. The leader's copy is the truth."""
        self._versions.pop(name, None)
        if found := shelf.find(name):
            try:
                _records_in(found)
            except NewerFormat as error:
                self.newer_format = str(error)
            except Damaged:
                self._check_right_to_write()
                shelf.set_aside(found)
            self._versions[name] = found.version


def _decode(key: str, raw: Raw) -> Any:
    return msgspec.json.decode(raw, type=SHAPES.get(key.partition("/")[0], Raw))


def _records_in(document: Document) -> dict[str, Raw]:
    records = document.content(dict[str, Raw])
    try:
        for key, raw in records.items():
            _decode(key, raw)
    except msgspec.DecodeError as error:
        raise Damaged(f"{document.name} is damaged: {error}") from None
    return {key: raw.copy() for key, raw in records.items()}
