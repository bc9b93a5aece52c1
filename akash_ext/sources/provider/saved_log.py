"""Reads a saved log of the provider, of any size.

Only the end is parsed line by line. In the earlier part only the orders that keep their
reservation matter, and a few searches of each block find those.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from akash_ext.api.facts import Bidding, Order
from akash_ext.sources.provider.log_formats import TEXT_LINE
from akash_ext.sources.provider.log_lines import (
    CLOSING,
    NEW_ORDER_KEY,
    ORDER_ID,
    ORDER_KEY,
    RELEASED,
    REQUESTED,
    RESERVED,
    RESTART,
    SNAPSHOT,
    may_matter,
    parse_line,
    uncoloured,
)
from akash_ext.sources.provider.orders import OrderLedger, Tally

FULLY_READ_BYTES = 8 * 2**20
_BLOCK_BYTES = 2**20
_FEW_LINES = 40
_NO_ROOM = b"reserving resources"
_MAX_FOLLOWED = 200
# No quote may follow the message, which rules out one that stands inside a quoted value.
_TEXT_ID = rb'[^"\n]*order=(?:\x1b\[0m)?(%s)[^"\n]*$' % ORDER_ID
# Inside a JSON string, the quotes around these keys would be escaped.
_JSON_ID = rb'[\w ]+(?:", ?| \{)(?:"\w++": ?"[^"\\\n]*+", ?)*?"oid": ?"(%s)"' % ORDER_ID
_ID_AFTER = re.compile(_TEXT_ID + b"|" + _JSON_ID, re.MULTILINE)


def read_provider_log(blocks: Iterable[bytes]) -> tuple[tuple[Order, ...], Bidding]:
    """Returns the log's orders, and the counts for the part that was parsed line by line."""
    ledger, size = OrderLedger(), 0
    last: deque[_Block] = deque()
    skimmed = False
    for text in _thinned(blocks):
        last.append(_Block(text))
        size += len(text)
        while len(last) > 1 and size - len(last[0].text) >= FULLY_READ_BYTES:
            size -= len(last[0].text)
            last.popleft().skim(ledger, last[0])
            skimmed = True
    whole, ledger.tally = set(ledger.held), Tally()
    for block in last:
        whole |= block.read(ledger)
    # Drop the orders that began in the skimmed part, since only some of their lines were read.
    orders = tuple(o for o in ledger.orders if not skimmed or o.held or o.id in whole)
    return orders, ledger.tally.bidding


def _thinned(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Cuts blocks with few orders down to those lines, so that a quiet log is parsed in full."""
    gathered = bytearray()
    for block in blocks:
        spans = list(islice(_order_lines(block), _FEW_LINES))
        is_thin = len(spans) < _FEW_LINES
        if is_thin:
            others = (*_lines_with(block, RESTART), *_lines_with(block, CLOSING))
            for start, end in sorted({*spans, *others, *_snapshots_before(block, spans)}):
                gathered += block[start:end] + b"\n"
        if gathered and (not is_thin or len(gathered) >= _BLOCK_BYTES):
            yield bytes(gathered)
            gathered.clear()
        if not is_thin:
            yield block
    yield bytes(gathered)


def _order_lines(block: bytes) -> Iterator[tuple[int, int]]:
    yield from _lines_with(block, ORDER_KEY)
    # Spare a block of an earlier format the second search.
    starts = 0, block.rfind(b"\n", 0, -1) + 1
    if not all(TEXT_LINE.match(uncoloured(block[at : at + 200])) for at in starts):
        yield from _lines_with(block, NEW_ORDER_KEY)


def _snapshots_before(block: bytes, lines: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yields the snapshot before each order declined for capacity, which shows what was short."""
    for start, end in lines:
        if _NO_ROOM in block[start:end] and (at := block.rfind(SNAPSHOT, 0, start)) >= 0:
            yield next(_lines_with(block, SNAPSHOT, at))


class _Block:
    def __init__(self, text: bytes) -> None:
        self.text = text

    @cached_property
    def released(self) -> dict[str, int]:
        return self._orders_with(RELEASED)

    def read(self, ledger: OrderLedger) -> set[str]:
        """Parses every line into the ledger, and returns the ids of the orders that begin here."""
        begun = set()
        for text in self.text.split(b"\n"):
            if may_matter(text) and (line := parse_line(text)):
                ledger.note(line)
                if line.step == "seen":
                    begun.add(line.order)
        return begun

    def skim(self, ledger: OrderLedger, following: "_Block") -> None:
        """Parses only the orders that are still reserved at the end of the following block."""
        released = self.released
        new = {
            id: at
            for id, at in self._orders_with(RESERVED).items()
            if at > released.get(id, -1) and id not in following.released
        }
        waiting = [id for id, o in ledger.held.items() if o.outcome != "won" and id not in released]
        if RESTART in self.text or len(new) + len(waiting) > _MAX_FOLLOWED:
            self.read(ledger)
            return
        for id in released.keys() & ledger.held.keys():
            del ledger.held[id]
        for id in waiting:
            self._follow(ledger, id, 0)
        for id, at in new.items():
            requested = self.text.rfind(REQUESTED + id.encode() + b",", 0, at)
            self._follow(ledger, id, max(0, requested))

    def _follow(self, ledger: OrderLedger, id: str, offset: int) -> None:
        for start, end in _lines_with(self.text, id.encode(), offset):
            if (line := parse_line(self.text[start:end])) and line.order == id:
                ledger.note(line)
                if line.step == "won":
                    return

    def _orders_with(self, message: bytes) -> dict[str, int]:
        """Returns each order that has this message, with the offset of its last occurrence."""
        text, found = self.text, {}
        at = text.find(message)
        while at >= 0:
            if named := _ID_AFTER.match(text, at):
                found[(named[1] or named[2]).decode()] = at
            at = text.find(message, named.end() if named else _end_of_line(text, at))
        return found


def _lines_with(text: bytes, phrase: bytes, offset: int = 0) -> Iterator[tuple[int, int]]:
    while (at := text.find(phrase, offset)) >= 0:
        offset = _end_of_line(text, at)
        yield text.rfind(b"\n", 0, at) + 1, offset


def _end_of_line(text: bytes, at: int) -> int:
    return end if (end := text.find(b"\n", at)) >= 0 else len(text)
