"""`akash-ext demo`: typical incidents, replayed through the real loop and plugins.

A scenario scripts the cluster's side. The decisions, actions and alerts come from the loop.
"""

import logging
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from importlib.metadata import distribution
from typing import Literal, NamedTuple

import click
from msgspec import Struct
from msgspec.structs import replace

from akash_ext import (
    AgentReport,
    ChainOrder,
    GpuCard,
    GpuEvent,
    LeaseTimeout,
    Order,
    Pod,
    PublishEvent,
    RebootNode,
    RefreshInventory,
    Resources,
    RestartInventory,
)
from akash_ext.api.findings import BUILT_IN_ACTIONS, ActionRecord, Change, Notice
from akash_ext.api.hookspecs import PROJECT, hookimpl
from akash_ext.cli.common import config_option, set_up_logging
from akash_ext.cli.layout import echo_sections, heading, paragraph
from akash_ext.config import Config
from akash_ext.hooks.loader import load_plugins
from akash_ext.testing import (
    START,
    Replay,
    make_chain,
    make_inventory,
    make_node,
    make_pod,
    make_status,
)

_NOT_DONE = ("held", "failed")
_EIGHT_GPUS = Resources(cpu=32_000, gpu=8, memory=2**38)
_DAY_LONG_TIMEOUT = LeaseTimeout(seconds=86_400, shortest_seconds=69_120)
_GPU_LOST = "Pod was rejected: Allocate failed due to error getting NVLink: GPU is lost"
_OPENING = (
    "This is a replay: typical incidents, re-created as facts and run through the real loop and "
    "plugins on a fake clock, with every action allowed. No cluster is touched: the parts of the "
    "provider, the nodes and their agents are scripted."
)
_CLOSING = "Next: `akash-ext check` diagnoses your own cluster or saved files, and changes nothing."


class Entry(NamedTuple):
    after: timedelta
    kind: Literal["seen", "decided", "done", "blocked", "alert"]
    text: str


class _Chat:
    """A plugin that collects the alerts that an admin with the default settings would get."""

    def __init__(self) -> None:
        self.unread: list[Notice] = []

    @hookimpl
    def announce(self, notice: Notice) -> None:
        if notice.severity != "info" and not notice.tenants_fault:
            self.unread.append(notice)


class Timeline:
    def __init__(self, config: Config) -> None:
        points = distribution("akash-ext").entry_points.select(group=PROJECT)
        # Leave out third-party and notifying plugins, which would have real effects.
        loaded = {point.name: point.load() for point in points}
        plugins = {
            name: plugin for name, plugin in loaded.items() if not hasattr(plugin, "announce")
        }
        tables = {name: table for name, table in config.plugins.items() if name in plugins}
        self._chat = _Chat()
        self.replay = Replay(
            {**plugins, "chat": self._chat}, allow=BUILT_IN_ACTIONS, config={"plugins": tables}
        )
        self._entries: list[Entry] = []
        self._changes_seen = self._actions_seen = 0

    def see(self, text: str) -> None:
        """Adds a scripted observation. Call it before putting the fact into the replay."""
        self._catch_up()
        self._entries.append(Entry(self.replay.now - START, "seen", text))

    def entries(self) -> list[Entry]:
        self._catch_up()
        return self._entries

    def _catch_up(self) -> None:
        changes, actions = self.replay.changes, self.replay.actions
        updates = [
            *_decisions(changes[self._changes_seen :]),
            *_action_results(actions[self._actions_seen :]),
        ]
        updates += map(_alert, self._chat.unread)
        self._changes_seen, self._actions_seen, self._chat.unread = len(changes), len(actions), []
        self._entries += [entry for _, entry in sorted(updates, key=lambda new: new[0])]


_KeyedEntry = tuple[tuple[datetime, int], Entry]
"""An entry with its sort key. At equal times: findings opened, actions, findings closed, alerts."""


def _alert(notice: Notice) -> _KeyedEntry:
    """Returns the alert's entry, without the lines that repeat the finding."""
    shown = (
        notice.lines[:2] if notice.is_end else (e for e in notice.lines if e.startswith("Done:"))
    )
    text = " ".join((f"{notice.title}.", *shown))
    return (notice.at, 3), Entry(notice.at - START, "alert", text)


