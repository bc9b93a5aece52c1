"""The shapes of what is stored under each prefix of the store. They are format 1."""

from datetime import datetime

from msgspec import Raw, Struct

from akash_ext.contract.findings import Finding, Severity
from akash_ext.contract.requests import ActionResult
from akash_ext.facts.leases import LeaseId
from akash_ext.facts.pods import Exit


class LeaseHistory(Struct, kw_only=True, omit_defaults=True):
    id: LeaseId | None = None
    exits: tuple[Exit, ...] = ()
    counts: dict[str, int] = {}
    dropped_until: dict[str, datetime] = {}
    """By service, the time of the newest exit that was dropped, so that it is not counted again."""
    ended_at: datetime | None = None


class Remembered(Struct, frozen=True):
    value: Raw
    until: datetime


class Origin(Struct, frozen=True):
    """The call that a finding came from. The subject of a cluster hook is empty."""

    plugin: str
    hook: str
    subject: str


class Progress(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The latest attempt at one request."""

    result: ActionResult
    at: datetime
    """When it ended; for `held`, when it may be tried again."""
    failures: int = 0
    digest: str = ""
    """Of the request, to tell when an Event's note has changed."""


class Incident(Struct, kw_only=True, omit_defaults=True):
    """A finding through time."""

    finding: Finding
    origin: Origin
    first_seen: datetime
    peak: Severity
    opened_at: datetime | None = None
    escalation: str | None = None
    """Why a person was called."""
    progress: dict[str, Progress] = {}


HISTORY, MEMORY, INCIDENT = "history", "memory", "incident"
SHAPES: dict[str, object] = {
    HISTORY: LeaseHistory,
    MEMORY: dict[str, Remembered],
    INCIDENT: Incident,
}
