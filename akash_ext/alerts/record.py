"""An incident is a group of findings with one cause. This module has its stored form."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from akash_ext.api.findings import Finding, Severity
from akash_ext.kube.store import Store


class Told(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How far the notices about an incident have got."""

    severity: Severity
    notices: int = 1
    points: tuple[str, ...] = ()
    """What was so at the last notice. Any other point is news."""
    as_leftover: bool = False
    """It was named only at the end of another incident, so its own end is no news."""


class Incident(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """As it is stored. `code`, `message` and `advice` are those of the finding that led."""

    id: str
    cause: str
    """What a finding must have in common with it to join."""
    code: str
    severity: Severity
    """The highest that it has reached."""
    message: str
    advice: str = ""
    node: str | None = None
    namespace: str | None = None
    side: Literal["tenant", "provider", "unknown"] = "provider"
    opened_at: datetime
    closed_at: datetime | None = None
    done: str = ""
    """What has been done and what is held back, as of now; once closed, all that was done."""
    deeds: tuple[str, ...] = ()
    needs_person: str | None = None
    """Why."""
    ended_by: str = ""
    resolved: bool = True
    """False if it was closed without being seen to be mended."""
    consequences: tuple[str, ...] = ()
    """Codes of the other findings that it has had."""
    leases: tuple[str, ...] = ()
    """The first that it hit, each as `LeaseId.brief`."""
    leases_hit: int = 0
    gpu_hours: float = 0
    """Off sale on its node, while we were watching."""
    boot_id: str | None = None
    fault_ended_at: datetime | None = None
    """Since then it has only been waiting for the node to be on sale."""
    maintained: bool = False
    """Its node has been under maintenance, and the end of that has yet to be told."""
    told: Told | None = None
    told_as: tuple[str, ...] = ()
    """The titles of its notices, and of those about the incidents that it has taken in."""

    @property
    def is_of_a_node(self) -> bool:
        return self.cause == node_cause(self.node or "")

    @property
    def is_for_the_record(self) -> bool:
        """Tenants' own troubles come by the thousand, and have their leases' histories."""
        ours = self.side == "provider" or not self.namespace
        return self.is_of_a_node or (ours and self.severity != "info")


def node_cause(node: str) -> str:
    return f"node/{node}"


class OpenIncident(Struct, frozen=True, kw_only=True):
    incident: Incident
    findings: tuple[Finding, ...]
    """Those open now, the nearest to the cause first. None while it only waits for its node."""
    held_back: tuple[str, ...]
    """What is asked for now and not being done, each with its reason."""
    waiting_for: str = ""
    """Once its fault is over, what still keeps it open."""
    is_overdue: bool = False
    """It has waited for that for so long that someone has to look."""


STORY = "story"
"""The prefix in the store, where `incident` has been the tracker's since format 1."""
KEEP_INCIDENTS = timedelta(days=90)
_MOST_INCIDENTS = 1000


class Record:
    """Written on the loop, and safe to read from any thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._incidents: dict[str, Incident] = store.read(STORY)

    @property
    def incidents(self) -> list[Incident]:
        """Open and closed, the oldest first."""
        return sorted(self._incidents.copy().values(), key=lambda each: each.opened_at)

    def put(self, incident: Incident) -> None:
        self._incidents[incident.id] = incident
        self._store.put(STORY, incident.id, incident)

    def remove(self, id: str) -> None:
        if self._incidents.pop(id, None):
            self._store.put(STORY, id, None)

    def forget_old(self, now: datetime) -> None:
        """Where there are too many incidents, the critical ones are the last to go."""
        closed = {id: each.closed_at for id, each in self._incidents.items() if each.closed_at}
        kept = [id for id, at in closed.items() if now - at <= KEEP_INCIDENTS]
        kept.sort(key=lambda id: (self._incidents[id].severity == "critical", closed[id]))
        for id in closed.keys() - set(kept[-_MOST_INCIDENTS:]):
            self.remove(id)
