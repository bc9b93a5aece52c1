"""A saved log of the provider."""

from collections.abc import Iterable

from akash_ext.decode.order_ledger import Ledger
from akash_ext.decode.provider_lines import has_provider_line, parse_line
from akash_ext.facts.orders import Order


def looks_like_provider_log(head: bytes) -> bool:
    return has_provider_line(head)


def read_provider_log(blocks: Iterable[bytes]) -> tuple[Order, ...]:
    ledger = Ledger()
    for block in blocks:
        for text in block.split(b"\n"):
            if line := parse_line(text):
                ledger.note(line)
    return ledger.orders
