"""What the provider offers in `/status`, and what its inventory operator counts."""

from collections.abc import Mapping
from decimal import Decimal

from msgspec import Struct

from akash_ext.facts.resources import NOTHING, Resources


class OfferedNode(Struct, frozen=True, kw_only=True):
    """One node of `/status`. Providers before v0.5 give neither name nor allocatable."""

    name: str | None
    available: Resources
    """As printed, so a count that wrapped is near 2**64."""
    allocatable: Resources | None = None

    def signed_available(self, resource: str) -> int | None:
        """The figure before the provider cast it to unsigned; `None` if rounding lost it."""
        printed = self.available.as_dict()[resource]
        if printed < 2**63:
            return printed
        # `jq` and browsers print a float's shortest digits: 2**64 - 1 as 18446744073709552000.
        rounded = printed >= 2**64 or Decimal(repr(float(printed))) == printed
        return None if rounded else printed - 2**64


class Reservation(Struct, frozen=True, kw_only=True):
    """One entry of `pending` or `active`. It carries no order id."""

    resources: Resources
    volumes: Mapping[str, int] = {}
    """Bytes by storage class. The class `ram` is charged to a node's memory."""


class ProviderStatus(Struct, frozen=True, kw_only=True):
    nodes: tuple[OfferedNode, ...] = ()
    pending: tuple[Reservation, ...] = ()
    active: tuple[Reservation, ...] = ()
    storage: Mapping[str, int] = {}
    """Available bytes by storage class."""
    ready: bool = True
    """False until the provider has had a first snapshot from the inventory operator."""


class LeaseTimeout(Struct, frozen=True, kw_only=True):
    """How long a service may stay down, on average, before the provider closes its lease."""

    seconds: float | None = None
    assumed: bool = False
    """It is the default of the provider's chart, which an operator may have changed."""

    def __str__(self) -> str:
        """As in "it closes the lease after about 2 hours"."""
        if self.seconds is None:
            return "after 8 minutes to 24 hours, depending on its settings"
        units = ((3600, "hours"), (60, "minutes"), (1, "seconds"))
        size, unit = next((each for each in units if self.seconds >= 1.5 * each[0]), units[-1])
        caveat = ", unless its default was changed" if self.assumed else ""
        return f"after about {round(self.seconds / size)} {unit}{caveat}"


class InventoryNode(Struct, frozen=True, kw_only=True):
    name: str
    allocatable: Resources
    allocated: Resources = NOTHING
    gpu_models: tuple[str, ...] = ()
    """One model name for each card that the operator recognised."""
    storage_classes: tuple[str, ...] = ()


class InventoryStorage(Struct, frozen=True, kw_only=True):
    allocatable: int
    allocated: int = 0


class Inventory(Struct, frozen=True, kw_only=True):
    """The operator's `/v1/inventory`. It knows nothing of reservations."""

    nodes: tuple[InventoryNode, ...] = ()
    storage: Mapping[str, InventoryStorage] = {}
