"""Parses lines of the provider's log, in any of its formats.

A line is recognised only by the message right after its level, and its order id is read with
quoted values skipped. So text that a tenant gets into the log cannot forge either.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec import Struct, field

from akash_ext.api.facts import DeclineReason, OrderUnit, Resources
from akash_ext.clock import real_time
from akash_ext.errors import InputError
from akash_ext.sources.decoding import decode_shape
from akash_ext.sources.provider.log_formats import HEAD, has_known_format, line_in_earlier_format
from akash_ext.sources.redaction import fit_to_show

_Patterns = tuple[tuple[DeclineReason, str], ...]
# A price script can refuse only by its exit status, so it counts as failed only on clear evidence.
_SCRIPT_ERRORS: _Patterns = (
    ("screen", r"akash-ext: (?!no price script)"),
    (
        "script-failed",
        r"exit status (?!1\b)|fork/exec|deadline exceeded|signal: |must return amount|"
        r"failed to set decimal|invalid decimal|not found|No such file|Permission denied|"
        r"syntax error|unbound variable|jq: |curl: |Traceback",
    ),
    ("script-refused", ""),
)
_CHAIN_ERRORS: _Patterns = (
    ("order-gone", r"order (not open|closed|active|not found)|group (not open|closed|paused)"),
    ("order-gone", r"deployment (is )?closed|too many existing bids|bid exists"),
    ("reclamation", r"order requires reclamation|reclamation window shorter"),
    ("window-invalid", r"reclamation window outside"),
    ("wallet-empty", r"insufficient (funds|balance|account funds)|account \S+ not found"),
    ("sequence-mismatch", r"account sequence"),
    ("fee-too-low", r"insufficient fee|out of gas"),
    ("chain-unreachable", r"post failed|connection re|no such host|timed out|timeout|deadline|EOF"),
    ("chain-error", ""),
)
_DECLINES: dict[bytes, _Patterns] = {
    b"unable to fulfill: group ": (("unsupported", ""),),
    b"declined to bid": (("attributes", ""),),
    b"reserving resources": (("capacity", ""),),
    b"error calculating price": _SCRIPT_ERRORS,
    b"Price too high, not bidding": (("price-too-high", ""),),
    b"Unsupported Denomination": (("denomination", ""),),
    b"bid failed": _CHAIN_ERRORS,
    b"fetching group": _CHAIN_ERRORS,
    b"failure during checking should bid": _CHAIN_ERRORS,
}
"""Decline reasons by the log message that ends an order. The first matching pattern wins."""


def _decline_reason(message: bytes, error: str) -> DeclineReason:
    return next(reason for reason, sign in _DECLINES[message] if re.search(sign, error))


Step = Literal[
    "seen", "reserved", "bid", "placed", "won", "lost", "closed", "timeout", "declined", "ended",
    "released", "unclosed", "given-up", "restart", "snapshot",
]  # fmt: skip

MAX_LINE_BYTES = 2**18
RESERVED, RELEASED = b"Reservation fulfilled", b"unreserve capacity complete"
RESTART, REQUESTED = b"starting with existing reservations", b"reservation requested. order="
SNAPSHOT, CLOSING = b"cluster resources dump=", b"closing "
ORDER_KEY, NEW_ORDER_KEY = b"order=", b'"oid"'
_STEPS: dict[bytes, Step] = {
    b"order detected": "seen",
    b"creating catchup order": "seen",
    RESERVED: "reserved",
    b"submitting fulfillment": "bid",
    b"bid complete": "placed",
    b"Fulfillment already exists": "bid",
    b"lease won": "won",
    b"lease lost": "lost",
    b"order closed": "closed",
    b"bid timeout, closing bid": "timeout",
    **dict.fromkeys(_DECLINES, "declined"),
    b"closing bid": "unclosed",
    b"shutting down": "ended",
    RELEASED: "released",
}

_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
ORDER_ID = rb"[a-z0-9]{1,90}/\d{1,20}/\d{1,10}/\d{1,10}"
_FIELD = rb' ++[\w.-]++=(?:"(?:[^"\\]++|\\.)*+"|[^ "]*+)'
_ORDER_FIELD = rb'(?:%s)*? ++order="?(?:order/)?(?P<id>%s)(?![^\s"])' % (_FIELD, ORDER_ID)
# The message "unable to fulfill: group " continues with what is wrong with the group.
_MESSAGE = rb"(?P<message>%s)(?:(?<=group )[\w (>)]+?)?" % b"|".join(_STEPS)
_STEP = re.compile(HEAD + _MESSAGE + _ORDER_FIELD)
_ERROR = re.compile(rb'(?:%s)*? ++err=(?:"((?:[^"\\]++|\\.)*+)"|(\S*))' % _FIELD)
_GIVEN_UP = re.compile(
    HEAD
    + rb"(?P<message>deployment failed\. ++closing lease\.|closing deployment)"
    + rb'(?:%s)*? ++lease="?(?P<id>%s)/' % (_FIELD, ORDER_ID)
)
_REQUEST = re.compile(
    HEAD + re.escape(REQUESTED) + rb"(?P<id>%s), resources=(?P<units>\[.*\])?" % ORDER_ID
)
_RESTART, _SNAPSHOT = re.compile(HEAD + RESTART), re.compile(HEAD + SNAPSHOT + rb"(?P<dump>\S*)")


class Line(NamedTuple):
    step: Step
    order: str
    """Empty for a restart or a snapshot."""
    at: datetime | None
    units: tuple[OrderUnit, ...] = ()
    reason: DeclineReason | None = None
    detail: str | None = None
    """The error, or a snapshot's JSON. With `given-up`, why closing the lease failed."""


