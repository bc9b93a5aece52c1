"""An incident is a group of findings with one cause. This module has its stored form."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct, field

from akash_ext.api.findings import Finding, Severity
from akash_ext.kube.store import Store


class AlertState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the alerts about an incident have said so far."""

    severity: Severity
    notices: int = 1
    points: tuple[str, ...] = ()
    """The keys from `alert_points` at the last alert. A new key causes another alert."""
    as_leftover: bool = False
    """The incident was only named in another's closing alert, so its own end sends none."""


class Incident(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An incident as it is stored. `code`, `message` and `advice` come from its lead finding."""

    id: str
    cause: str
    """The key that a finding must share with the incident to join it."""
    code: str
    severity: Severity
    """The highest severity that the incident has reached."""
    message: str
    advice: str = ""
    node: str | None = None
    nodes: tuple[str, ...] = ()
    """In place of `node`, if many nodes have had the same fault at about the same time."""
    recovered: tuple[str, ...] = ()
    """Those of `nodes` that are back. What happens to them now is no part of this incident."""
    spreads_until: datetime | None = None
    """Until when the same fault on another node joins `nodes`."""
    namespace: str | None = None
    side: Literal["tenant", "provider", "unknown"] = "provider"
    opened_at: datetime
    closed_at: datetime | None = None
    done: str = ""
    """What has been done and what is blocked. Once closed, everything that was done."""
    actions_done: tuple[str, ...] = field(default=(), name="deeds")
    needs_person: str | None = None
    """Why the incident needs a person, if it does."""
    ended_by: str = ""
    resolved: bool = True
    """False if the incident closed although no fix was observed."""
    consequences: tuple[str, ...] = ()
    """The codes of the incident's other findings, past and present."""
    leases: tuple[str, ...] = ()
    """The first leases that were affected, each as `LeaseId.brief`."""
    leases_hit: int = 0
    gpu_hours: float = 0
    """GPU-hours that were unavailable on the node while akash-ext was watching."""
    boot_id: str | None = None
    fault_ended_at: datetime | None = None
    """When the fault ended. Since then the incident waits for the node to be for rent."""
    maintained: bool = False
    """The node has been under maintenance, and no alert has reported its end yet."""
    alerted: AlertState | None = field(default=None, name="told")
    earlier_titles: tuple[str, ...] = field(default=(), name="told_as")
    """The titles of earlier alerts about this incident, and about those merged into it."""

    @property
    def is_node_incident(self) -> bool:
        """Whether it is about a fault that takes one node, or many, out of use."""
        return self.cause == node_cause(self.node or "") or self.cause.startswith(COMMON_FAULT)

    @property
    def faulty_nodes(self) -> tuple[str, ...]:
        names = (self.nodes or (self.node or "",)) if self.is_node_incident else ()
        return tuple(name for name in names if name not in self.recovered)

    @property
    def is_worth_storing(self) -> bool:
        """Whether to store it. Tenants' own failures are too many, and are in lease histories."""
        ours = self.side == "provider" or not self.namespace
        return self.is_node_incident or (ours and self.severity != "info")


COMMON_FAULT, COMMON_WARNING = "nodes/", "nodes-warning/"
"""The prefixes of the causes of incidents that have `nodes`."""


def node_cause(node: str) -> str:
    return f"node/{node}"


class OpenIncident(Struct, frozen=True, kw_only=True):
    incident: Incident
    findings: tuple[Finding, ...]
    """The open findings, nearest to the cause first. Empty while it only waits for its node."""
    blocked: tuple[str, ...]
    """The requested actions that are blocked, each with the reason."""
    waiting_for: str = ""
    """What keeps the incident open after its fault has ended."""
    is_overdue: bool = False
    """The wait has lasted so long that a person has to look."""


INCIDENT = "story"
"""The prefix in the store. The tracker's findings have had the prefix `incident` since format 1."""
KEEP_INCIDENTS = timedelta(days=90)
_MOST_INCIDENTS = 1000


class Record:
    """The stored incidents. Written on the loop, and safe to read from any thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._incidents: dict[str, Incident] = store.read(INCIDENT)

    @property
    def incidents(self) -> list[Incident]:
        """All incidents, open and closed, the oldest first."""
        return sorted(self._incidents.copy().values(), key=lambda each: each.opened_at)

    def put(self, incident: Incident) -> None:
        self._incidents[incident.id] = incident
        self._store.put(INCIDENT, incident.id, incident)

    def remove(self, id: str) -> None:
        if self._incidents.pop(id, None):
            self._store.put(INCIDENT, id, None)

    def forget_old(self, now: datetime) -> None:
        """Drop old incidents. If there are too many, critical ones are dropped last."""
        closed = {id: each.closed_at for id, each in self._incidents.items() if each.closed_at}
        kept = [id for id, at in closed.items() if now - at <= KEEP_INCIDENTS]
        kept.sort(key=lambda id: (self._incidents[id].severity == "critical", closed[id]))
        for id in closed.keys() - set(kept[-_MOST_INCIDENTS:]):
            self.remove(id)
