"""One line of the provider's log, in the format of v0.8 and before or in that of v0.10 and later.

A line counts only by the message that stands right after its level, and its order is read with
quoted values skipped. So text that a tenant gets into the log cannot pass for either.
"""

import re
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec import Struct, field

from akash_ext.api.facts import DeclineReason, OrderUnit, Resources
from akash_ext.clock import real_time
from akash_ext.errors import InputError
from akash_ext.sources.decoding import decode_shape
from akash_ext.sources.provider.declines import SIGNS, fit_to_show, reason_for

Step = Literal[
    "seen", "reserved", "bid", "placed", "won", "lost", "closed", "timeout", "declined", "ended",
    "released", "unclosed", "given-up", "restart", "snapshot",
]  # fmt: skip

MAX_LINE_BYTES = 2**18
RESERVED, RELEASED = b"Reservation fulfilled", b"unreserve capacity complete"
RESTART, REQUESTED = b"starting with existing reservations", b"reservation requested. order="
SNAPSHOT, GIVEN_UP = b"cluster resources dump=", b" closing lease."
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
    **dict.fromkeys(SIGNS, "declined"),
    b"closing bid": "unclosed",
    b"shutting down": "ended",
    RELEASED: "released",
}

_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
PREFIX = (
    rb"(?:\[pod/\S+\] )?"
    rb"(?:(?P<stamp>\d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-]\d\d:?\d\d)) (?:std(?:out|err) F )?)?"
    rb"(?:(?:\w{3} ++\d\d? [\d:.]++ )?[\w.-]++ [\w./@-]++(?:\[\d++\]|(?<=[a-z])): )??"
)
"""What `kubectl logs`, a file in /var/log/pods, the journal or syslog put before a line."""
_HEAD = PREFIX + (
    rb"(?:[DIE]\[(?P<dated>\d{4}-\d\d-\d\d\|[\d:.]+)\]|\d\d?:\d\d[AP]M (?:DBG|INF|WRN|ERR)) "
)
ORDER_ID = rb"[a-z0-9]{1,90}/\d{1,20}/\d{1,10}/\d{1,10}"
_FIELD = rb' ++[\w.-]++=(?:"(?:[^"\\]++|\\.)*+"|[^ "]*+)'
_ORDER_FIELD = rb'(?:%s)*? ++order="?(?:order/)?(?P<id>%s)(?![^\s"])' % (_FIELD, ORDER_ID)
# One message goes on with what is wrong with the group.
_MESSAGE = rb"(?P<message>%s)(?:(?<=group )[\w (>)]+?)?" % b"|".join(_STEPS)
_STEP = re.compile(_HEAD + _MESSAGE + _ORDER_FIELD)
_ERROR = re.compile(rb'(?:%s)*? ++err=(?:"((?:[^"\\]++|\\.)*+)"|(\S*))' % _FIELD)
_GIVEN_UP = re.compile(
    _HEAD
    + rb'deployment failed\. ++closing lease\.(?:%s)*? ++lease="?(?P<id>%s)/' % (_FIELD, ORDER_ID)
)
_REQUEST = re.compile(
    _HEAD + re.escape(REQUESTED) + rb"(?P<id>%s), resources=(?P<units>\[.*\])?" % ORDER_ID
)
_RESTART, _SNAPSHOT = re.compile(_HEAD + RESTART), re.compile(_HEAD + SNAPSHOT + rb"(?P<dump>\S*)")
_ANY_LINE = re.compile(rb"^" + _HEAD + rb".* (?:module|cmp|order)=", re.MULTILINE)


class Line(NamedTuple):
    step: Step
    order: str
    """Empty for a restart or a snapshot."""
    at: datetime | None
    units: tuple[OrderUnit, ...] = ()
    reason: DeclineReason | None = None
    detail: str | None = None
    """The error, or a snapshot's JSON."""


def uncoloured(line: bytes) -> bytes:
    return _COLOUR.sub(b"", line) if b"\x1b" in line else line


def may_matter(line: bytes) -> bool:
    """Far quicker than `parse_line`."""
    return b"order=" in line or RESTART in line or SNAPSHOT in line or GIVEN_UP in line


def has_provider_line(text: bytes) -> bool:
    return bool(_ANY_LINE.search(uncoloured(text)))


def parse_line(line: bytes) -> Line | None:
    """`None` for a line that says nothing of an order's life."""
    line = uncoloured(line[:MAX_LINE_BYTES])
    if found := _STEP.match(line):
        return _step(found)
    if found := _GIVEN_UP.match(line):
        return Line("given-up", found["id"].decode(), _time(found))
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
    said = _ERROR.match(found.string, found.end("message"))
    text = (said[1] or said[2] or b"").decode(errors="replace") if said else ""
    error = re.sub(r"\\(.)", lambda escape: " " if escape[1] in "nt" else escape[1], text)
    if line.step == "unclosed":
        # The same words announce the attempt.
        return line._replace(detail=fit_to_show(error)) if said else None
    reason = reason_for(found["message"], error)
    return line._replace(reason=reason, detail=fit_to_show(error) or None)


def _time(found: re.Match[bytes]) -> datetime | None:
    """The provider's own time has no zone, and a container's is UTC."""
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