def uncoloured(line: bytes) -> bytes:
    return _COLOUR.sub(b"", line) if b"\x1b" in line else line


def may_matter(line: bytes) -> bool:
    """Returns false for most irrelevant lines, far more quickly than `parse_line`."""
    is_order = ORDER_KEY in line or NEW_ORDER_KEY in line
    return is_order or RESTART in line or SNAPSHOT in line or CLOSING in line


def repeats_order_outcome(text: bytes) -> bool:
    """Returns whether an error line says no more than its order's outcome does."""
    line = parse_line(text)
    if line and line.reason == "capacity":
        return bool(re.search("insufficient|capacity", line.detail or "capacity"))
    return line is not None


def parse_line(line: bytes) -> Line | None:
    """Returns the parsed line, or `None` if it is about no order, restart or snapshot."""
    line = uncoloured(line[:MAX_LINE_BYTES])
    return _parse(line) or _parse(line_in_earlier_format(line))


def _parse(line: bytes | None) -> Line | None:
    if not line:
        return None
    if found := _STEP.match(line):
        return _step(found)
    if found := _GIVEN_UP.match(line):
        return Line("given-up", found["id"].decode(), _time(found), detail=_shown(_error(found)))
    if found := _REQUEST.match(line):
        return Line("seen", found["id"].decode(), _time(found), _units(found["units"] or b"[]"))
    if found := _RESTART.match(line):
        return Line("restart", "", _time(found))
    if found := _SNAPSHOT.match(line):
        return Line("snapshot", "", _time(found), detail=found["dump"].decode(errors="replace"))
    return None


def _step(found: re.Match[bytes]) -> Line | None:
    line = Line(_STEPS[found["message"]], found["id"].decode(), _time(found))
    if line.step not in ("declined", "unclosed"):
        return line
    error = _error(found)
    if line.step == "unclosed":
        # Without an error, the same message only announces the attempt to close the bid.
        return line._replace(detail=_shown(error)) if error else None
    reason = _decline_reason(found["message"], error)
    return line._replace(reason=reason, detail=_shown(error))


def _error(found: re.Match[bytes]) -> str:
    logged = _ERROR.match(found.string, found.end("message"))
    text = (logged[1] or logged[2] or b"").decode(errors="replace") if logged else ""
    return re.sub(r"\\(.)", lambda escape: " " if escape[1] in "nt" else escape[1], text)


def _shown(error: str) -> str | None:
    return fit_to_show(error) or None


