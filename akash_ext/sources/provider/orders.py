"""Reconstructs each order from the provider's log, and counts the outcomes."""

from collections import Counter, deque
from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from akash_ext.api.facts import NOTHING, Bidding, Order, Resources
from akash_ext.errors import InputError
from akash_ext.sources.provider.log_lines import Line, Step
from akash_ext.sources.provider.status import decode_status

_CLOSINGS_KEPT = 20


class Tally:
    """Counts the outcomes of all orders, since the ledger keeps only the latest ones."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._declined: Counter[str] = Counter()
        self._since_bid: dict[str, int] = {}
        self._latest: dict[str, Order] = {}
        self._closings: dict[Step, deque[Order]] = {
            step: deque(maxlen=_CLOSINGS_KEPT) for step in ("given-up", "unclosed")
        }

    @property
    def bidding(self) -> Bidding:
        return Bidding(
            seen=self._counts["seen"],
            bid=self._counts["bid"],
            won=self._counts["won"],
            declined=dict(self._declined.most_common()),
            since_bid=dict(self._since_bid),
            latest=dict(self._latest),
            given_up=tuple(self._closings["given-up"]),
            unclosed=tuple(self._closings["unclosed"]),
        )

    def note(self, before: Order | None, order: Order, step: Step) -> None:
        # The release of a lease that began before the log does not count as a seen order.
        self._counts["seen"] += before is None and step != "released"
        if step == "placed":
            self._counts["bid"] += 1
            self._since_bid = {}
        if before and before.outcome == order.outcome:
            return
        self._counts["won"] += order.outcome == "won"
        if reason := order.reason:
            self._declined[reason] += 1
            self._since_bid[reason] = self._since_bid.pop(reason, 0) + 1
            self._latest[reason] = order

    def note_closing(self, order: Order, step: Step) -> None:
        self._closings[step].append(order)


def merge_bidding(earlier: Bidding, later: Bidding) -> Bidding:
    """Adds up the counts of two consecutive files of a rotated log."""
    since = Counter() if later.bid else Counter(earlier.since_bid)
    for reason, count in later.since_bid.items():
        since[reason] = since.pop(reason, 0) + count
    return Bidding(
        seen=earlier.seen + later.seen,
        bid=earlier.bid + later.bid,
        won=earlier.won + later.won,
        declined=dict(Counter(earlier.declined) + Counter(later.declined)),
        since_bid=dict(since),
        latest={**earlier.latest, **later.latest},
        given_up=(*earlier.given_up, *later.given_up),
        unclosed=(*earlier.unclosed, *later.unclosed),
    )


MAX_HELD, MAX_OTHERS = 5000, 1000
_OTHER_SHORTAGE = "the GPU model, a storage class, or room on one node"


class OrderLedger:
    """Keeps the orders that hold a reservation, and the latest of the others."""

    def __init__(self, most_others: int = MAX_OTHERS) -> None:
        self.held: dict[str, Order] = {}
        self.tally = Tally()
        self._dropped: Resources | None = None
        self._snapshot: str | None = None
        self._others: dict[str, Order] = {}
        self._most_others = most_others

    @property
    def orders(self) -> tuple[Order, ...]:
        """The unreserved orders by their latest line, then the reserved ones by reservation."""
        return (*self._others.values(), *self.held.values())

    @property
    def dropped(self) -> Resources | None:
        """The resources that bids released since the latest snapshot. It needs debug logging."""
        has_sizes = all(order.units or order.outcome == "won" for order in self.held.values())
        return self._dropped if has_sizes else None

    def note(self, line: Line) -> None:
        if line.step == "restart":
            self.restart(line.at)
        elif line.step == "snapshot":
            self._dropped, self._snapshot = NOTHING, line.detail
        elif line.step in ("given-up", "unclosed"):
            self.tally.note_closing(
                replace(_new(line.order), ended_at=line.at, detail=line.detail), line.step
            )
        else:
            known = self.held.get(line.order) or self._others.get(line.order)
            order = known or _new(line.order)
            # A lease that ran was counted by its pods, so its end leaks nothing.
            is_a_drop = line.step == "released" and order.held and order.outcome != "won"
            if is_a_drop and self._dropped is not None:
                self._dropped = self._dropped + order.total if order.units else None
            after = _after(order, line)
            if line.reason == after.reason == "capacity":
                after = replace(after, detail=self._shortage(after, line.detail))
            self.tally.note(known, after, line.step)
            self._keep(after)

    def restart(self, at: datetime | None) -> None:
        """Releases all reservations, as a provider restart does. It re-reserves for open orders."""
        self._dropped = self._snapshot = None
        for id in list(self.held):
            self.note(Line("released", id, at))

    def _shortage(self, order: Order, error: str | None) -> str | None:
        """Returns what was short. Except for IPs, the log says only "insufficient capacity"."""
        if error != "insufficient capacity" or not self._snapshot or not order.units:
            return error
        open_bids = (each.total for each in self.held.values() if each.outcome == "open")
        taken = (*open_bids, self._dropped or NOTHING)
        return _short_resources(order, self._snapshot, taken) or _OTHER_SHORTAGE

    def _keep(self, order: Order) -> None:
        id = order.id or ""
        self._others.pop(id, None)
        if not order.held:
            self.held.pop(id, None)
        table, most = (self.held, MAX_HELD) if order.held else (self._others, self._most_others)
        table[id] = order
        if len(table) > most:
            del table[next(iter(table))]


def _short_resources(order: Order, snapshot: str, taken: Iterable[Resources]) -> str | None:
    """Names what the order lacked, by the provider's last snapshot minus what is `taken`."""
    document = b'{"cluster":{"inventory":{"available":%b}}}' % snapshot.encode()
    try:
        nodes = decode_status(document).nodes
    except InputError:
        return None
    rooms = [
        Resources(**{name: max(0, node.signed_available(name) or 0) for name in NOTHING.as_dict()})
        for node in nodes
    ]
    in_all = (sum(rooms, NOTHING) - sum(taken, NOTHING)).floored()
    short = [name for name, amount in (order.total - in_all).as_dict().items() if amount > 0]
    if not short and rooms:
        largest = {name: max(getattr(room, name) for room in rooms) for name in NOTHING.as_dict()}
        asked = (item for unit in order.units for item in unit.resources.as_dict().items())
        short = [f"{name} on one node" for name, amount in asked if amount > largest[name]]
    return ", ".join(dict.fromkeys(short)) or None


def _new(id: str) -> Order:
    return Order(id=id, owner=id.partition("/")[0])


def _after(order: Order, line: Line) -> Order:
    step, at = line.step, line.at
    if step == "seen":
        return replace(order, units=line.units or order.units)
    if step == "reserved":
        return replace(_new(line.order), units=order.units, held=True, reserved_at=at)
    if step in ("bid", "placed"):
        return replace(order, bid_at=at, placed=step == "placed")
    if step == "released":
        order = replace(order, held=False, released_at=at)
    if order.outcome != "open":
        return order
    if step == "declined":
        return replace(order, outcome=step, ended_at=at, reason=line.reason, detail=line.detail)
    if step in ("won", "lost", "closed", "timeout"):
        return replace(order, outcome=step, ended_at=at)
    # The order ended without a reason: the provider stopped, or that line was lost.
    if step == "ended" and not order.held:
        return replace(order, outcome="declined", reason="not-logged", ended_at=at)
    return replace(order, outcome="closed", ended_at=at)
