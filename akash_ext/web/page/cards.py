"""The page's cards and rows: one for each open incident, troubled lease and node."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Generic, TypeVar

from msgspec import Struct

from akash_ext.alerts.availability import Gpus
from akash_ext.alerts.incidents import Incidents
from akash_ext.alerts.record import Incident, OpenIncident
from akash_ext.api.agent_facts import AgentReport, GpuCard, GpuEvent
from akash_ext.api.facts import NOTHING, Cluster, Lease, Node, OfferedNode
from akash_ext.api.findings import SEVERITY_RANK, Finding, Severity
from akash_ext.api.helpers import counted, format_amount
from akash_ext.reporting.cards import CardFault

T = TypeVar("T")
_MAX_KINDS, _MAX_OF_A_KIND = 12, 4
_RESOURCES = {"gpu": "GPU", "cpu": "CPU", "memory": "Memory", "storage": "Storage"}
_MAX_CARDS, _MAX_EVENTS = 16, 4


class Truncated(Struct, Generic[T], frozen=True):
    shown: Sequence[T]
    total: int

    @property
    def left_out(self) -> int:
        return self.total - len(self.shown)


def truncate(items: Sequence[T], limit: int) -> Truncated[T]:
    return Truncated(items[:limit], len(items))


class IncidentCard(Struct, frozen=True):
    open: OpenIncident
    node: Node | None

    @property
    def incident(self) -> Incident:
        return self.open.incident

    @property
    def severity(self) -> Severity:
        return self.incident.severity_now

    @property
    def tag(self) -> str:
        if self.node and self.node.maintenance_until:
            return "maintenance"
        return "dismissed" if self.incident.is_dismissed else self.severity

    @property
    def lead(self) -> Finding | None:
        """The finding that caused the incident, or `None` once that finding has closed."""
        return next((f for f in self.open.findings[:1] if f.code == self.incident.code), None)

    @property
    def consequences(self) -> Truncated[Truncated[Finding]]:
        """The other findings, grouped by code so that each piece of advice appears once."""
        by_code: dict[str, list[Finding]] = {}
        for finding in self.open.findings[1 if self.lead else 0 :]:
            by_code.setdefault(finding.code, []).append(finding)
        return truncate([truncate(alike, _MAX_OF_A_KIND) for alike in by_code.values()], _MAX_KINDS)


def incident_cards(incidents: Incidents, cluster: Cluster) -> list[IncidentCard]:
    """Returns the open incidents, the worst first. Tenants' own are among the troubled leases."""
    return [
        IncidentCard(open, cluster.nodes.get(open.incident.node or ""))
        for open in incidents.open
        if open.incident.is_worth_storing or not open.incident.namespace
    ]


class LeaseRow(Struct, frozen=True):
    namespace: str
    lease: Lease | None
    findings: list[Finding]
    """The worst first."""

    @property
    def oom_kills(self) -> int:
        """The number of OOM kills in the lease's history, which a later exit must not hide."""
        return sum(exit.oom == "yes" for exit in self.lease.history) if self.lease else 0


class Bar(Struct, frozen=True):
    text: str
    percent: float = 0
    wrong: str = ""
    """Why the figure is impossible, if it is."""


