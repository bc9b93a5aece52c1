"""All current facts. Sources write to it from their threads; the loop takes what has changed."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal

from msgspec.structs import replace

from akash_ext.clock import Clock
from akash_ext.config.schema import Config
from akash_ext.contract.cluster import SOURCES, Cluster, Source
from akash_ext.decode.agent_report import Heartbeat
from akash_ext.decode.objects import Namespace
from akash_ext.facts.gpus import AgentReport
from akash_ext.facts.leases import Lease
from akash_ext.facts.nodes import Node
from akash_ext.facts.orders import Bid
from akash_ext.facts.pods import Pod
from akash_ext.sources.agents import Agents
from akash_ext.sources.leases import Leases
from akash_ext.sources.pod_index import PodIndex
from akash_ext.state.control import Control


@dataclass
class Changes:
    """What there is to judge anew."""

    nodes: set[str] = field(default_factory=set)
    leases: set[str] = field(default_factory=set)
    lease_list: bool = False
    pending_pods: bool = False
    cluster: bool = False
    sources: set[str] = field(default_factory=set)


class World:
    def __init__(
        self, config: Config, clock: Clock, on_change: Callable[[], None] = lambda: None
    ) -> None:
        self.lock = threading.RLock()
        """Hold it to use `pods`, `leases` or `agents` directly."""
        self.clock = clock
        self.pods = PodIndex()
        self.leases = Leases(config.history, self.pods, clock)
        self.agents = Agents()
        self.sources = {name: Source(name=name, state="absent") for name in SOURCES}
        self.control = Control()
        self.cluster = Cluster()
        """As of the latest `take`, with whatever `update` has set since."""
        self._provider = config.provider
        self._on_change = on_change
        self._bare_nodes: dict[str, Node] = {}
        self._stale_nodes: set[str] = set()
        self._changes = Changes(cluster=True)

    def set_source(
        self, name: str, state: Literal["ok", "unknown", "absent"], error: str | None = None
    ) -> None:
        source = Source(name=name, state=state, error=error)
        if source != self.sources[name]:
            with self._changing() as changes:
                if state != self.sources[name].state:
                    changes.sources.add(name)
                self.sources = {**self.sources, name: source}
                # At once, as `update` is: a hook must not take a failed source's facts for good.
                if state == "unknown":
                    seen = MappingProxyType({**self.cluster.sources, name: source})
                    self.cluster = replace(self.cluster, sources=seen)

    def update(self, **facts: Any) -> None:
        """Set fields of `Cluster` that are nobody's sum: `status`, `orders` and the like."""
        if any(getattr(self.cluster, name) != value for name, value in facts.items()):
            with self._changing() as changes:
                self.cluster = replace(self.cluster, **facts)
                changes.cluster = True

    def set_bids(self, bids: tuple[Bid, ...]) -> None:
        """The loop sees them at its next turn. Waking it would delay the price script's answer."""
        with self.lock:
            self.cluster = replace(self.cluster, bids=bids)
            self._changes.cluster = True

    def set_control(self, control: Control) -> None:
        with self._changing() as changes:
            cleared = control.cleared.items() ^ self.control.cleared.items()
            changes.nodes.update(node for node, _ in cleared)
            self.control = control

    def put_node(self, node: Node) -> None:
        if node != self._bare_nodes.get(node.name or ""):
            with self._changing() as changes:
                self._bare_nodes[node.name or ""] = node
                changes.nodes.add(node.name or "")

    def remove_node(self, name: str) -> None:
        with self._changing() as changes:
            self._bare_nodes.pop(name, None)
            changes.nodes.add(name)

    def replace_nodes(self, nodes: list[Node]) -> None:
        with self.lock:
            for name in self._bare_nodes.keys() - {node.name for node in nodes}:
                self.remove_node(name)
            for node in nodes:
                self.put_node(node)

    def put_heartbeat(self, beat: Heartbeat) -> None:
        with self.lock:
            if self.agents.put(beat, self.clock()):
                with self._changing() as changes:
                    changes.nodes.add(beat.node)

    def put_report(self, node: str, report: AgentReport | None) -> None:
        """Set a report that has no heartbeat, such as a saved log's, or take one away."""
        with self._changing() as changes:
            self.agents.remove(node)
            self.agents.reports.update({node: report} if report else {})
            changes.nodes.add(node)

    def put_lease(self, namespace: Namespace) -> None:
        """Count a namespace as a lease, with or without an id."""
        with self.lock:
            if self.leases.put(namespace):
                self._lease_list_changed(namespace.name)

    def remove_lease(self, name: str) -> None:
        with self.lock:
            if self.leases.remove(name):
                self._lease_list_changed(name)

    def replace_leases(self, namespaces: list[Namespace]) -> None:
        with self.lock:
            self.leases.listed = True
            for name in self.leases.names() - {namespace.name for namespace in namespaces}:
                self.remove_lease(name)
            for namespace in namespaces:
                self.put_lease(namespace)

    def put_pod(self, pod: Pod) -> None:
        with self.lock:
            previous = self.pods.by_uid.get(pod.uid)
            if pod != previous:
                self._swap_pod(previous, pod)
                self.leases.record(pod, previous)

    def remove_pod(self, pod: Pod) -> None:
        with self.lock:
            # Its last status may tell of an exit that no earlier one did.
            self.put_pod(pod)
            self._swap_pod(self.pods.by_uid[pod.uid], None)

    def replace_pods(self, pods: list[Pod]) -> None:
        with self.lock:
            for uid in self.pods.by_uid.keys() - {pod.uid for pod in pods}:
                self._swap_pod(self.pods.by_uid[uid], None)
            for pod in pods:
                self.put_pod(pod)

    def lease(self, namespace: str) -> Lease | None:
        with self.lock:
            return self.leases.lease(namespace)

    def take(self) -> Changes:
        """Bring `cluster` up to date, and give what has changed since the last call."""
        with self.lock:
            changes, self._changes = self._changes, Changes()
            now = self.clock()
            changes.nodes.update(self.agents.expire(now))
            changes.leases |= self.leases.history.tidy(now)
            fresh: dict[str, Any] = {"sources": MappingProxyType(self.sources)}
            if stale := self._stale_nodes | changes.nodes:
                fresh["nodes"] = MappingProxyType(self._nodes_with(stale))
                self._stale_nodes.clear()
            if changes.lease_list:
                fresh["leases"] = MappingProxyType(self.leases.live())
            if changes.pending_pods or changes.lease_list:
                unplaced = self.pods.unplaced.values()
                fresh["pending_pods"] = tuple(
                    pod for pod in unplaced if self.leases.is_live(pod.namespace)
                )
            self.cluster = replace(self.cluster, **fresh)
            return changes

    @contextmanager
    def _changing(self) -> Iterator[Changes]:
        with self.lock:
            yield self._changes
        self._on_change()

    def _lease_list_changed(self, name: str) -> None:
        with self._changing() as changes:
            changes.lease_list = True
            changes.leases.add(name)
            changes.nodes.update(pod.node for pod in self.pods.in_namespace(name) if pod.node)

    def _swap_pod(self, old: Pod | None, new: Pod | None) -> None:
        changes = self._changes
        moved = old is None or new is None or _placement(old) != _placement(new)
        for pod, apply in ((old, self.pods.discard), (new, self.pods.add)):
            if pod is None:
                continue
            apply(pod)
            of_lease = pod.namespace in self.leases.ids
            if of_lease:
                changes.leases.add(pod.namespace)
            if not pod.node:
                changes.pending_pods = True
            else:
                (changes.nodes if moved or not of_lease else self._stale_nodes).add(pod.node)
            if pod.namespace == self._provider.namespace:
                self.update(inventory_operator=self._find_inventory_operator())
        self._on_change()

    def _find_inventory_operator(self) -> Pod | None:
        # Its hardware discovery pods carry the same app label, but have no ReplicaSet.
        candidates = [
            pod
            for pod in self.pods.in_namespace(self._provider.namespace).live.values()
            if pod.controller_kind == "ReplicaSet"
            and (pod.controller_name or "").rpartition("-")[0] == self._provider.inventory_name
        ]
        return max(candidates, key=lambda pod: (not pod.deleting, pod.ready), default=None)

    def _nodes_with(self, stale: Iterable[str]) -> dict[str, Node]:
        nodes = dict(self.cluster.nodes)
        for name in stale:
            if bare := self._bare_nodes.get(name):
                node = self.pods.with_pods(bare, self.leases.ids)
                agent, cleared_at = self.agents.reports.get(name), self.control.cleared.get(name)
                nodes[name] = replace(node, agent=agent, cleared_at=cleared_at)
            else:
                nodes.pop(name, None)
        return nodes if nodes.keys() == self.cluster.nodes.keys() else dict(sorted(nodes.items()))


def _placement(pod: Pod) -> tuple[object, ...]:
    """What the node and cluster hooks care about. A restart changes none of it."""
    return pod.node, pod.ended, pod.deleting, pod.requests, pod.reason if pod.ended else None
