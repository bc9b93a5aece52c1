"""What each JSON document is, and handing it to its decoder."""

import re
from collections import Counter

import msgspec
from msgspec import Raw

from akash_ext.errors import InputError
from akash_ext.labels import ROLE
from akash_ext.log import log
from akash_ext.sources.decoding import Shape, decode_shape
from akash_ext.sources.files.limits import BYTES_PER_VALUE, DOCUMENTS, MIB, VALUES_OF_ANY_SIZE
from akash_ext.sources.files.merging import Saved
from akash_ext.sources.gpus.agent_report import ROLE_AGENT, decode_heartbeat
from akash_ext.sources.kubernetes.nodes import decode_node
from akash_ext.sources.kubernetes.objects import decode_namespace, decode_storage_class
from akash_ext.sources.kubernetes.pods import decode_pod
from akash_ext.sources.provider.status import decode_inventory, decode_status

_SOURCE_OF = {
    "Pod": "kubernetes",
    "Node": "kubernetes",
    "Namespace": "kubernetes",
    "StorageClass": "storage-classes",
}
_WORD = re.compile(r"[A-Z][A-Za-z]{0,62}")
_LIST_DEPTH = 3


class _Outline(Shape):
    """The top-level keys that tell documents apart."""

    kind: str = ""
    api_version: Raw = Raw()
    items: Raw = Raw()
    metadata: Raw = Raw()
    reason: Raw = Raw()
    cluster: Raw = Raw()
    inventory: Raw = Raw()
    available: Raw = Raw()
    nodes: Raw = Raw()


class _Labelled(Shape):
    labels: dict[str, str] | None = None


class Documents:
    """Reads the documents of one file."""

    def __init__(self, saved: Saved, file: str) -> None:
        self.understood = False
        self._saved = saved
        self._file = file
        self._passed_over: Counter[str] = Counter()
        self._count = 0

    def read(self, document: Raw, kind: str = "", depth: int = 0) -> None:
        """`kind` is that of a typed list, whose items do not repeat it."""
        self._count += 1
        if self._count > DOCUMENTS:
            raise InputError(f"it holds more than {DOCUMENTS:,} objects, which is the limit")
        if not depth:
            _check_density(document)
        opening = bytes(memoryview(document)[:1])
        if opening == b"[":
            self._read_items(document, "", depth)
        elif opening == b"{":
            outline = decode_shape(document, _Outline, "document")
            if (kind := outline.kind or kind) or outline.items or outline.api_version:
                self._read_kubernetes(document, outline, kind, depth)
            else:
                self._read_provider(document, outline)

    def why_not_understood(self) -> str:
        kinds = sorted(kind for kind in self._passed_over if _WORD.fullmatch(kind))
        if not self._passed_over:
            return "it is neither `kubectl get` output, /status nor /v1/inventory"
        return (
            f"it holds only objects of kind {', '.join(kinds[:5]) or '?'}; "
            "expected pods, nodes, namespaces, storage classes or the agents' Leases"
        )

    def _read_kubernetes(self, document: Raw, outline: _Outline, kind: str, depth: int) -> None:
        if not kind:
            # kubectl prints a list's kind last, and YAML shows in no other way that it is cut.
            raise InputError("a Kubernetes object in it has no `kind`; is the file cut off?")
        if kind == "Status":
            said = _WORD.search(bytes(outline.reason).decode())
            raise InputError(f"it is an error from Kubernetes: {said[0] if said else 'Failure'}")
        if kind.endswith("List") and outline.items:
            self._read_items(outline.items, kind.removesuffix("List"), depth)
        else:
            self._read_object(document, outline, kind)

    def _read_items(self, array: Raw, kind: str, depth: int) -> None:
        if depth >= _LIST_DEPTH:
            raise InputError("its lists are nested too deeply")
        items: list[Raw] = decode_shape(array, list[Raw] | None, "list") or []  # type: ignore[arg-type]
        if not items and kind in ("", *_SOURCE_OF):
            self._note(_SOURCE_OF.get(kind, "kubernetes"))
        for number, item in enumerate(items, start=1):
            try:
                self.read(item, kind, depth + 1)
            except InputError as error:
                raise InputError(f"item {number}: {error}") from None

    def _read_object(self, document: Raw, outline: _Outline, kind: str) -> None:
        saved = self._saved
        if kind == "Pod":
            saved.pods.append(decode_pod(document))
        elif kind == "Node":
            saved.nodes.append(decode_node(document))
        elif kind == "Namespace":
            namespace = decode_namespace(document)
            saved.namespaces[namespace.name] = namespace
        elif kind == "StorageClass":
            saved.storage_classes.update([decode_storage_class(document)])
        elif kind == "Lease" and _role(outline.metadata) == ROLE_AGENT:
            saved.heartbeats.append(decode_heartbeat(document))
        else:
            self._passed_over[kind] += 1
            return
        self._note(_SOURCE_OF.get(kind, "agents"))

    def _read_provider(self, document: Raw, outline: _Outline) -> None:
        saved = self._saved
        if outline.cluster or outline.inventory or outline.available:
            status = decode_status(_whole_status(document, outline))
            self._replace("provider", "/status", saved.status not in (None, status))
            saved.status = status
        elif outline.nodes:
            inventory = decode_inventory(document)
            self._replace("inventory", "/v1/inventory", saved.inventory not in (None, inventory))
            saved.inventory = inventory

    def _replace(self, source: str, what: str, differs: bool) -> None:
        if differs:
            log().warning(f"several {what} documents differ; the last one counts", file=self._file)
        self._note(source)

    def _note(self, source: str) -> None:
        self._saved.sources.add(source)
        self.understood = True


def _check_density(document: Raw) -> None:
    """A decoded value takes 30 bytes or more, however short it was written."""
    view = memoryview(document)
    commas = sum(bytes(view[at : at + MIB]).count(b",") for at in range(0, len(view), MIB))
    if commas > max(VALUES_OF_ANY_SIZE, len(view) // BYTES_PER_VALUE):
        raise InputError(f"it is a heap of {commas:,} tiny values, which no known document is")


def _role(metadata: Raw) -> str | None:
    labels = decode_shape(metadata or b"{}", _Labelled, "Lease").labels
    return (labels or {}).get(ROLE)


def _whole_status(document: Raw, outline: _Outline) -> bytes | Raw:
    """People often save only `jq .cluster` or `jq .cluster.inventory` of it."""
    if outline.cluster:
        return document
    inventory = outline.inventory or document
    return msgspec.json.encode({"cluster": {"inventory": inventory}})
