"""Detects order spam, and decides how long the bid screen stays strict after it.

One large bid is normal. It is spam if it starves other orders in quick succession, or if large
orders keep coming and none becomes a lease.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from akash_ext import Cluster, Finding, Memory, Order, Remember, Resources, Result, Wake, recall
from akash_ext_reservation_release.amounts import format_resources, total, unleased
from akash_ext_reservation_release.screen import current_tenants, unaccepted

_KEY = "spam"
_MIN_ORDERS = 3
_SCREEN_COPES = timedelta(hours=1)
# The time windows for starved orders, for repeated large orders, and for abandoned large bids.
_STARVING, _HAMMERING, _ABANDONING = (timedelta(seconds=s) for s in (30, 60, 1200))
# A large order is also a share of the whole cluster: asking for the last free GPU is not spam.
_SHARE_OF_THE_CLUSTER = 0.25


class Spam(Struct, frozen=True, kw_only=True):
    until: datetime = datetime.min.replace(tzinfo=UTC)
    owner: str = ""
    """Who reserved or asked for the most. Meanwhile this owner counts as a newcomer."""
    most: Resources = Resources()
    refusals_before: int = 0
    holding: bool = False


def current_spam(memory: Memory, now: datetime) -> Spam | None:
    spam = recall(memory, _KEY, Spam)
    return spam if now < spam.until else None


def watch_spam(
    cluster: Cluster,
    memory: Memory,
    now: datetime,
    *,
    exempt: Collection[str],
    share: float,
    relax: timedelta,
    tightens: bool,
    is_screening: bool,
) -> Iterator[Result]:
    spam = current_spam(memory, now)
    if cluster.inventory and cluster.knows("inventory", "kubernetes"):
        free = unleased(cluster.inventory)
        size = total(node.allocatable for node in cluster.inventory.nodes)
        orders = _Orders(cluster, free, _largest_ordinary(free, size, share), exempt, now)
        if spam and orders.was_taken_up(spam.owner):
            spam = None
        held = orders.held(spam)
        if suspects := orders.suspects(held, spam):
            owner = Counter(order.owner or "" for order in suspects).most_common(1)[0][0]
            if held:
                owner = max(held, key=lambda order: (order.total.gpu, order.total.cpu)).owner or ""
            spam = Spam(
                # Extend it only now and then, since each change is written to the stored state.
                until=spam.until if spam and spam.until > now + relax * 0.9 else now + relax,
                owner=owner,
                most=total(o.total for o in held) if held else suspects[-1].total,
                refusals_before=spam.refusals_before if spam else cluster.refusals,
                holding=bool(held),
            )
            if held:
                yield Wake(now + relax / 2)
        elif spam:
            spam = replace(spam, holding=False)
    yield Remember(_KEY, spam)
    if spam:
        yield Wake(spam.until)
        yield _finding(spam, cluster, share, tightens, is_screening)


def _largest_ordinary(free: Resources, size: Resources, share: float) -> Resources:
    """Returns the most that an order can ask for without counting as large."""
    return Resources(
        **{
            name: int(max(share * amount, _SHARE_OF_THE_CLUSTER * getattr(size, name), 1))
            for name, amount in free.as_dict().items()
        }
    )


class _Orders(Struct):
    cluster: Cluster
    free: Resources
    ordinary: Resources
    exempt: Collection[str]
    now: datetime

    def was_taken_up(self, owner: str) -> bool:
        """Returns whether the owner's last large order became a lease, here or elsewhere."""
        bids = (o for o in reversed(self.cluster.orders) if o.owner == owner and o.bid_at)
        last = next((order for order in bids if self._is_large(order.total)), None)
        return last is not None and last.outcome in ("won", "lost")

    def held(self, known: Spam | None) -> list[Order]:
        """Returns the unaccepted bids if their sum is large. Paying tenants do not prolong spam."""
        bids = [o for o in self.cluster.orders if o.held and o.outcome == "open" and o.bid_at]
        # Without debug lines, only the price script's requests have the sizes.
        if not self.cluster.knows("provider-log") or not any(order.units for order in bids):
            bids = unaccepted(self.cluster)
        trusted = self._paid(known).union(self.exempt) if known else self.exempt
        bids = [order for order in bids if order.owner and order.owner not in trusted]
        return bids if bids and self._is_large(total(order.total for order in bids)) else []

    def suspects(self, held: list[Order], known: Spam | None) -> list[Order]:
        """Returns the orders that look like spam. `known` spam lasts while its bids are open."""
        if held and (known or self._starved(held) >= _MIN_ORDERS):
            return held
        paid = self._paid(known)
        large = [
            bid
            for bid in self.cluster.bids
            if self.now - bid.at < _ABANDONING and bid.order.owner
            if bid.order.owner not in paid and bid.order.owner not in self.exempt
            if self._is_large(bid.order.total)
        ]
        hammering = [bid.order for bid in large if self.now - bid.at < _HAMMERING]
        abandoned = [bid.order for bid in large if not bid.refusal] if held else []
        return next((each for each in (hammering, abandoned) if len(each) >= _MIN_ORDERS), [])

    def _paid(self, known: Spam | None) -> set[str]:
        """Returns the owners who have taken a lease, here or elsewhere, except the suspect."""
        owners = current_tenants(self.cluster)
        owners.update(o.owner or "" for o in self.cluster.orders if o.outcome in ("won", "lost"))
        return owners - {known.owner} if known else owners

    def _starved(self, held: list[Order]) -> int:
        """Counts the orders just declined for capacity that would have fitted without the bids."""
        since = max(self.now - _STARVING, min(order.bid_at or self.now for order in held))
        return sum(
            bool(order.ended_at and order.ended_at >= since and order.total.fits_in(self.free))
            for order in self.cluster.orders
            if order.reason == "capacity" and order.units
        )

    def _is_large(self, amounts: Resources) -> bool:
        return not amounts.fits_in(self.ordinary)


def _finding(
    spam: Spam, cluster: Cluster, share: float, tightens: bool, is_screening: bool
) -> Finding:
    most = f"{spam.most.gpu} GPUs" if spam.most.gpu > 1 else format_resources(spam.most)
    refused = cluster.refusals
    # The counter restarts with the process, and may then be below the remembered one.
    if refused >= spam.refusals_before:
        refused -= spam.refusals_before
    if spam.holding:
        message = f"Unaccepted bids hold {most}, most of it for {spam.owner}."
    else:
        message = f"Orders for {most} have kept coming and were not taken up, as from {spam.owner}."
    if not tightens:
        advice = "Set tighten_on_spam = true, or put the owner into deny."
    elif is_screening:
        message += (
            f" New owners now get {share * 100:g}% of what is free at most: {refused:,} refused."
        )
        advice = "Nothing. A bid that was placed holds until its time-out; the screen then relaxes."
    else:
        advice = "Nothing stops it until the price script asks: run `scripts/install-bid-screen`."
    return Finding(
        code="order-spam",
        title="Large orders are not taken up, and block others",
        severity="warning",
        message=message,
        advice=advice,
        details={"owner": spam.owner, "amounts": spam.most.as_dict(), "refused": refused},
        sources=("kubernetes", "inventory"),
        alert_after=_SCREEN_COPES if tightens and is_screening else timedelta(0),
    )
