"""What a hook yields."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

from akash_ext.contract.requests import Remedy, Request, action_name
from akash_ext.facts.pods import Diagnosis

Severity = Literal["info", "warning", "critical"]
SEVERITY_RANK: Mapping[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Something that is the case now. Yield it on every call for as long as it is."""

    code: str
    severity: Severity
    message: str
    advice: str = ""
    node: str | None = None
    namespace: str | None = None
    key: str | None = None
    """Tells apart findings with the same code, node and namespace."""
    details: Mapping[str, Any] = {}
    """JSON values."""
    sources: tuple[str, ...] = ("kubernetes",)
    """While one of these is unknown it neither opens nor closes, and its requests wait."""
    confirm_after: timedelta = timedelta(0)
    for_tenant: Diagnosis | None = None
    """The only part that a tenant may be shown."""
    requests: tuple[Request, ...] = ()
    """All of these happen."""
    remedies: tuple[Remedy, ...] = ()
    """Tried in order while the finding stays. Running out escalates it, once."""
    escalate: bool = False
    """Call for a person now, without waiting for the remedies."""
    plugin: str = ""
    """Set by the host."""

    @property
    def id(self) -> str:
        parts = (self.plugin, self.code, self.node, self.namespace, self.key)
        return "|".join(part or "" for part in parts)

    @property
    def actions(self) -> list[str]:
        """Names of the actions that it asks for."""
        asked = (*self.requests, *self.remedies)
        return list(dict.fromkeys(action_name(request, self.plugin) for request in asked))


class Remember(Struct, frozen=True):
    """Keep a JSON value in this plugin's memory of the hook's subject. `None` forgets the key."""

    key: str
    value: Any
    keep_for: timedelta = timedelta(days=30)


class Wake(Struct, frozen=True):
    """Call the hook for this subject again at that time, even if nothing changes."""

    at: datetime


class Explain(Struct, frozen=True):
    """From `pod_status`: give the tenant a diagnosis of an `Exit.id` or a `Pod.uid`.

    An exit's is stored with it and lasts; a pod's holds until the next call.
    """

    subject: str
    diagnosis: Diagnosis


Result = Finding | Remember | Wake | Explain


class Change(Struct, frozen=True, kw_only=True):
    """A turn in a finding's life. Rising in severity counts as escalating."""

    kind: Literal["opened", "escalated", "closed"]
    finding: Finding
    at: datetime
    opened_at: datetime
    severity: Severity
    """The highest that it has reached; at least `warning` once escalated."""
    reason: str | None = None
    """Why it escalated."""
