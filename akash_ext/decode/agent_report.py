"""An agent's report, which travels in an annotation of a Lease object named after its node."""

from datetime import datetime

import msgspec
from msgspec import Raw, Struct, field

from akash_ext.decode.shapes import Shape, Time, decode_shape
from akash_ext.facts.gpus import AgentReport
from akash_ext.labels import PREFIX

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
        stored = msgspec.json.decode((lease.metadata.annotations or {})[REPORT], type=StoredReport)
        report = stored.report if stored.format == FORMAT else None
    except (KeyError, msgspec.DecodeError):
        report = None
    return Heartbeat(
        node=lease.metadata.name.removeprefix(NAME_PREFIX),
        report=report,
        renewed_at=lease.spec.renew_time,
        valid_seconds=lease.spec.lease_duration_seconds,
    )
