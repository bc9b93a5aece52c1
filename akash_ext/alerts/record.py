"""An incident is a group of findings with one cause. This module has its stored form."""

from datetime import datetime, timedelta
from textwrap import shorten
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from akash_ext.api.findings import SEVERITY_RANK, Finding, Severity
from akash_ext.kube.store import Store


class AlertState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the alerts about an incident have said so far."""

    severity: Severity
    notices: int = 1
    points: tuple[str, ...] = ()
    """The keys from `alert_points` at the last alert. A new key causes another alert."""
    was_urgent: bool = False
    tenants_fault: bool = False
    """Every alert so far had `Notice.tenants_fault`."""
    as_leftover: bool = False
    """The incident was only named in another's closing alert, so its own end sends none."""


class Incident(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An incident as it is stored. `code`, `title` and `message` come from its lead finding."""

    id: str
    cause: str
    """The key that a finding must share with the incident to join it."""
    code: str
    severity: Severity
    """The highest severity that the incident has reached."""
    level: Severity | None = None
    """The severity that it has now."""
    attention: Literal["none", "person", "urgent"] = "none"
    """Whether it waits for a person, and whether one is needed now."""
    is_dismissed: bool = False
    title: str = ""
    message: str
    advice: str = ""
    """The next step."""
    node: str | None = None
    nodes: tuple[str, ...] = ()
    """In place of `node`, if many nodes have had the same fault at about the same time."""
    recovered: tuple[str, ...] = ()
    """Those of `nodes` that are back. What happens to them now is no part of this incident."""
    spreads_until: datetime | None = None
    """Until when the same fault on another node joins `nodes`."""
    namespace: str | None = None
    side: Literal["tenant", "provider", "unknown"] = "provider"
    began_at: datetime | None = None
    """When the fault was first seen, which may be long before it was confirmed."""
    opened_at: datetime
    closed_at: datetime | None = None
    done: str = ""
    """What has been done and what is blocked. Once closed, everything that was done."""
    actions_done: tuple[str, ...] = field(default=(), name="deeds")
    blocked: tuple[str, ...] = ()
    """The requested actions that are blocked, each with the reason."""
    waiting_for: str = ""
    """What keeps the incident open after its findings have closed."""
    needs_person: str | None = None
    """Why the incident has escalated, if it has."""
    ended_by: str = ""
    resolved: bool = True
    """False if the incident closed although no fix was observed."""
    consequences: tuple[str, ...] = ()
    """The codes of the incident's other findings, past and present."""
    leases: tuple[str, ...] = ()
    """Some of the affected leases, each as `LeaseId.brief`. Those that were at risk come first."""
    leases_hit: int = 0
    leases_at_risk: int = 0
    most_at_risk: int = 0
    gpu_hours: float = 0
    """The GPU-hours that it had made unavailable by `costed_until`. See `costed`."""
    unobserved_seconds: float = 0
    costed_until: datetime | None = None
    gpus_lost: int = 0
    is_observed: bool = True
    """Whether its GPUs have been observed since `costed_until`."""
    gpus_expected: dict[str, int] = {}
    """The size of each of its nodes when it began. A node is not back with fewer GPUs."""
    boot_id: str | None = None
    rebooted_at: datetime | None = None
    fault_ended_at: datetime | None = None
    """When the fault ended. Since then the incident waits for the node to be for rent."""
    maintained: bool = False
    """The node has been under maintenance, and no alert has reported its end yet."""
    repaired: bool = False
    """A repair has been under way, so the end is reported even if nothing else was."""
    alerted: AlertState | None = field(default=None, name="told")
    earlier_titles: tuple[str, ...] = field(default=(), name="told_as")
    """The `label` of each earlier alert about this incident, and about those merged into it."""

    @property
    def began(self) -> datetime:
        return self.began_at or self.opened_at

    @property
    def severity_now(self) -> Severity:
        return self.level or self.severity

    @property
    def actions_text(self) -> str:
        """`actions_done` as sentences. Empty if nothing was done."""
        return " ".join(f"{each}." for each in self.actions_done)

    @property
    def place(self) -> str:
        if len(self.nodes) > 1:
            return f"{len(self.nodes)} nodes"
        return self.nodes[0] if self.nodes else self.node or ""

    @property
    def label(self) -> str:
        """As in `gpu-fault on node2`. One that began and ended under maintenance has that name."""
        is_part = self.maintained and self.closed_at and not self.alerted
        code = MAINTENANCE if is_part else self.code
        return f"{code} on {self.place}" if self.place else code

    @property
    def title_now(self) -> str:
        """The title, unless the fault is over and only its nodes are awaited."""
        if self.waiting_for:
            return f"{'Nodes are' if self.nodes else 'A node is'} not back for rent yet"
        return self.title or first_sentence(self.message)

    @property
    def heading(self) -> str:
        """As in `A GPU has failed (gpu-fault on node2)`."""
        return f"{self.title_now} ({self.label})"

    @property
    def harm(self) -> tuple[object, ...]:
        """A sort key, the worst first: leases at risk, then GPUs lost, then severity."""
        if self.closed_at:
            worst = harm(self.severity, self.most_at_risk, round(self.gpu_hours, 1))
        else:
            worst = harm(self.severity_now, self.leases_at_risk, self.gpus_lost)
        return *worst, self.began, self.cause

    def costed(self, until: datetime) -> "Incident":
        """Returns the incident with its cost up to a time until which nothing has changed."""
        if self.closed_at or until <= (since := self.costed_until or until):
            return self if self.costed_until else replace(self, costed_until=until)
        seconds = (until - since).total_seconds()
        return replace(
            self,
            gpu_hours=self.gpu_hours + self.gpus_lost * seconds / 3600,
            unobserved_seconds=self.unobserved_seconds + (0 if self.is_observed else seconds),
            costed_until=until,
        )

    def unobserved_from(self, at: datetime) -> "Incident":
        return replace(self.costed(at), gpus_lost=0, is_observed=False)

    @property
    def is_node_incident(self) -> bool:
        """Whether it is about a fault that takes one node, or many, out of use."""
        return self.cause == node_cause(self.node or "") or self.cause.startswith(COMMON_FAULT)

    @property
    def faulty_nodes(self) -> tuple[str, ...]:
        names = (self.nodes or (self.node or "",)) if self.is_node_incident else ()
        return tuple(name for name in names if name not in self.recovered)

    @property
    def awaited_nodes(self) -> tuple[str, ...]:
        """The nodes that must be seen to work before the incident is resolved."""
        return self.faulty_nodes or ((self.node,) if self.node and self.rebooted_at else ())

    @property
    def tenants_fault(self) -> bool:
        """Whether it is about leases, and not known to be on the provider's side."""
        return self.side == "tenant" or (self.side == "unknown" and bool(self.namespace))

    @property
    def is_aftermath(self) -> bool:
        """Whether it is only a harmless remainder of an incident that has closed."""
        return bool(self.alerted and self.alerted.as_leftover and self.level == "info")

    @property
    def is_worth_storing(self) -> bool:
        """Whether to store it. Tenants' own failures are too many, and are in lease histories."""
        ours = self.side == "provider" or not self.namespace
        return self.is_node_incident or (ours and self.severity != "info")


def harm(severity: Severity, leases_at_risk: int, gpus_lost: float) -> tuple[float, ...]:
    """The sort key of every list of problems. What is only `info` comes last."""
    return severity == "info", -leases_at_risk, -gpus_lost, -SEVERITY_RANK[severity]


def first_sentence(message: str) -> str:
    return shorten(message.partition(". ")[0].rstrip("."), _TITLE_LENGTH, placeholder="...")


_TITLE_LENGTH = 100
MAINTENANCE = "maintenance"
COMMON_FAULT, COMMON_WARNING = "nodes/", "nodes-warning/"
"""The prefixes of the causes of incidents that have `nodes`."""


def node_cause(node: str) -> str:
    return f"node/{node}"


class OpenIncident(Struct, frozen=True, kw_only=True):
    incident: Incident
    findings: tuple[Finding, ...]
    """The open findings, nearest to the cause first. Empty while it only waits for its node."""
    is_overdue: bool = False
    """The wait has lasted so long that a person has to look."""
    alert_severity: Severity | None = None
    """The severity of what has outlasted its grace time. `None` while nothing needs an alert."""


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

    @property
    def open(self) -> list[Incident]:
        return [each for each in self.incidents if not each.closed_at]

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
