"""Orders, as the provider's log tells of them or its price script asks about them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from akash_ext.facts.resources import NOTHING, Resources

OrderOutcome = Literal["open", "won", "lost", "closed", "declined", "timeout"]


class OrderUnit(Struct, frozen=True, kw_only=True):
    """One service of an order. `resources` is for one replica, RAM volumes counted as memory."""

    resources: Resources
    count: int = 1
    gpu_model: str | None = None


class Order(Struct, frozen=True, kw_only=True):
    id: str | None = None
    """`owner/dseq/gseq/oseq`. The price script is not told it."""
    owner: str | None = None
    units: tuple[OrderUnit, ...] = ()
    outcome: OrderOutcome = "open"
    held: bool = False
    """The log has told of its reservation, and not yet of a release."""
    reserved_at: datetime | None = None
    """Like the other times, `None` also where the log has no dates."""
    bid_at: datetime | None = None
    ended_at: datetime | None = None
    """When the outcome became known."""
    released_at: datetime | None = None
    """When the provider dropped the reservation from its list."""

    @property
    def total(self) -> Resources:
        if len(self.units) == 1 and self.units[0].count == 1:
            return self.units[0].resources  # the usual order, and every open bid is summed often
        return sum((unit.resources * unit.count for unit in self.units), NOTHING)


class Bid(Struct, frozen=True, kw_only=True):
    """One answer that akash-ext gave to the price script."""

    order: Order
    at: datetime
    refusal: str | None = None
    """Why the provider was told not to bid; `None` if it was free to."""
    open: bool = False
    """It was let through, and has been seen neither to leave `pending` nor to become a lease."""
