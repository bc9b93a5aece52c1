"""The life of each order, put together from the lines of the provider's log."""

from datetime import datetime

from msgspec.structs import replace

from akash_ext.facts import NOTHING, Order, Resources
from akash_ext.sources.provider.log_lines import Line

MOST_HELD, MOST_OTHERS = 5000, 1000


class OrderLedger:
    """Keeps the orders that hold a reservation, and the latest of the others."""

    def __init__(self, most_others: int = MOST_OTHERS) -> None:
        self.held: dict[str, Order] = {}
        self.dropped: Resources | None = None
        """By bids, since the provider's latest snapshot. `None` until the log has shown one."""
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
            self.dropped = NOTHING
        else:
            order = self.held.get(line.order) or self._others.get(line.order) or _new(line.order)
            # A lease that ran was counted by its pods, and leaves nothing behind.
            is_a_drop = line.step == "released" and order.held and order.outcome != "won"
            if is_a_drop and self.dropped is not None:
                self.dropped += order.total
            self._keep(_after(order, line))

    def restart(self, at: datetime | None) -> None:
        """The provider's list went with its process. It reserves anew for what is still open."""
        self.dropped = None
        for id in list(self.held):
            self.note(Line("released", id, at))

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
    if step == "bid":
        return replace(order, bid_at=at)
    if step == "released":
        order = replace(order, held=False, released_at=at)
    if order.outcome != "open":
        return order
    if step in ("won", "lost", "closed", "timeout", "declined"):
        return replace(order, outcome=step, ended_at=at)
    # It ended with no word of why: the provider stopped, or the log has lost that line.
    unbid = step == "ended" and not order.held
    return replace(order, outcome="declined" if unbid else "closed", ended_at=at)
