"""The facts of all files given, gathered before any is judged."""

from dataclasses import dataclass, field
from functools import reduce
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import fields, replace

from akash_ext.agent_facts import AgentReport, GpuEvent
from akash_ext.facts import Bidding, Inventory, Node, Order, Pod, ProviderStatus
from akash_ext.sources.gpus.agent_report import Heartbeat
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.sources.provider.tally import both

S = TypeVar("S", bound=Struct)


@dataclass
class Saved:
    """Of two sightings of one thing, the later file's counts."""

    sources: set[str] = field(default_factory=set)
    namespaces: dict[str, Namespace] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)
    storage_classes: dict[str, bool] = field(default_factory=dict)
    heartbeats: list[Heartbeat] = field(default_factory=list)
    status: ProviderStatus | None = None
    inventory: Inventory | None = None
    orders: dict[str | None, Order] = field(default_factory=dict)
    bidding: Bidding | None = None
    report: AgentReport | None = None
    """Of kernel logs and `nvidia-smi` output, which do not name their node."""

    def add_orders(self, orders: tuple[Order, ...], bidding: Bidding) -> None:
        """An order's lines may span two files of a rotated log."""
        self.sources.add("provider-log")
        self.bidding = both(self.bidding or Bidding(), bidding)
        for order in orders:
            whole = _filled(order, self.orders.get(order.id))
            self.orders[order.id] = replace(whole, held=whole.held and not whole.released_at)

    def add_report(self, report: AgentReport) -> None:
        self.sources.add("agents")
        before = self.report or AgentReport()
        cards = {card.pci: card for card in before.cards}
        cards |= {card.pci: _filled(card, cards.get(card.pci)) for card in report.cards}
        events = reduce(_with_event, report.events, before.events)
        self.report = replace(_filled(report, before), cards=tuple(cards.values()), events=events)


def _filled(later: S, earlier: S | None) -> S:
    """The later one, with the earlier one's value wherever it has none of its own."""
    if earlier is None:
        return later
    unset = (f.name for f in fields(later) if getattr(later, f.name) == f.default)
    return replace(later, **{name: getattr(earlier, name) for name in unset})


def _with_event(events: tuple[GpuEvent, ...], new: GpuEvent) -> tuple[GpuEvent, ...]:
    key = new.kind, new.pci, new.code
    old = next((event for event in events if (event.kind, event.pci, event.code) == key), None)
    if old:
        times = [at for event in (old, new) for at in (event.first_at, event.last_at) if at]
        new = replace(
            _filled(new, old),
            fatal=old.fatal or new.fatal,
            count=old.count + new.count,
            first_at=min(times, default=None),
            last_at=max(times, default=None),
        )
    return (*(event for event in events if event is not old), new)
