"""Counting what becomes of orders. The ledger itself keeps only the latest."""

from collections import Counter, deque

from akash_ext.api.facts import Bidding, Order
from akash_ext.sources.provider.log_lines import Step

_CLOSINGS_KEPT = 20


class Tally:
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
        # A lease that began before the log did is no order that was seen.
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


def both(earlier: Bidding, later: Bidding) -> Bidding:
    """Of two files of a rotated log."""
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