def _decisions(changes: list[Change]) -> Iterator[_KeyedEntry]:
    for change in changes:
        code = change.finding.code
        text = {
            "opened": f"{code}: {change.finding.message}",
            "escalated": f"{code} needs a person: {change.reason}",
            "closed": f"{code} is over.",
        }[change.kind]
        rank = 2 if change.kind == "closed" else 0
        yield (change.at, rank), Entry(change.at - START, "decided", text)


def _action_results(actions: list[ActionRecord]) -> Iterator[_KeyedEntry]:
    ran = [action.request for action in actions if action.result not in _NOT_DONE]
    for action in actions:
        request, at = action.request, action.started_at
        if action.result in _NOT_DONE:
            if request in ran:  # it only had to wait its turn
                continue
            entry = Entry(at - START, "blocked", f"{action.summary} ({action.detail})")
        elif isinstance(request, PublishEvent):
            entry = Entry(at - START, "done", f'notify the tenant: "{request.note}"')
        else:
            entry = Entry(at - START, "done", action.summary)
        yield (at, 1), entry


class Scenario(Struct, frozen=True):
    title: str
    play: Callable[[Timeline], str]


def _silent_exit(timeline: Timeline) -> str:
    replay = timeline.replay
    pod = make_pod("vllm-0", gpus=1, running_since=START - timedelta(hours=2))
    replay.put(make_node(), pod)
    timeline.see("The container vllm exits with 137 and restarts. Its own log does not say why.")
    replay.exit(pod, 137, "Error")
    replay.advance(60)
    return f"Events about it in the tenant's lease-events: {len(replay.done(PublishEvent))}."


def _leaked_capacity(timeline: Timeline) -> str:
    replay = timeline.replay
    replay.put(make_node())
    replay.on(RefreshInventory, lambda _: _recount(replay))
    counted = make_inventory(replay.cluster.nodes.values())
    timeline.see("An order reserves all 8 GPUs of node1.")
    replay.put(inventory=counted, status=make_status(counted, pending=[_EIGHT_GPUS]))
    replay.advance(18)
    timeline.see("The order closes unaccepted. The reservation goes, but its GPUs stay taken.")
    replay.put(status=make_status(counted, ghosts=[_EIGHT_GPUS]))
    replay.advance(10)
    return _offer_summary(replay)


def _zero_gpus(timeline: Timeline) -> str:
    replay = timeline.replay
    replay.on(RestartInventory, lambda _: _recount(replay))
    timeline.see("node1 reboots. The inventory operator counts 0 GPUs: no device plugin is up yet.")
    replay.put(make_node(gpus=0, ready_since=replay.now))
    _recount(replay)
    replay.advance(40)
    timeline.see("The device plugin registers 8 GPUs. The operator does not count again.")
    replay.put(make_node(gpus=8, ready_since=replay.cluster.nodes["node1"].ready_since))
    replay.advance(600)
    return _offer_summary(replay)


def _wrapped_count(timeline: Timeline) -> str:
    replay, node = timeline.replay, make_node()
    replay.put(node, make_pod(gpus=1))
    replay.on(RestartInventory, lambda _: _recount(replay))
    timeline.see("The device plugin of node1 goes away while one GPU is leased.")
    replay.put(replace(node, allocatable=make_node(gpus=0).allocatable))
    counted = make_inventory(replay.cluster.nodes.values())
    [offered] = (status := make_status(counted)).nodes
    wrapped = replace(offered, available=replace(offered.available, gpu=2**64 - 1))
    replay.put(inventory=counted, status=replace(status, nodes=(wrapped,)))
    replay.advance(30)
    timeline.see("The device plugin is back. The count stays wrong.")
    replay.put(node)
    replay.advance(600)
    return _offer_summary(replay)


def _lost_gpu(timeline: Timeline) -> str:
    replay, rejected = timeline.replay, 0
    card = GpuCard(pci="0000:a1:00")
    agent = AgentReport(boot_id="boot-1", cards=(card,), can_reboot=True)
    replay.put(*(make_node(f"node{number}", agent=agent) for number in range(1, 6)))
    replay.put(_provider_pod("node2"), lease_timeout=_DAY_LONG_TIMEOUT)
    replay.put(tenants_pod := make_pod("llm-0", gpus=1))
    _recount(replay)
    timeline.see("A GPU of node1 dies. The node stays Ready and rejects a new pod every second.")
    xid = GpuEvent(kind="xid", code=79, pci=card.pci, first_at=replay.now, last_at=replay.now)
    lost = replace(agent, events=(xid,), cards=(replace(card, presence="unreachable"),))
    for second in range(600):
        if replay.cluster.nodes["node1"].takes_pods:
            replay.put(_rejected(replay, rejected := rejected + 1))
        if second == 1:
            timeline.see("The node's agent reports Xid 79, and that the card has left the PCI bus.")
            replay.change_node("node1", agent=lost)
            _recount(replay)
        replay.advance(1)
        if replay.done(RebootNode):
            _reboot(timeline, agent, tenants_pod)
            break
    node = replay.cluster.nodes["node1"]
    state = "takes pods" if node.takes_pods else "is cordoned"
    return f"node1 {state}. Of {rejected} rejected pods, {node.dead_pods} are left."


