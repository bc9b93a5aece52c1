"""Which of the bids that we let through are still unaccepted.

`/status` lists reservations without their orders, so each bid is followed by its amounts.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from akash_ext.contract.cluster import Cluster
from akash_ext.facts.leases import LeaseId
from akash_ext.facts.orders import Bid
from akash_ext.facts.provider import ProviderStatus, Reservation
from akash_ext.facts.resources import Resources


class OpenBids:
    def __init__(self) -> None:
        self._listed_as: dict[Bid, Resources] = {}
        self._leases: Mapping[str, LeaseId | None] = {}

    def settled(self, cluster: Cluster, status: ProviderStatus, read: datetime) -> tuple[Bid, ...]:
        """The cluster's bids, with those closed that `status`, asked for at `read`, has lost."""
        leases_before, self._leases = self._leases, cluster.leases
        # One that came during the read may be missing from it.
        bids = [bid for bid in cluster.bids if bid.open and bid.at < read]
        if not bids:
            self._listed_as = {}
            return cluster.bids
        won = Counter(_new_tenants(leases_before, cluster.leases))
        still_open = self._match(
            _without(won, bids), Counter(map(amounts_on_nodes, status.pending))
        )
        ended = set(map(id, bids)) - set(map(id, still_open))
        return tuple(replace(bid, open=False) if id(bid) in ended else bid for bid in cluster.bids)

    def _match(self, bids: list[Bid], pending: Counter[Resources]) -> list[Bid]:
        """Among bids of one size, the oldest is taken to be the one that has ended."""
        known, self._listed_as = self._listed_as, {}
        matched, strays = [], []

        def claim(bid: Bid, amounts: Resources) -> None:
            pending[amounts] -= 1
            self._listed_as[bid] = amounts
            matched.append(bid)

        for bid in reversed(bids):
            if pending[amounts := known.get(bid) or bid.order.total] > 0:
                claim(bid, amounts)
            elif bid not in known:
                strays.append(bid)
        # Before v0.6.2 the price script is told the amounts without overcommit, which are larger.
        for bid in strays:
            smaller = [amounts for amounts in +pending if amounts.fits_in(bid.order.total)]
            if smaller:
                claim(bid, max(smaller, key=lambda amounts: amounts.cpu))
        return matched


def amounts_on_nodes(reservation: Reservation) -> Resources:
    return reservation.resources + Resources(memory=reservation.volumes.get("ram", 0))


def _new_tenants(
    before: Mapping[str, LeaseId | None], now: Mapping[str, LeaseId | None]
) -> list[str | None]:
    if now is before:
        return []
    return [lease.owner for name, lease in now.items() if lease and name not in before]


def _without(won: Counter[str | None], bids: list[Bid]) -> list[Bid]:
    """A lease stays in `pending` until it is healthy, but its namespace shows that it was won."""
    left = []
    for bid in bids:
        if won[bid.order.owner] > 0:
            won[bid.order.owner] -= 1
        else:
            left.append(bid)
    return left
