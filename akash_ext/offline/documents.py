"""Identifies each JSON document and passes it to its decoder."""

import re

import msgspec
from msgspec import Raw, Struct, field

from akash_ext.api.facts import ProviderStatus
from akash_ext.errors import InputError
from akash_ext.labels import ROLE
from akash_ext.offline.blocks import Block
from akash_ext.offline.bundle import BUNDLE, decode_bundle
from akash_ext.offline.limits import BYTES_PER_VALUE, DOCUMENTS, MIB, VALUES_OF_ANY_SIZE
from akash_ext.offline.merging import Saved
from akash_ext.offline.tables import decode_event
from akash_ext.sources.decoding import Shape, decode_shape
from akash_ext.sources.gpus.agent_report import ROLE_AGENT, decode_heartbeat
from akash_ext.sources.kubernetes.nodes import decode_node
from akash_ext.sources.kubernetes.objects import decode_namespace, decode_storage_class
from akash_ext.sources.kubernetes.pods import decode_pod
from akash_ext.sources.provider.status import decode_inventory, decode_status

_SOURCE_OF = {
    "Pod": "kubernetes",
    "Node": "kubernetes",
    "Namespace": "kubernetes",
    "Event": "kubernetes",
    "StorageClass": "storage-classes",
}
_WORD = re.compile(r"[A-Z][A-Za-z]{0,62}")
_LIST_DEPTH = 3
_NAMES = {
    "Pod": "pods",
    "Node": "nodes",
    "Namespace": "namespaces",
    "Event": "Events",
    "StorageClass": "storage classes",
    "Lease": "the agents' reports",
}


class _Outline(Shape):
    """The top-level keys that identify the type of a document."""

    kind: str = ""
    api_version: Raw = Raw()
    items: Raw = Raw()
    metadata: Raw = Raw()
    reason: Raw = Raw()
    cluster: Raw = Raw()
    inventory: Raw = Raw()
    available: Raw = Raw()
    allocatable: Raw = Raw()
    nodes: Raw = Raw()
    note: Raw = Raw()
    services: Raw = Raw()
    reclamation_window: Raw = field(default=Raw(b"null"), name="reclamation_window")


class _Labelled(Shape):
    labels: dict[str, str] | None = None


class UnknownDocument(InputError):
    """Raised for a valid document of a kind that has no decoder."""