class NodeCard(Struct, frozen=True, dict=True):
    """One node's card. The properties are lazy, since only some nodes are shown."""

    name: str
    node: Node
    account: Gpus
    offered: OfferedNode | None
    no_offer: str
    """The text to show if `offered` is `None`."""
    findings: list[Finding]
    severity: Severity | None
    """The severity of the node's worst incident."""
    failed_cards: list[list[CardFault]]
    """The faults of every card on record, on whichever node."""

    @property
    def states(self) -> Iterator[str]:
        node = self.node
        if not node.ready:
            yield "not Ready"
        if node.hold and node.held:
            yield f"{node.hold.kind}ed by akash-ext"
        elif node.unschedulable:
            yield "cordoned"
        elif node.taints:
            yield "tainted"
        if node.dead_pods:
            yield counted(node.dead_pods, "dead pod")

    @property
    def has_gpus(self) -> bool:
        offered = self.offered.available if self.offered else None
        amounts = (self.node.capacity, self.node.allocatable, self.node.used, offered)
        cards = self.node.agent and (self.node.agent.cards or self.node.agent.events)
        return bool(cards or self.account.total or any(each.gpu for each in amounts if each))

    @property
    def bars(self) -> Iterator[tuple[str, Bar, Bar]]:
        for resource, label in _RESOURCES.items():
            if resource != "gpu" or self.has_gpus:
                yield label, *self._bars(resource)

    @property
    def gpus(self) -> list[tuple[GpuCard, str, str]]:
        """Each GPU with the CSS class and the label of its state."""
        cards = self.node.agent.cards if self.node.agent else ()
        rows = [(card, *self._card_state(card)) for card in cards]
        return sorted(rows, key=lambda row: row[1] == "ok")[:_MAX_CARDS]

    @cached_property
    def past_faults(self) -> dict[str, list[CardFault]]:
        """Earlier faults by PCI slot. They follow the card's UUID, or else stay with the slot."""
        cards = self.node.agent.cards if self.node.agent else ()
        slots = {card.uuid: card.pci for card in cards if card.uuid}
        found: dict[str, list[CardFault]] = {}
        for faults in self.failed_cards:
            last = faults[-1]
            replaced = last.uuid and last.pci in slots.values()
            in_place = last.pci if last.node == self.name and not replaced else None
            if pci := slots.get(last.uuid or "", in_place):
                found[pci] = sorted((*found.get(pci, ()), *faults), key=lambda fault: fault.at)
        return dict(islice(found.items(), _MAX_CARDS))

    @property
    def events(self) -> list[tuple[str, GpuEvent]]:
        latest = (self.node.agent or AgentReport()).events[: -_MAX_EVENTS - 1 : -1]
        names = {"xid": "Xid", "sxid": "SXid"}
        return [(f"{names.get(e.kind, e.kind)} {e.code or ''}".strip(), e) for e in latest]

    def _bars(self, resource: str) -> tuple[Bar, Bar]:
        total = (self.node.allocatable or NOTHING).as_dict()[resource]
        free = (self.node.free or NOTHING).as_dict()[resource]
        expected = int(self.account.total) if resource == "gpu" else 0
        if not self.offered:
            return _free(resource, free, total, total, expected), Bar(self.no_offer)
        size = self.offered.allocatable
        theirs = total if size is None else size.as_dict()[resource]
        available, scale = self.offered.signed_available(resource), max(total, theirs)
        return _free(resource, free, total, scale, expected), _offer(
            resource, available, theirs, scale
        )

    def _card_state(self, card: GpuCard) -> tuple[str, str]:
        """Returns a GPU's CSS class and label, from a finding or else from the agent."""
        about = [f for f in self.findings if f.impact.pci == card.pci]
        worst = max(about, key=lambda f: SEVERITY_RANK[f.severity], default=None)
        if worst and worst.severity != "info":
            return worst.severity, worst.code
        if card.presence != "present":
            return "warning", card.presence
        if card.probe_error is not None:
            return "warning", f"probe error {card.probe_error}"
        if card.pci in self.past_faults:
            return "warning", "failed before"
        if not self.node.ready or (self.node.agent and self.node.agent.silent):
            return "", "as last seen"
        return ("info", worst.code) if worst else ("ok", "present")


def node_cards(
    cluster: Cluster,
    accounts: Mapping[str, Gpus],
    incidents: Iterable[IncidentCard],
    failed_cards: list[list[CardFault]],
) -> list[NodeCard]:
    """Returns the nodes' cards, troubled nodes first. `incidents` must be sorted worst first."""
    by_node: dict[str | None, list[Finding]] = {}
    severities: dict[str | None, Severity] = {}
    for each in incidents:
        severities.setdefault(each.incident.node, each.severity)
        for finding in each.open.findings:
            if finding.node in each.incident.nodes:
                severities.setdefault(finding.node, each.severity)
            by_node.setdefault(finding.node, []).append(finding)
    status = cluster.status if cluster.knows("provider") else None
    offered = {node.name: node for node in status.nodes} if status else {}
    no_offer = "unknown" if status is None or None in offered else "not offered"
    cards = [
        NodeCard(
            name,
            node,
            accounts.get(name, Gpus()),
            offered.get(name),
            no_offer,
            by_node.get(name, []),
            severities.get(name),
            failed_cards,
        )
        for name, node in cluster.nodes.items()
    ]
    ranks = {name: rank for rank, name in enumerate(severities)}
    return sorted(
        cards, key=lambda c: (ranks.get(c.name, len(ranks)), -c.account.lost, c.node.takes_pods)
    )


def _free(resource: str, amount: int, total: int, scale: int, expected: int) -> Bar:
    if amount >= 0 and total < expected:
        return Bar(
            f"{total} of {expected} expected", wrong=f"Kubernetes has {total}, not {expected}."
        )
    if amount >= 0:
        return _bar(resource, amount, total, scale)
    held, has = (format_amount(resource, each) for each in (total - amount, total))
    return Bar("none", wrong=f"Pods hold {held}, but Kubernetes has {has}.")


def _offer(resource: str, amount: int | None, total: int, scale: int) -> Bar:
    if amount is not None and 0 <= amount <= total:
        return _bar(resource, amount, total, scale)
    has = format_amount(resource, total)
    if amount is None:
        why = "The provider's count has gone below zero."
    elif amount < 0:
        why = (
            f"The provider counts {format_amount(resource, total - amount)} in use, of only {has}."
        )
    else:
        why = f"The provider offers {format_amount(resource, amount)}, of only {has}."
    return Bar("miscounted", wrong=why)


def _bar(resource: str, amount: int, total: int, scale: int) -> Bar:
    text = f"{format_amount(resource, amount)} free of {format_amount(resource, total)}"
    return Bar(text, round(100 * amount / scale, 1) if scale > 0 else 0)
