"""The agents' reports, and which agents have fallen silent.

A report travels in an annotation of a Lease object that is named after its node.
"""

from contextlib import suppress
from datetime import datetime
from functools import cache
from time import monotonic
from typing import Any

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import fields, replace

from akash_ext.api.agent_facts import AgentReport, GpuCard, GpuEvent, OomKill
from akash_ext.labels import PREFIX
from akash_ext.sources.decoding import Shape, Time, decode_shape

ROLE_AGENT = "agent"
NAME_PREFIX = "agent-"
REPORT = PREFIX + "report"
FORMAT = 1


class StoredReport(Struct, frozen=True, kw_only=True):
    """The JSON in the annotation."""

    format: int
    report: AgentReport


class Heartbeat(Struct, frozen=True, kw_only=True):
    node: str
    report: AgentReport | None
    """`None` if the annotation is missing, damaged or of a newer format."""
    renewed_at: datetime | None
    valid_seconds: int


class _Metadata(Shape):
    name: str
    annotations: dict[str, str] | None = None


class _Spec(Shape):
    renew_time: Time | None = None
    lease_duration_seconds: int = 60


class _LeaseObject(Shape):
    metadata: _Metadata
    spec: _Spec = field(default_factory=_Spec)


def decode_heartbeat(data: bytes | Raw) -> Heartbeat:
    lease = decode_shape(data, _LeaseObject, "agent report")
    try:
        report = _decode_report((lease.metadata.annotations or {})[REPORT])
    except (KeyError, msgspec.DecodeError):
        report = None
    return Heartbeat(
        node=lease.metadata.name.removeprefix(NAME_PREFIX),
        report=report,
        renewed_at=lease.spec.renew_time,
        valid_seconds=lease.spec.lease_duration_seconds,
    )


class _Envelope(Struct):
    format: int
    report: Raw


_ITEMS: dict[str, type[Struct]] = {"events": GpuEvent, "cards": GpuCard, "oom_kills": OomKill}
_SKIPPED = "report: parts that this release does not know were skipped; upgrade the controller"


def _decode_report(text: str) -> AgentReport | None:
    """Decodes a report, skipping unknown parts: agents may be newer than the controller."""
    envelope = msgspec.json.decode(text, type=_Envelope)
    if envelope.format != FORMAT:
        return None
    with suppress(msgspec.ValidationError):
        return msgspec.json.decode(envelope.report, type=AgentReport)
    given = msgspec.json.decode(envelope.report, type=dict[str, Any])
    for name, shape in _ITEMS.items():
        items = msgspec.convert(given.get(name, ()), list[dict[str, Any]])
        # A card's defaults mean that it is healthy, so it counts only as a whole.
        known = items if shape is GpuCard else [_valid_fields(item, shape) for item in items]
        given[name] = [item for item in known if _is_valid(item, shape)]
    report = msgspec.convert(_valid_fields(given, AgentReport), AgentReport)
    return replace(report, problems=(*report.problems, _SKIPPED))


def _valid_fields(given: dict[str, Any], shape: type[Struct]) -> dict[str, Any]:
    types = _field_types(shape)
    return {key: value for key, value in given.items() if _is_valid(value, types.get(key, Any))}


@cache
def _field_types(shape: type[Struct]) -> dict[str, Any]:
    return {each.name: each.type for each in fields(shape)}


def _is_valid(value: object, shape: Any) -> bool:
    try:
        msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return False
    return True


_UNREADABLE = ("its report is damaged or of a newer format",)


class Agents:
    def __init__(self) -> None:
        self.reports: dict[str, AgentReport] = {}
        self._beats: dict[str, datetime | None] = {}
        self._silent_at: dict[str, float] = {}
        """By the monotonic clock."""

    def put(self, beat: Heartbeat, now: datetime) -> bool:
        """Store a heartbeat, and return whether the node's report changed."""
        node, before = beat.node, self.reports.get(beat.node)
        if node not in self._beats:
            age = max(0, (now - (beat.renewed_at or now)).total_seconds())
            self._silent_at[node] = monotonic() - age + beat.valid_seconds
        elif beat.renewed_at != self._beats[node]:
            # From the second beat on, only our own clock counts; the node's may be off.
            self._silent_at[node] = monotonic() + beat.valid_seconds
        self._beats[node] = beat.renewed_at
        if beat.report is None:
            self.reports[node] = replace(before or AgentReport(), silent=True, problems=_UNREADABLE)
        else:
            self.reports[node] = replace(beat.report, silent=self._silent_at[node] <= monotonic())
        return self.reports[node] != before

    def remove(self, node: str) -> None:
        for table in (self.reports, self._beats, self._silent_at):
            table.pop(node, None)

    def expire(self) -> list[str]:
        """Returns the nodes whose agents have just stopped reporting."""
        now = monotonic()
        due = [n for n, at in self._silent_at.items() if at <= now and not self.reports[n].silent]
        for node in due:
            self.reports[node] = replace(self.reports[node], silent=True)
        return due
