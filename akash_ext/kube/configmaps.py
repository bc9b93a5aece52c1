"""Typed documents in ConfigMaps, each with a format number."""

import base64
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Struct

from akash_ext.errors import Unavailable
from akash_ext.kube.api import CONFIG_MAPS, NAMESPACES, ApiError, tolerate
from akash_ext.labels import ROLE
from akash_ext.log import log

if TYPE_CHECKING:
    # Checking a file needs no HTTP library.
    from akash_ext.kube.client import Kube

T = TypeVar("T")
FORMAT = 2
"""The newest format that this release reads. A document names the oldest that can read it."""
DAMAGED = "damaged"
"""The role label of a damaged document's backup."""
_PLAIN, _PACKED = "state.json", "state.json.gz"
_GZIP = 31
_MAX_UNPACKED_BYTES = 64 * 2**20
_METADATA_BYTES = 500
_SWAP_ATTEMPTS = 5
_UNTIL_WATCHED_SECONDS = 120


class Damaged(Unavailable):
    pass


class NewerFormat(Unavailable):
    pass


class Document(Struct, frozen=True):
    """One ConfigMap, as Kubernetes returned it."""

    body: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def version(self) -> str:
        return str(self.body["metadata"]["resourceVersion"])

    @property
    def role(self) -> str | None:
        return (self.body["metadata"].get("labels") or {}).get(ROLE)

    @property
    def size(self) -> int:
        """The approximate size in etcd, in bytes."""
        packed = self.body.get("binaryData") or {}
        return _METADATA_BYTES + sum(map(len, packed.values())) * 3 // 4

    def content(self, shape: type[T]) -> T:
        data = self.body.get("data") or {}
        try:
            if (found := int(data["format"])) > FORMAT:
                raise NewerFormat(f"{self.name} has format {found}; this release reads {FORMAT}")
            return msgspec.json.decode(data.get(_PLAIN) or self._unpacked(), type=shape)
        except (KeyError, ValueError, RecursionError, zlib.error, msgspec.DecodeError) as error:
            raise Damaged(f"{self.name} is damaged: {error}") from None

    def _unpacked(self) -> bytes:
        unpacker = zlib.decompressobj(_GZIP)
        packed = base64.b64decode(self.body["binaryData"][_PACKED])
        content = unpacker.decompress(packed, _MAX_UNPACKED_BYTES)
        if not unpacker.eof:
            raise ValueError("it is cut off or too large")
        return content


def create_in(kube: "Kube", namespace: str, path: str, body: object) -> Any:
    """Creates an object in our namespace, and the namespace itself if it is missing."""
    with tolerate(404):
        return kube.create(path, body)
    with tolerate(409):
        metadata = {"name": namespace, "labels": {ROLE: "namespace"}}
        kube.create(NAMESPACES.path(), {"metadata": metadata})
    return kube.create(path, body)


class ConfigMaps:
    def __init__(self, kube: "Kube", namespace: str) -> None:
        self.kube = kube
        self.namespace = namespace
        self._set_aside_at: dict[str, float] = {}

    @property
    def just_set_aside(self) -> list[str]:
        """Names of backups so recent that the watch may not have delivered them yet."""
        recent = time.monotonic() - _UNTIL_WATCHED_SECONDS
        return [name for name, at in list(self._set_aside_at.items()) if at > recent]

    def note_seen(self, names: Iterable[str]) -> None:
        for name in names:
            self._set_aside_at.pop(name, None)

    def find(self, name: str) -> Document | None:
        body = self.kube.find(CONFIG_MAPS.path(self.namespace, name))
        return Document(body) if body else None

    def with_role(self, role: str) -> Iterator[Document]:
        found = self.kube.get(CONFIG_MAPS.path(self.namespace), {"labelSelector": f"{ROLE}={role}"})
        return map(Document, found.get("items") or ())

    def write(
        self,
        name: str,
        role: str,
        content: object,
        version: str | None,
        *,
        pack: bool = False,
        format: int = 1,
    ) -> Document:
        """Writes a document by compare-and-swap.

        Raises 409 or 404 unless the ConfigMap is still at `version`.
        """
        encoded = msgspec.json.encode(content)
        body: dict[str, Any] = {
            "metadata": {"name": name, "labels": {ROLE: role}, "resourceVersion": version},
            "data": {"format": str(format)},
        }
        if pack:
            body["binaryData"] = {_PACKED: zlib.compress(encoded, wbits=_GZIP)}
        else:
            body["data"][_PLAIN] = encoded.decode()
        if version:
            written = self.kube.replace(CONFIG_MAPS.path(self.namespace, name), body)
        else:
            written = create_in(self.kube, self.namespace, CONFIG_MAPS.path(self.namespace), body)
        return Document(written)

    def update(self, name: str, role: str, blank: T, change: Callable[[T], T]) -> T:
        """Reads, changes and writes a document, and retries on a conflict.

        A damaged document is backed up and reset to `blank`. `Damaged` is then raised, and the
        change is not applied.
        """
        for _ in range(_SWAP_ATTEMPTS):
            found = self.find(name)
            try:
                changed = change(found.content(type(blank)) if found else blank)
                self.write(name, role, changed, found.version if found else None)
                return changed
            except Damaged:
                if found:
                    self.set_aside(found)
                    self.write(name, role, blank, found.version)
                raise
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
        raise Unavailable(f"{name} is being changed by someone else")

    def set_aside(self, document: Document) -> None:
        """Backs up a damaged document for the admin, so that the caller may overwrite it."""
        content = {key: document.body.get(key) for key in ("data", "binaryData")}
        digest = blake2b(msgspec.json.encode(content), digest_size=4).hexdigest()
        copy = f"{document.name}-damaged-{digest}"
        metadata = {"name": copy, "labels": {ROLE: DAMAGED}}
        self._set_aside_at[copy] = time.monotonic()
        with tolerate(409):
            self.kube.create(CONFIG_MAPS.path(self.namespace), {"metadata": metadata, **content})
        log().error("damaged state set aside", original=document.name, copy=copy)