class Documents:
    """Reads the documents of one file."""

    def __init__(self, saved: Saved) -> None:
        self._saved = saved
        self._count = 0
        self._read: dict[str, None] = {}
        self._skipped: set[str] = set()

    def read(self, document: Raw, block: Block) -> tuple[list[str], str | None]:
        """Reads one document. Returns the kinds read, and a description of what was skipped."""
        _check_density(document)
        self._block, self._read, self._skipped = block, {}, set()
        self._read_value(document, "", 0)
        kinds = ", ".join(sorted(filter(_WORD.fullmatch, self._skipped))[:5]) or "?"
        if self._read:
            return list(self._read), f"its objects of kind {kinds}" if self._skipped else None
        if self._skipped:
            raise UnknownDocument(
                f"it holds only objects of kind {kinds}; "
                "expected pods, nodes, Events, namespaces, storage classes or the agents' Leases"
            )
        raise UnknownDocument("it is neither `kubectl get` output, /status nor /v1/inventory")

    def _read_value(self, document: Raw, kind: str, depth: int) -> None:
        """Reads one value. `kind` comes from a typed list, whose items do not repeat it."""
        self._count += 1
        if self._count > DOCUMENTS:
            raise InputError(f"it holds more than {DOCUMENTS:,} objects, which is the limit")
        opening = bytes(memoryview(document)[:1])
        if opening == b"[":
            self._read_items(document, "", depth)
        elif opening == b"{":
            outline = decode_shape(document, _Outline, "document")
            if (kind := outline.kind or kind) or outline.items or outline.api_version:
                self._read_kubernetes(document, outline, kind, depth)
            elif name := self._read_akash(document, outline):
                self._read[name] = None

    def _read_kubernetes(self, document: Raw, outline: _Outline, kind: str, depth: int) -> None:
        if not kind:
            # kubectl prints a list's kind last, so its absence is the only sign of truncated YAML.
            raise InputError("a Kubernetes object in it has no `kind`; is the file cut off?")
        if kind == "Status":
            reason = _WORD.search(bytes(outline.reason).decode())
            raise InputError(
                f"it is an error from Kubernetes: {reason[0] if reason else 'Failure'}"
            )
        if kind == BUNDLE:
            self._saved.bundle = decode_bundle(document)
            self._read["a bundle"] = None
        elif kind.endswith("List") and outline.items:
            self._read_items(outline.items, kind.removesuffix("List"), depth)
        else:
            self._read_object(document, outline, kind)
            if kind == "Node" and not depth:
                self._saved.partial.add("kubernetes")

    def _read_items(self, array: Raw, kind: str, depth: int) -> None:
        if depth >= _LIST_DEPTH:
            raise InputError("its lists are nested too deeply")
        items: list[Raw] = decode_shape(array, list[Raw] | None, "list") or []  # type: ignore[arg-type]
        if not items and kind in ("", *_SOURCE_OF):
            self._saved.sources.add(_SOURCE_OF.get(kind, "kubernetes"))
            self._read["an empty list"] = None
        for number, item in enumerate(items, start=1):
            try:
                self._read_value(item, kind, depth + 1)
            except InputError as error:
                raise InputError(f"item {number}: {error}") from None

    def _read_object(self, document: Raw, outline: _Outline, kind: str) -> None:
        saved = self._saved
        if kind == "Pod":
            saved.pods.append(decode_pod(document))
        elif kind == "Node":
            saved.nodes.append(decode_node(document))
        elif kind == "Event":
            saved.events.append(decode_event(document))
        elif kind == "Namespace":
            namespace = decode_namespace(document)
            saved.namespaces[namespace.name] = namespace
        elif kind == "StorageClass":
            saved.storage_classes.update([decode_storage_class(document)])
        elif kind == "Lease" and _role(outline.metadata) == ROLE_AGENT:
            saved.heartbeats.append(decode_heartbeat(document))
        else:
            self._skipped.add(kind)
            return
        saved.sources.add(_SOURCE_OF.get(kind, "agents"))
        self._read[_NAMES[kind]] = None

    def _read_akash(self, document: Raw, outline: _Outline) -> str | None:
        if outline.note and outline.reason:
            self._saved.events.append(decode_event(document))
            self._saved.sources.add("kubernetes")
            return "lease-events"
        if outline.services:
            return "lease-status" if _read_lease_status(self._saved, document) else None
        return self._read_capacity(document, outline)

    def _read_capacity(self, document: Raw, outline: _Outline) -> str | None:
        """Reads `/status`, `GetStatus` or the inventory, whole or filtered by `jq`."""
        inventory, is_nested, window = document, False, outline.reclamation_window
        for key in ("cluster", "inventory", "cluster"):
            if inner := getattr(outline, key):
                inventory, is_nested = inner, is_nested or key == "inventory"
                outline = decode_shape(inner, _Outline, "provider /status")
        if outline.nodes and not re.search(rb'"(?:available|storage_ephemeral)"', outline.nodes):
            self._saved.add_inventory(decode_inventory(inventory), self._block)
            return "GetStatus" if is_nested else "the inventory"
        if outline.nodes:
            status = _status_of({"available": inventory})
        elif is_nested or (outline.available and not _is_one_node(outline)):
            status = _status_of(inventory, window)
        else:
            return None
        self._saved.add_status(status, self._block, whole=not outline.nodes)
        return "/status"


def _check_density(document: Raw) -> None:
    """Rejects a document of tiny values, each of which takes 30 bytes or more once decoded."""
    view = memoryview(document)
    commas = sum(bytes(view[at : at + MIB]).count(b",") for at in range(0, len(view), MIB))
    if commas > max(VALUES_OF_ANY_SIZE, len(view) // BYTES_PER_VALUE):
        raise InputError(f"it is a heap of {commas:,} tiny values, which no known document is")


def _role(metadata: Raw) -> str | None:
    labels = decode_shape(metadata or b"{}", _Labelled, "Lease").labels
    return (labels or {}).get(ROLE)


def _is_one_node(outline: _Outline) -> bool:
    return bool(outline.allocatable) or not re.match(
        rb'\{\s*+(?:"nodes"|"storage"|\})', outline.available
    )


def _status_of(inventory: object, window: object = None) -> ProviderStatus:
    status = {"cluster": {"inventory": inventory}, "reclamation_window": window}
    return decode_status(msgspec.json.encode(status))


class _Service(Struct):
    total: int
    available: int = 0


class _LeaseStatus(Struct):
    services: dict[str, _Service]


def _read_lease_status(saved: Saved, document: Raw) -> bool:
    """Reads `provider-services lease-status`. Returns False for a look-alike, such as an SDL."""
    try:
        services = decode_shape(document, _LeaseStatus, "lease status").services
    except InputError:
        return False
    saved.replicas |= {name: (each.available, each.total) for name, each in services.items()}
    return bool(services)
