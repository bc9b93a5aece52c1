"""The life of each order, put together from the lines of the provider's log."""

from datetime import datetime

from msgspec.structs import replace

from akash_ext.api.facts import NOTHING, Order, Resources
from akash_ext.sources.provider.declines import shortage
from akash_ext.sources.provider.log_lines import Line
from akash_ext.sources.provider.tally import Tally

MOST_HELD, MOST_OTHERS = 5000, 1000
_OTHER_LACK = "the GPU model, a storage class, or room on one node"


class OrderLedger:
    """Keeps the orders that hold a reservation, and the latest of the others."""

    def __init__(self, most_others: int = MOST_OTHERS) -> None:
        self.held: dict[str, Order] = {}
        self.dropped: Resources | None = None
        """By bids, since the provider's latest snapshot. `None` until the log has shown one."""
        self.tally = Tally()
        self._snapshot: str | None = None
        self._others: dict[str, Order] = {}
        self._most_others = most_others

    @property
    def orders(self) -> tuple[Order, ...]:
        """The others by their latest line, then those that are held by their reservation."""
        return (*self._others.values(), *self.held.values())

    def note(self, line: Line) -> None:
        if line.step == "restart":
            self.restart(line.at)
        elif line.step == "snapshot":
            self.dropped, self._snapshot = NOTHING, line.detail
        elif line.step in ("given-up", "unclosed"):
            self.tally.note_closing(
                replace(_new(line.order), ended_at=line.at, detail=line.detail), line.step
            )
        else:
            known = self.held.get(line.order) or self._others.get(line.order)
            order = known or _new(line.order)
            # A lease that ran was counted by its pods, and leaves nothing behind.
            is_a_drop = line.step == "released" and order.held and order.outcome != "won"
            if is_a_drop and self.dropped is not None:
                self.dropped += order.total
            after = _after(order, line)
            if line.reason == after.reason == "capacity":
                after = replace(after, detail=self._shortage(after, line.detail))
            self.tally.note(known, after, line.step)
            self._keep(after)

    def restart(self, at: datetime | None) -> None:
        """The provider's list went with its process. It reserves anew for what is still open."""
        self.dropped = self._snapshot = None
        for id in list(self.held):
            self.note(Line("released", id, at))

    def _shortage(self, order: Order, error: str | None) -> str | None:
        """The provider says only "insufficient capacity", unless it is of addresses."""
        if error != "insufficient capacity" or not self._snapshot:
            return error
        open_bids = (each.total for each in self.held.values() if each.outcome == "open")
        return shortage(order, self._snapshot, (*open_bids, self.dropped or NOTHING)) or _OTHER_LACK

    def _keep(self, order: Order) -> None:
        id = order.id or ""
        self._others.pop(id, None)
        if not order.held:
            self.held.pop(id, None)
        book, most = (self.held, MOST_HELD) if order.held else (self._others, self._most_others)
        book[id] = order
        if len(book) > most:
            del book[next(iter(book))]


def _new(id: str) -> Order:
    return Order(id=id, owner=id.partition("/")[0])


def _after(order: Order, line: Line) -> Order:
    step, at = line.step, line.at
    if step == "seen":
        return replace(order, units=line.units or order.units)
    if step == "reserved":
        return replace(_new(line.order), units=order.units, held=True, reserved_at=at)
    if step in ("bid", "placed"):
        return replace(order, bid_at=at)
    if step == "released":
        order = replace(order, held=False, released_at=at)
    if order.outcome != "open":
        return order
    if step == "declined":
        return replace(order, outcome=step, ended_at=at, reason=line.reason, detail=line.detail)
    if step in ("won", "lost", "closed", "timeout"):
        return replace(order, outcome=step, ended_at=at)
    # It ended with no word of why: the provider stopped, or the log has lost that line.
    if step == "ended" and not order.held:
        return replace(order, outcome="declined", reason="not-logged", ended_at=at)
    return replace(order, outcome="closed", ended_at=at)
