"""An open incident as one card, and a troubled lease as one row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from akash_ext.alerts import notices
from akash_ext.alerts.incident import Incident, OpenIncident
from akash_ext.alerts.incidents import Incidents
from akash_ext.api.facts import Cluster, Lease, Node
from akash_ext.api.findings import SEVERITY_RANK, Finding, Severity
from akash_ext.api.helpers import counted

T = TypeVar("T")
_MAX_KINDS, _MAX_OF_A_KIND = 12, 4


@dataclass(frozen=True)
class Cut(Generic[T]):
    shown: Sequence[T]
    total: int

    @property
    def left_out(self) -> int:
        return self.total - len(self.shown)


def cut(items: Sequence[T], limit: int) -> Cut[T]:
    return Cut(items[:limit], len(items))


def worst(severities: Iterable[Severity]) -> Severity:
    return max(severities, key=SEVERITY_RANK.__getitem__, default="info")


@dataclass(frozen=True)
class IncidentCard:
    open: OpenIncident
    node: Node | None
    gpus_off_sale: int

    @property
    def incident(self) -> Incident:
        return self.open.incident

    @property
    def is_expected(self) -> bool:
        return bool(self.node and self.node.maintenance_until)

    @property
    def severity(self) -> Severity:
        """As it is now; the incident's own is the highest that it has reached."""
        if self.is_expected:
            return "info"
        least: Severity = (
            "warning" if self.open.waiting_for or self.incident.needs_person else "info"
        )
        return worst([least, *(finding.severity for finding in self.open.findings)])

    @property
    def title(self) -> str:
        node, missing = self.node, self.gpus_off_sale
        if self.open.waiting_for and missing and node and node.ready:
            some = f"{missing} of " * (missing < node.expected_gpus)
            return (
                f"{node.name} is back; waiting for {some}its {counted(node.expected_gpus, 'GPU')}"
            )
        return notices.title(self.incident)

    @property
    def lead(self) -> Finding | None:
        """`None` once it has closed, and only its consequences or the wait are left."""
        return next((f for f in self.open.findings[:1] if f.code == self.incident.code), None)

    @property
    def next_step(self) -> str:
        return notices.next_step(self.open)

    @property
    def consequences(self) -> Cut[Cut[Finding]]:
        """By code, so that the same advice stands once."""
        by_code: dict[str, list[Finding]] = {}
        for finding in self.open.findings[bool(self.lead) :]:
            by_code.setdefault(finding.code, []).append(finding)
        return cut([cut(alike, _MAX_OF_A_KIND) for alike in by_code.values()], _MAX_KINDS)


def incident_cards(incidents: Incidents, cluster: Cluster) -> list[IncidentCard]:
    """Without the tenants' own. The worst first, and the whole provider's before a node's."""
    cards = []
    for open in incidents.open:
        if open.incident.is_for_the_record or not open.incident.namespace:
            name = open.incident.node or ""
            sale = incidents.sales.get(name)
            cards.append(IncidentCard(open, cluster.nodes.get(name), sale.off_sale if sale else 0))
    return sorted(cards, key=_urgency)


def _urgency(card: IncidentCard) -> tuple[object, ...]:
    incident = card.incident
    return -SEVERITY_RANK[card.severity], bool(card.node), incident.opened_at, incident.cause


@dataclass(frozen=True)
class LeaseRow:
    namespace: str
    lease: Lease | None
    findings: list[Finding]
    """The worst first."""

    @property
    def oom_kills(self) -> int:
        """A later exit must not hide them."""
        return sum(exit.oom == "yes" for exit in self.lease.history) if self.lease else 0
