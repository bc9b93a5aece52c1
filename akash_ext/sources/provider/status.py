"""Decodes the provider's `/status` and the inventory operator's `/v1/inventory`."""

from datetime import timedelta
from decimal import Decimal
from math import floor

from msgspec import Raw, Struct, field

from akash_ext.api.facts import (
    Inventory,
    InventoryNode,
    InventoryStorage,
    OfferedNode,
    ProviderStatus,
    Reservation,
    Resources,
)
from akash_ext.errors import InputError
from akash_ext.sources.decoding import Quantity, decode_shape, exact_quantity

# `jq` and browsers turn a number near 2**64 into a float.
_Number = int | float


def _whole(number: _Number) -> int:
    """Returns the integer. A float keeps its printed digits, so that its rounding still shows."""
    if abs(number) > 2**65:
        raise InputError("not a valid provider /status: it has a number far beyond 64 bits")
    return number if isinstance(number, int) else int(Decimal(repr(number)))


class _Amounts(Struct):
    cpu: _Number = 0
    gpu: _Number = 0
    memory: _Number = 0
    storage_ephemeral: _Number = 0

    def resources(self) -> Resources:
        return Resources(
            cpu=_whole(self.cpu),
            gpu=_whole(self.gpu),
            memory=_whole(self.memory),
            storage=_whole(self.storage_ephemeral),
        )


class _Reserved(_Amounts):
    storage: dict[str, _Number] | None = None

    def reservation(self) -> Reservation:
        volumes = {name: _whole(size) for name, size in (self.storage or {}).items()}
        return Reservation(resources=self.resources(), volumes=volumes)


class _StatusNode(_Amounts):
    """A node in `/status`. Before v0.5 it has only its available amounts, at the top level."""

    name: str | None = None
    allocatable: _Amounts | None = None
    available: _Amounts | None = None


class _StatusStorage(Struct):
    name: str = field(name="class")
    size: _Number = 0


class _Available(Struct):
    nodes: list[_StatusNode] | None = None
    storage: list[_StatusStorage] | None = None


class _StatusInventory(Struct):
    available: _Available = field(default_factory=_Available)
    pending: list[_Reserved] | None = None
    active: list[_Reserved] | None = None
    error: dict[str, Raw] | str | None = None


class _StatusCluster(Struct):
    inventory: _StatusInventory


class _Status(Struct):
    cluster: _StatusCluster
    reclamation_window: object = None
    """Nanoseconds. Any other form must not make the whole document unreadable."""

    @property
    def window(self) -> timedelta | None:
        given = self.reclamation_window
        if isinstance(given, int | float) and 0 < given < 2**63:
            return timedelta(seconds=given / 1e9)
        return None


def decode_status(data: bytes | Raw) -> ProviderStatus:
    status = decode_shape(data, _Status, "provider /status")
    inventory = status.cluster.inventory
    return ProviderStatus(
        nodes=tuple(
            OfferedNode(
                name=node.name or None,
                available=(node.available or node).resources(),
                allocatable=node.allocatable.resources() if node.allocatable else None,
            )
            for node in inventory.available.nodes or ()
        ),
        pending=tuple(entry.reservation() for entry in inventory.pending or ()),
        active=tuple(entry.reservation() for entry in inventory.active or ()),
        storage={entry.name: _whole(entry.size) for entry in inventory.available.storage or ()},
        ready=inventory.error is None,
        reclamation_window=status.window,
    )


class _Boxed(Struct):
    """A quantity as grpcurl prints it. It also spells keys in camel case."""

    string: Quantity = 0


class _Pair(Struct):
    allocatable: Quantity | _Boxed | None = None
    allocated: Quantity | _Boxed | None = None

    def amount(self, which: str, scale: int = 1) -> int:
        given = getattr(self, which) or 0
        # `0.1Gi` is no whole number of bytes. The provider rounds up what that leaves available.
        return floor(exact_quantity(given.string if isinstance(given, _Boxed) else given) * scale)


class _Counted(Struct):
    quantity: _Pair = field(default_factory=_Pair)


class _Card(Struct):
    name: str = ""


class _Gpus(_Counted):
    info: list[_Card] | None = None


class _NodeResources(Struct):
    cpu: _Counted = field(default_factory=_Counted)
    memory: _Counted = field(default_factory=_Counted)
    gpu: _Gpus = field(default_factory=_Gpus)
    ephemeral_storage: _Pair = field(default_factory=_Pair)
    in_camel_case: _Pair | None = field(default=None, name="ephemeralStorage")

    def amounts(self, which: str) -> Resources:
        return Resources(
            cpu=self.cpu.quantity.amount(which, 1000),
            gpu=self.gpu.quantity.amount(which),
            memory=self.memory.quantity.amount(which),
            storage=(self.in_camel_case or self.ephemeral_storage).amount(which),
        )


class _Capabilities(Struct):
    storage_classes: list[str] | None = None
    in_camel_case: list[str] | None = field(default=None, name="storageClasses")

    def classes(self) -> tuple[str, ...]:
        return tuple(self.storage_classes or self.in_camel_case or ())


class _InventoryNode(Struct):
    name: str
    resources: _NodeResources
    capabilities: _Capabilities = field(default_factory=_Capabilities)


class _Class(Struct):
    name: str = field(name="class")


class _Pool(_Counted, kw_only=True):
    info: _Class


class _Inventory(Struct):
    nodes: list[_InventoryNode] | None
    storage: list[_Pool] | None = None


def decode_inventory(data: bytes | Raw) -> Inventory:
    inventory = decode_shape(data, _Inventory, "/v1/inventory")
    return Inventory(
        nodes=tuple(
            InventoryNode(
                name=node.name,
                allocatable=node.resources.amounts("allocatable"),
                allocated=node.resources.amounts("allocated"),
                gpu_models=tuple(card.name for card in node.resources.gpu.info or ()),
                storage_classes=node.capabilities.classes(),
            )
            for node in inventory.nodes or ()
        ),
        storage={
            pool.info.name: InventoryStorage(
                allocatable=pool.quantity.amount("allocatable"),
                allocated=pool.quantity.amount("allocated"),
            )
            for pool in inventory.storage or ()
        },
    )
