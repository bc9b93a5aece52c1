"""Collects and merges the facts of all input files, before any is evaluated."""

import re
from datetime import datetime
from functools import cache
from typing import NamedTuple, TypeVar

from msgspec import NODEFAULT, Struct
from msgspec.structs import fields, replace

from akash_ext.api.agent_facts import AgentReport, GpuEvent
from akash_ext.api.facts import (
    Bidding,
    Inventory,
    LoggedError,
    Node,
    Order,
    Pod,
    ProviderStatus,
    Resources,
)
from akash_ext.api.report import Unread
from akash_ext.offline.blocks import Block
from akash_ext.offline.bundle import Bundle
from akash_ext.sources.gpus.agent_report import Heartbeat
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.sources.kubernetes.shapes import PodObject
from akash_ext.sources.provider.orders import merge_bidding

S = TypeVar("S", bound=Struct)
# An address, a UUID, a hash, or any other number.
_VARYING = re.compile(
    r"(?i)akash1\w++|\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|\b(?:0x)?[\da-f]{12,}+\b|\b\d++"
)
_SUPERSEDED = (
    "another snapshot counts in its place: the last that shows a wrapped count, else the last"
)


class Event(NamedTuple):
    """A Kubernetes Event."""

    warning: bool
    reason: str
    message: str
    kind: str
    namespace: str | None
    name: str


class StatusSnapshot(NamedTuple):
    """One occurrence of `/status` in the input."""

    status: ProviderStatus
    whole: bool
    has_reservations: bool
    if_superseded: Unread


class Saved(Struct):
    now: datetime
    """The time from which ages in tables count back."""
    kinds: dict[str, None] = {}
    """The kinds of output that were read, shown to the user."""
    unread: list[Unread] = []
    sources: set[str] = set()
    partial: set[str] = set()
    namespaces: dict[str, Namespace] = {}
    nodes: list[Node] = []
    pods: list[Pod] = []
    described_nodes: list[Node] = []
    """Nodes parsed from text, which has less detail than an object."""
    described_pods: list[PodObject] = []
    allocated: dict[str, Resources] = {}
    """The total requests of each node's pods, according to `kubectl describe node`."""
    events: list[Event] = []
    storage_classes: dict[str, bool] = {}
    heartbeats: list[Heartbeat] = []
    statuses: list[StatusSnapshot] = []
    inventories: list[tuple[Inventory, Unread]] = []
    """Each inventory, with the note to show if another supersedes it."""
    orders: dict[str | None, Order] = {}
    bidding: Bidding | None = None
    order_lines: int = 0
    """How many lines of the provider's log are about orders, understood or not."""
    errors: dict[object, LoggedError] = {}
    versions: dict[str, str] = {}
    replicas: dict[str, tuple[int, int]] = {}
    torn_down: dict[str, None] = {}
    report: AgentReport | None = None
    """The merged kernel logs and `nvidia-smi` output, which do not name their node."""
    bundle: Bundle | None = None

    def add_partial_source(self, source: str) -> None:
        self.sources.add(source)
        self.partial.add(source)

    def add_status(
        self, status: ProviderStatus, block: Block, *, whole: bool, reservations: bool = False
    ) -> None:
        self.sources.add("provider")
        note = block.unread(_SUPERSEDED)
        self.statuses.append(StatusSnapshot(status, whole, whole or reservations, note))

    def add_inventory(self, inventory: Inventory, block: Block) -> None:
        self.sources.add("inventory")
        self.inventories.append((inventory, block.unread(_SUPERSEDED)))

    def add_error(self, error: LoggedError) -> None:
        """Records an error. Those that differ only in numbers, addresses or ids count as one."""
        key = error.program, error.subject, _VARYING.sub("", error.text)
        known = self.errors.get(key)
        self.errors[key] = replace(known, count=known.count + 1) if known else error

    def add_orders(self, orders: tuple[Order, ...], bidding: Bidding) -> None:
        """Merges orders by id, since an order's lines may span two files of a rotated log."""
        self.sources.add("provider-log")
        self.bidding = merge_bidding(self.bidding or Bidding(), bidding)
        for order in orders:
            whole = with_fallback(order, self.orders.get(order.id))
            self.orders[order.id] = replace(whole, held=whole.held and not whole.released_at)

    def add_report(self, report: AgentReport) -> None:
        self.sources.add("agents")
        before = self.report or AgentReport()
        cards = {card.pci: card for card in before.cards}
        cards |= {card.pci: with_fallback(card, cards.get(card.pci)) for card in report.cards}
        events = {(event.kind, event.pci, event.code): event for event in before.events}
        for event in report.events:
            key = event.kind, event.pci, event.code
            events[key] = _merge_events(events.pop(key), event) if key in events else event
        lists = {
            name: tuple(dict.fromkeys((*getattr(before, name), *value)))
            for name in report.__struct_fields__
            if isinstance(value := getattr(report, name), tuple)
        }
        lists |= {"cards": tuple(cards.values()), "events": tuple(events.values())}
        self.report = replace(with_fallback(report, before), **lists)


def with_fallback(later: S, earlier: S | None) -> S:
    """Returns `later`, with the value from `earlier` in each field that is at its default."""
    if earlier is None:
        return later
    unset = (name for name, blank in _defaults(type(later)) if getattr(later, name) == blank)
    return replace(later, **{name: getattr(earlier, name) for name in unset})


@cache
def _defaults(shape: type[Struct]) -> list[tuple[str, object]]:
    return [
        (f.name, f.default if f.default_factory is NODEFAULT else f.default_factory())
        for f in fields(shape)
    ]


def _merge_events(old: GpuEvent, new: GpuEvent) -> GpuEvent:
    times = [at for event in (old, new) for at in (event.first_at, event.last_at) if at]
    return replace(
        with_fallback(new, old),
        fatal=old.fatal or new.fatal,
        count=old.count + new.count,
        first_at=min(times, default=None),
        last_at=max(times, default=None),
    )
