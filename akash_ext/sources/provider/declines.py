"""Why the provider did not bid, from its log line and the error in it."""

import re
from collections.abc import Iterable

from akash_ext.api.facts import NOTHING, DeclineReason, Order, Resources
from akash_ext.errors import InputError
from akash_ext.sources.provider.status import decode_status
from akash_ext.text import clip, printable

_Signs = tuple[tuple[DeclineReason, str], ...]
# A script has only its exit status to refuse with, so it has failed only where it shows.
_OF_THE_SCRIPT: _Signs = (
    ("screen", r"akash-ext: (?!no price script)"),
    (
        "script-failed",
        r"exit status (?!1\b)|fork/exec|deadline exceeded|signal: |must return amount|"
        r"failed to set decimal|invalid decimal|not found|No such file|Permission denied|"
        r"syntax error|unbound variable|jq: |curl: |Traceback",
    ),
    ("script-refused", ""),
)
_OF_THE_CHAIN: _Signs = (
    ("order-gone", r"order (not open|closed|active|not found)|group (not open|closed|paused)"),
    ("order-gone", r"deployment (is )?closed|too many existing bids|bid exists"),
    ("wallet-empty", r"insufficient (funds|balance|account funds)|account \S+ not found"),
    ("sequence-mismatch", r"account sequence"),
    ("fee-too-low", r"insufficient fee|out of gas"),
    ("chain-unreachable", r"post failed|connection re|no such host|timed out|timeout|deadline|EOF"),
    ("chain-error", ""),
)
SIGNS: dict[bytes, _Signs] = {
    b"unable to fulfill: group ": (("unsupported", ""),),
    b"declined to bid": (("attributes", ""),),
    b"reserving resources": (("capacity", ""),),
    b"error calculating price": _OF_THE_SCRIPT,
    b"Price too high, not bidding": (("price-too-high", ""),),
    b"Unsupported Denomination": (("denomination", ""),),
    b"bid failed": _OF_THE_CHAIN,
    b"fetching group": _OF_THE_CHAIN,
    b"failure during checking should bid": _OF_THE_CHAIN,
}
"""By the message of each line that ends an order without a bid. The first sign found counts."""
_IN_A_URL = re.compile(r"(?<=://)(?:[^\s/@]*@)?([^\s/\"'?]*)[^\s\"']*")


def reason_for(message: bytes, error: str) -> DeclineReason:
    return next(reason for reason, sign in SIGNS[message] if re.search(sign, error))


def fit_to_show(error: str) -> str:
    """The path of an RPC node's URL is often its key."""
    return clip(printable(_IN_A_URL.sub(r"\1", error[:2000])).strip(), 300)


def shortage(order: Order, snapshot: str, taken: Iterable[Resources]) -> str | None:
    """What there was too little of, going by the provider's last snapshot less what is reserved."""
    try:
        nodes = decode_status(
            b'{"cluster":{"inventory":{"available":%b}}}' % snapshot.encode()
        ).nodes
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
