"""Decodes the price script's request, and tracks which screened bids are still unaccepted.

`/status` lists reservations without their orders, so each bid is matched by its amounts.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from akash_ext.api.facts import (
    Bid,
    Cluster,
    LeaseId,
    Order,
    OrderUnit,
    ProviderStatus,
    Resources,
)
from akash_ext.sources.decoding import decode_shape

_Amount = Annotated[int, Meta(ge=0)]
# The chain allows 20 in a group. Each order is kept for a while, so its size must be bounded.
_MAX_SERVICES = 50
_KEEP = timedelta(minutes=30)
# Separate limits, so that a flood of refused orders cannot push out the open bids.
_MAX_OPEN, _MAX_OTHERS = 1000, 200


class _Card(Struct):
    model: Annotated[str, Meta(max_length=100)] = ""


class _Attributes(Struct):
    vendor: dict[str, _Card] | None = None


class _Gpu(Struct):
    units: _Amount = 0
    attributes: _Attributes | None = None

    @property
    def model(self) -> str | None:
        """The GPU model, or `None` unless the order accepts exactly one."""
        cards = self.attributes.vendor if self.attributes else None
        models = {card.model for card in (cards or {}).values()}
        return models.pop() if len(models) == 1 and models.isdisjoint(("", "*")) else None


class _Volume(Struct):
    kind: str = field(default="ephemeral", name="class")
    size: _Amount = 0


class _Service(Struct):
    cpu: _Amount = 0
    memory: _Amount = 0
    gpu: _Gpu | None = None
    storage: list[_Volume] | None = None
    count: _Amount = 1

    def unit(self) -> OrderUnit:
        gpu = self.gpu or _Gpu()
        resources = Resources(
            cpu=self.cpu,
            gpu=gpu.units,
            memory=self.memory + self._size_of("ram"),
            storage=self._size_of("ephemeral"),
        )
        return OrderUnit(resources=resources, count=self.count, gpu_model=gpu.model)

    def _size_of(self, kind: str) -> int:
        return sum(volume.size for volume in self.storage or () if volume.kind == kind)


class _Request(Struct):
    resources: Annotated[list[_Service], Meta(max_length=_MAX_SERVICES)]


def decode_price_request(data: bytes, owner: str | None) -> Order:
    request = decode_shape(data, _Request, "price script input")
    return Order(owner=owner, units=tuple(service.unit() for service in request.resources))


class OpenBids:
    def __init__(self) -> None:
        self._listed_as: dict[Bid, Resources] = {}
        self._leases: Mapping[str, LeaseId | None] = {}

    def settled(self, cluster: Cluster, status: ProviderStatus, read: datetime) -> tuple[Bid, ...]:
        """Returns the cluster's bids, with those closed that `status` (read at `read`) lacks."""
        leases_before, self._leases = self._leases, cluster.leases
        # A bid that was placed during the read may be missing from it.
        bids = [bid for bid in cluster.bids if bid.open and bid.at < read]
        if not bids:
            self._listed_as = {}
            return cluster.bids
        won = Counter(_new_tenants(leases_before, cluster.leases))
        still_open = self._match(
            _without(won, bids), Counter(each.on_nodes for each in status.pending)
        )
        ended = set(map(id, bids)) - set(map(id, still_open))
        return tuple(replace(bid, open=False) if id(bid) in ended else bid for bid in cluster.bids)

    def _match(self, bids: list[Bid], pending: Counter[Resources]) -> list[Bid]:
        """Returns the bids that are still pending. Of equal bids, the oldest is taken to end."""
        known, self._listed_as = self._listed_as, {}
        matched, unmatched = [], []

        def claim(bid: Bid, amounts: Resources) -> None:
            pending[amounts] -= 1
            self._listed_as[bid] = amounts
            matched.append(bid)

        for bid in reversed(bids):
            if pending[amounts := known.get(bid) or bid.order.total] > 0:
                claim(bid, amounts)
            elif bid not in known:
                unmatched.append(bid)
        # Before v0.6.2 the price script gets the amounts without overcommit, which are larger.
        for bid in unmatched:
            smaller = [amounts for amounts in +pending if amounts.fits_in(bid.order.total)]
            if smaller:
                claim(bid, max(smaller, key=lambda amounts: amounts.cpu))
        return matched


def _new_tenants(
    before: Mapping[str, LeaseId | None], now: Mapping[str, LeaseId | None]
) -> list[str | None]:
    if now is before:
        return []
    return [lease.owner for name, lease in now.items() if lease and name not in before]


def _without(won: Counter[str | None], bids: list[Bid]) -> list[Bid]:
    """Returns the bids that were not won. A won bid stays in `pending` until it is healthy."""
    left = []
    for bid in bids:
        if won[bid.order.owner] > 0:
            won[bid.order.owner] -= 1
        else:
            left.append(bid)
    return left


def recent_bids(bids: tuple[Bid, ...], now: datetime) -> tuple[Bid, ...]:
    room, horizon, kept = {True: _MAX_OPEN, False: _MAX_OTHERS}, now - _KEEP, []
    for bid in reversed(bids):
        if room[bid.open] and (bid.open or bid.at > horizon):
            room[bid.open] -= 1
            kept.append(bid)
    return tuple(reversed(kept))