def _time(found: re.Match[bytes]) -> datetime | None:
    """Returns the line's time. The provider writes no zone, and a container runs in UTC."""
    text = found["stamp"] or found["dated"]
    try:
        time = datetime.fromisoformat(text.decode()) if text else None
        return real_time(time and time.replace(tzinfo=time.tzinfo or UTC))
    except ValueError:
        return None


class _Value(Struct):
    val: str = "0"


class _Attribute(Struct):
    key: str = ""
    value: str = ""


class _Amount(Struct):
    units: _Value | None = None
    size: _Value | None = None
    attributes: list[_Attribute] | None = None

    @property
    def amount(self) -> int:
        text = (self.units or self.size or _Value()).val
        return int(text) if text.isdecimal() and len(text) <= 20 else 0

    @property
    def traits(self) -> dict[str, str]:
        return {attribute.key: attribute.value for attribute in self.attributes or ()}


class _Resource(Struct):
    cpu: _Amount | None = None
    gpu: _Amount | None = None
    memory: _Amount | None = None
    storage: list[_Amount] | None = None


class _Unit(Struct):
    resource: _Resource = field(default_factory=_Resource)
    count: int = 1

    def unit(self) -> OrderUnit:
        asked, none = self.resource, _Amount()
        volumes = [(volume.traits, volume.amount) for volume in asked.storage or ()]
        in_ram = sum(size for traits, size in volumes if traits.get("class") == "ram")
        on_node = sum(
            size
            for traits, size in volumes
            if traits.get("class") != "ram" and traits.get("persistent") != "true"
        )
        resources = Resources(
            cpu=(asked.cpu or none).amount,
            gpu=(asked.gpu or none).amount,
            memory=(asked.memory or none).amount + in_ram,
            storage=on_node,
        )
        return OrderUnit(resources=resources, count=min(max(0, self.count), 2**32))


def _units(text: bytes) -> tuple[OrderUnit, ...]:
    try:
        return tuple(unit.unit() for unit in decode_shape(text, list[_Unit], "order"))
    except InputError:
        return ()


ORDER_MODULE = b"bidengine-order"
MAX_UNREAD_LINES = 10
NOT_UNDERSTOOD = "its lines are in a form that akash-ext does not understand"
_NAMES_AN_ORDER = re.compile(rb"/\d++/\d++/\d")


class FormatCheck:
    """Tracks whether the log is understood. It may also hold scripts' output and stack traces."""

    def __init__(self, *, is_understood: bool = True) -> None:
        self._has_format = self._has_order = False
        self._unread = 0 if is_understood else MAX_UNREAD_LINES

    @property
    def is_understood(self) -> bool:
        return self._unread < MAX_UNREAD_LINES

    def note(self, text: bytes, line: Line | None) -> None:
        if line and line.order:
            self._has_format, self._has_order, self._unread = True, True, 0
        elif not has_known_format(uncoloured(text)):
            self._unread += not self._has_format or bool(_NAMES_AN_ORDER.search(text))
        elif not self._has_format:
            self._has_format, self._unread = True, 0
        else:
            # The format is known, but its messages or keys may not be.
            self._unread += not self._has_order and ORDER_MODULE in text


# Matched at the start of a line, where a tenant's text never appears.
_FATAL_LINE = re.compile(rb"Error: |panic: |fatal error: ")
_ERROR_LINE = re.compile(rb"E\[[\d|:.-]+\] |(?:\d\d?:\d\d[AP]M )?ERR(?:OR)? ")
_REWRITTEN_TIME = re.compile(rb"\A(?:\d{4}-\S++ )?0:00AM ")


def last_error(lines: Iterable[bytes]) -> str | None:
    """Returns the provider's fatal line, else its last error that is about no order or lease."""
    texts = (line_in_earlier_format(line) or line for line in map(uncoloured, lines))
    plain = [_REWRITTEN_TIME.sub(b"", text) for text in texts][::-1]
    fatal = filter(_FATAL_LINE.match, plain)
    errors = filter(_ERROR_LINE.match, plain)
    general = (line for line in errors if not re.search(rb" (order|lease)=", line))
    found = next(fatal, None) or next(general, None)
    return fit_to_show(found.decode(errors="replace")) if found else None