def _reboot(timeline: Timeline, agent: AgentReport, tenants_pod: Pod) -> None:
    replay = timeline.replay
    timeline.see("The agent saves the evidence, and reboots node1.")
    replay.change_node("node1", ready=False, ready_since=replay.now)
    replay.advance(240)
    timeline.see("node1 is back with all 8 GPUs, and the tenant's pod starts again.")
    agent = replace(agent, boot_id="boot-2")
    replay.change_node("node1", boot_id="boot-2", ready=True, ready_since=replay.now, agent=agent)
    replay.put(replace(tenants_pod, running_since=replay.now))
    _recount(replay)
    replay.advance(600)


def _silent_provider(timeline: Timeline) -> str:
    replay = timeline.replay
    provider = _provider_pod("node1")
    replay.put(make_node(), provider, chain=make_chain(), orders=())
    _recount(replay)
    timeline.see("The provider loses its event subscription. It stays Ready, and logs no order.")
    orders: list[ChainOrder] = []
    for dseq in range(1, 11):
        replay.advance(120)
        orders.append(ChainOrder(id=f"akash1tenant/{dseq}/1/1", created_at=replay.now))
        replay.put(chain=make_chain(orders=tuple(orders)))
    timeline.see("A person restarts the provider, which bids on the next order.")
    replay.put(replace(provider, running_since=replay.now))
    replay.advance(120)
    replay.put(orders=(Order(id="akash1tenant/11/1/1", reserved_at=replay.now, bid_at=replay.now),))
    replay.advance(60)
    return f"The provider missed {len(orders)} orders."


def _provider_pod(node: str) -> Pod:
    return make_pod("akash-provider-0", namespace="akash-services", service="", node=node)


def _rejected(replay: Replay, number: int) -> Pod:
    pod = make_pod(f"llm-{number}", gpus=1, phase="Failed", ready=False, running_since=None)
    return replace(pod, reason="UnexpectedAdmissionError", message=_GPU_LOST, created_at=replay.now)


def _recount(replay: Replay) -> None:
    """Simulates a recount by the inventory operator and the provider, after a push or restart."""
    counted = make_inventory(replay.cluster.nodes.values())
    replay.put(inventory=counted, status=make_status(counted))


def _offer_summary(replay: Replay) -> str:
    assert replay.cluster.status
    [offered], [node] = replay.cluster.status.nodes, replay.cluster.nodes.values()
    free = node.free.gpu if node.free else 0
    return f"/status offers {offered.available.gpu} GPUs, and {free} are free."


SCENARIOS = (
    Scenario("A tenant cannot see why its container died", _silent_exit),
    Scenario("A closed order keeps its GPUs", _leaked_capacity),
    Scenario("0 GPUs after a reboot", _zero_gpus),
    Scenario("A GPU count wraps around", _wrapped_count),
    Scenario("A GPU falls off the bus, and you have allowed reboots", _lost_gpu),
    Scenario("The provider stops bidding", _silent_provider),
)


@click.command()
@config_option
def demo(config: Config) -> None:
    """Replay typical incidents, without a cluster."""
    set_up_logging(logging.WARNING)
    load_plugins(config, {})  # so that a mistake in a plugin's table is reported with its file
    echo_sections([paragraph(_OPENING), *_incidents(config), paragraph(_CLOSING)])


def _incidents(config: Config) -> Iterator[list[str]]:
    for number, incident in enumerate(SCENARIOS, start=1):
        timeline = Timeline(config)
        result = incident.play(timeline)
        lines = [heading(f"{number}. {incident.title}")]
        for after, kind, text in timeline.entries():
            minutes, seconds = divmod(int(after.total_seconds()), 60)
            lines += paragraph(text, f"  {minutes:2}:{seconds:02} {kind:8}")
        yield [*lines, *paragraph(result, f"{'':8}{'result':8}")]
