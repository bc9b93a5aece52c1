"""Telling order spam from a large order, and for how long to be wary after it.

One large bid is business. It is spam once it starves other orders at a spammer's pace, or
large orders keep coming and none is taken up.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from akash_ext import Cluster, Finding, Memory, Order, Remember, Resources, Result, Wake
from akash_ext_reservation_release.amounts import in_words, total, unleased

_KEY = "spam"
_SIGNS = 3
_STARVING, _HAMMERING, _ABANDONING = (timedelta(seconds=s) for s in (30, 60, 1200))
# The last GPU of a full provider is all that is free, and no sign of spam.
_SHARE_OF_THE_CLUSTER = 0.25


class Spam(Struct, frozen=True, kw_only=True):
    until: datetime
    owner: str
    """Who held or asked for the most. For the time, a lease here earns them no trust."""
    most: Resources
    refusals_before: int
    holding: bool = False


def present_spam(memory: Memory, now: datetime) -> Spam | None:
    try:
        spam = msgspec.convert(memory[_KEY], Spam)
    except (KeyError, msgspec.ValidationError):
        return None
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
) -> Iterator[Result]:
    spam = present_spam(memory, now)
    if cluster.inventory and cluster.knows("inventory", "kubernetes"):
        size = total(node.allocatable for node in cluster.inventory.nodes)
        orders = _Orders(cluster, unleased(cluster.inventory), size, share, exempt, now)
        if spam and orders.was_taken_up(spam.owner):
            spam = None
        held = orders.held(spam)
        if suspects := orders.suspects(held, spam):
            owner = Counter(order.owner or "" for order in suspects).most_common(1)[0][0]
            if held:
                owner = max(held, key=lambda order: (order.total.gpu, order.total.cpu)).owner or ""
            spam = Spam(
                # Not on every call, since each change is stored.
                until=spam.until if spam and spam.until > now + relax * 0.9 else now + relax,
                owner=owner,
                most=total(o.total for o in held) if held else suspects[-1].total,
                refusals_before=spam.refusals_before if spam else cluster.refusals,
                holding=bool(held),
            )
            yield from [Wake(now + relax / 2)] if held else ()
        elif spam:
            spam = msgspec.structs.replace(spam, holding=False)
    yield Remember(_KEY, spam)
    if spam:
        yield Wake(spam.until)
        yield _finding(spam, cluster, share, tightens)


class _Orders(Struct):
    cluster: Cluster
    free: Resources
    size: Resources
    share: float
    exempt: Collection[str]
    now: datetime

    def was_taken_up(self, owner: str) -> bool:
        """Its last large bid has become a lease, here or elsewhere: that was business."""
        bids = (o for o in reversed(self.cluster.orders) if o.owner == owner and o.bid_at)
        last = next((order for order in bids if self._is_large(order.total)), None)
        return last is not None and last.outcome in ("won", "lost")

    def held(self, known: Spam | None) -> list[Order]:
        """The unaccepted bids, if together they hold too much. Tenants do not prolong spam."""
        if self.cluster.knows("provider-log"):
            bids = [o for o in self.cluster.orders if o.held and o.outcome == "open" and o.bid_at]
        else:
            bids = [bid.order for bid in self.cluster.bids if bid.open]
        trusted = self._paid(known).union(self.exempt) if known else self.exempt
        bids = [order for order in bids if order.owner and order.owner not in trusted]
        return bids if bids and self._is_large(total(order.total for order in bids)) else []

    def suspects(self, held: list[Order], known: Spam | None) -> list[Order]:
        """Once spam is `known`, it lasts for as long as its bids hold."""
        if held and (known or self._starved(held) >= _SIGNS):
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
        return next((each for each in (hammering, abandoned) if len(each) >= _SIGNS), [])

    def _paid(self, known: Spam | None) -> set[str]:
        """Whoever has taken a lease, here or elsewhere, but for the suspect."""
        owners = {lease.owner for lease in self.cluster.leases.values() if lease}
        owners.update(o.owner or "" for o in self.cluster.orders if o.outcome in ("won", "lost"))
        return owners - {known.owner} if known else owners

    def _starved(self, held: list[Order]) -> int:
        """Orders that have just been turned away, and that would have fitted but for the bids."""
        since = max(self.now - _STARVING, min(order.bid_at or self.now for order in held))
        return sum(
            bool(order.ended_at and order.ended_at >= since and order.total.fits_in(self.free))
            for order in self.cluster.orders
            if order.reason == "capacity"
        )

    def _is_large(self, amounts: Resources) -> bool:
        free, size = self.free.as_dict(), self.size.as_dict()
        return any(
            amount > max(self.share * free[name], _SHARE_OF_THE_CLUSTER * size[name], 1)
            for name, amount in amounts.as_dict().items()
        )


def _finding(spam: Spam, cluster: Cluster, share: float, tightens: bool) -> Finding:
    most = f"{spam.most.gpu} GPUs" if spam.most.gpu > 1 else in_words(spam.most)
    # The count starts anew with the process.
    refused = cluster.refusals - spam.refusals_before * (cluster.refusals >= spam.refusals_before)
    if spam.holding:
        message = f"Unaccepted bids hold {most}, most of it for {spam.owner}."
    else:
        message = f"Orders for {most} have kept coming and were not taken up, as from {spam.owner}."
    if not tightens:
        advice = "Set tighten_on_spam = true, or put the owner into deny."
    elif cluster.bids:
        message += (
            f" New owners now get {share * 100:g}% of what is free at most: {refused:,} refused."
        )
        advice = "Nothing. A bid that was placed holds until its time-out; the screen then relaxes."
    else:
        advice = "Nothing stops it until the price script asks: scripts/install-bid-screen."
    return Finding(
        code="order-spam",
        severity="warning",
        message=message,
        advice=advice,
        details={"owner": spam.owner, "amounts": spam.most.as_dict(), "refused": refused},
        sources=("kubernetes", "inventory"),
    )
