"""All current facts. Readers write to it from their threads; the loop takes what has changed."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.api.agent_facts import AgentReport
from akash_ext.api.facts import Bid, Cluster, Lease, LeaseId, Node, Order, Pod, Source
from akash_ext.api.findings import ActionRecord, Explain
from akash_ext.api.report import LeaseView
from akash_ext.clock import Clock
from akash_ext.config import Config
from akash_ext.errors import Waiting
from akash_ext.kube.control import Control
from akash_ext.kube.store import Store
from akash_ext.kube.watch import Contact
from akash_ext.sources.gpus.agent_report import Agents, Heartbeat
from akash_ext.sources.history import HISTORY
from akash_ext.sources.kubernetes.exits import with_inferred_exit
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.sources.kubernetes.pod_events import PodEvents, with_events, with_oom_kills
from akash_ext.sources.leases import Author, Leases
from akash_ext.sources.pod_index import PodIndex
from akash_ext.sources.provider.bids import recent_bids
from akash_ext.sources.readings import Readings, Reply

SourceState = Literal["ok", "unknown", "absent"]


class Changes(Struct):
    """What has changed, and must be evaluated again."""

    nodes: set[str] = set()
    leases: set[str] = set()
    lease_list: bool = False
    pending_pods: bool = False
    cluster: bool = False
    held_actions: bool = False
    sources: set[str] = set()
    readings: set[tuple[str, str]] = set()
    """The changed readings, each as its source and node."""


class World:
    def __init__(self, config: Config, clock: Clock, sources: Iterable[str]) -> None:
        """Each of `sources` is `absent` until a reader reports on it."""
        self.lock = threading.RLock()
        """Readers hold this lock to use `pods`, `leases` or `agents` directly."""
        self.changed = threading.Event()
        """Set whenever there is something for the loop to do."""
        self.clock = clock
        self.pods = PodIndex()
        self.leases = Leases(config.history, self.pods, clock)
        self.agents = Agents()
        self.readings = Readings()
        self.sources = {name: Source(name=name, state="absent") for name in sources}
        self.problems: dict[str, Exception] = {}
        """The cause of each unknown source: `Waiting`, or the error from reading it."""
        self.control = Control()
        self.provider_settings: Mapping[str, str] | None = None
        """A few variables of the provider's environment, once read. One may hold a token."""
        self.contact: Contact | None = None
        """Set while Kubernetes is being followed."""
        self.cluster = Cluster(
            provider_namespace=config.provider.namespace,
            provider_name=config.provider.name,
            inventory_name=config.provider.inventory_name,
            tenant_public_url=config.http.tenant_public_url.rstrip("/"),
            allowed_actions=config.actions.allow,
        )
        """The facts as of the latest `take_changes`, with whatever `update` has set since."""
        self._parts: dict[str, dict[object, Exception | None]] = defaultdict(dict)
        self._provider_pod = f"{config.provider.name}-0"
        self._bare_nodes: dict[str, Node] = {}
        self._pod_events: dict[str, PodEvents] = {}
        self._clock_trusted_from: datetime | None = None
        self._stale_nodes: set[str] = set()
        self._changes = Changes(cluster=True)

    def report(self, source: str, problem: Exception | None, part: object = None) -> None:
        """Report a read's result. A source that is read in several parts is ok once all are."""
        with self.lock:
            self._parts[source][part] = problem
            problems = filter(None, self._parts[source].values())
            worst = min(problems, key=lambda each: isinstance(each, Waiting), default=None)
            self.set_source(source, "unknown" if worst else "ok", worst)

    def set_source(
        self, name: str, state: SourceState, cause: Exception | str | None = None
    ) -> None:
        self._put_source(Source(name=name, state=state, error=str(cause) if cause else None), cause)

    def _put_source(self, source: Source, cause: Exception | str | None) -> None:
        name, state = source.name, source.state
        if source == (before := self.sources.get(name)):
            return
        with self._changing() as changes:
            if not before or state != before.state:
                changes.sources.add(name)
            others = {key: problem for key, problem in self.problems.items() if key != name}
            self.problems = others | ({name: cause} if isinstance(cause, Exception) else {})
            self.sources = {**self.sources, name: source}
            # Publish this at once, as `update` does, so that no hook trusts a failed source's
            # facts.
            if state == "unknown":
                seen = MappingProxyType({**self.cluster.sources, name: source})
                self.cluster = replace(self.cluster, sources=seen)

    def is_waiting(self, source: str) -> bool:
        """Returns whether the source has yet to answer for the first time."""
        return isinstance(self.problems.get(source), Waiting)

    def update(self, **facts: Any) -> None:
        """Set fields of `Cluster` that are not derived, such as `status` and `orders`."""
        if any(getattr(self.cluster, name) != value for name, value in facts.items()):
            with self._changing() as changes:
                self.cluster = replace(self.cluster, **facts)
                changes.cluster = True

    def set_actions(self, actions: tuple[ActionRecord, ...]) -> None:
        if actions is self.cluster.actions:
            return
        with self._changing() as changes:
            known = set(map(id, self.cluster.actions))
            changes.cluster |= any(a.result != "held" and id(a) not in known for a in actions)
            changes.held_actions = True
            self.cluster = replace(self.cluster, actions=actions)

    def add_bid(self, order: Order, refusal: str | None) -> None:
        """Record a bid without waking the loop, which would delay the price script's answer."""
        with self.lock:
            bid = Bid(order=order, at=self.clock(), refusal=refusal, open=refusal is None)
            self.cluster = replace(
                self.cluster,
                bids=recent_bids((*self.cluster.bids, bid), bid.at),
                refusals=self.cluster.refusals + bool(refusal),
            )
            self._changes.cluster = True

    def set_control(self, control: Control) -> None:
        with self._changing() as changes:
            cleared = control.cleared.items() ^ self.control.cleared.items()
            worked_on = control.maintenance.items() ^ self.control.maintenance.items()
            repaired = control.repairs.items() ^ self.control.repairs.items()
            rebooted = control.reboots.items() ^ self.control.reboots.items()
            changes.nodes.update(node for node, _ in (*cleared, *worked_on, *repaired, *rebooted))
            self.control = control
            self.update(dismissed=control.dismissed, paused=control.paused is not None)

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
                self._apply_oom_kills(beat.node)

    def put_report(self, node: str, report: AgentReport | None) -> None:
        """Set a report that has no heartbeat, such as a saved log's, or take one away."""
        with self._changing() as changes:
            self.agents.remove(node)
            self.agents.reports.update({node: report} if report else {})
            changes.nodes.add(node)
            self._apply_oom_kills(node)

    def expect_reading(self, source: str, *, per_node: bool) -> None:
        with self._changing():
            self.readings.expect(source, per_node=per_node)

    def put_reading(self, source: str, node: str, reply: Reply) -> None:
        with self.lock:
            if self.readings.put(source, node, reply):
                self.changed.set()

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
            pod = with_events(with_inferred_exit(pod, previous), self._pod_events.get(pod.uid))
            pod = with_oom_kills(pod, self.agents.reports.get(pod.node or ""), self.clock())
            if pod != previous:
                self._swap_pod(previous, pod)
                self.leases.record(pod, previous)

    def put_pod_events(self, uid: str, events: PodEvents) -> None:
        with self.lock:
            if pod := self.pods.by_uid.get(uid):
                self._pod_events[uid] = events
                self.put_pod(pod)

    def pods_needing_events(self) -> list[Pod]:
        with self.lock:
            pods = self.pods.needing_events.values()
            return [pod for pod in pods if self.leases.is_live(pod.namespace)]

    def remove_pod(self, pod: Pod) -> None:
        with self.lock:
            # The pod's last status may show an exit that no earlier one did.
            self.put_pod(pod)
            self._swap_pod(self.pods.by_uid[pod.uid], None)

    def replace_pods(self, pods: list[Pod]) -> None:
        with self.lock:
            for uid in self.pods.by_uid.keys() - {pod.uid for pod in pods}:
                self._swap_pod(self.pods.by_uid[uid], None)
            for pod in pods:
                self.put_pod(pod)

    def current_nodes(self) -> dict[str, Node]:
        """Returns the nodes as `cluster.nodes` will have them after the next `take_changes`."""
        with self.lock:
            return self._nodes_with(self._stale_nodes | self._changes.nodes)

    def lease(self, namespace: str) -> Lease | None:
        with self.lock:
            return self.leases.lease(namespace)

    def has_no_exits(self, namespace: str) -> bool:
        """Returns whether this is a known lease, and its history is empty."""
        with self.lock:
            kept = self.leases.history.leases.get(namespace)
            return not kept.exits if kept else namespace in self.leases.ids

    def lease_view(self, namespace: str) -> LeaseView | None:
        with self.lock:
            lease = self.leases.lease(namespace)
            return LeaseView(lease, self.leases.pod_diagnoses(namespace)) if lease else None

    def lease_ids(self) -> dict[str, LeaseId | None]:
        """Returns the ids of the live leases and of ended ones with a history, by namespace."""
        with self.lock:
            remembered = {name: kept.id for name, kept in self.leases.history.leases.items()}
            return remembered | self.leases.ids

    def services_at_end(self, namespace: str) -> tuple[str, ...]:
        with self.lock:
            kept = self.leases.history.leases.get(namespace)
            return kept.services if kept else ()

    def leases_on(self, node: str) -> set[str]:
        with self.lock:
            return {pod.namespace for pod in self.pods.on_node(node)} & self.leases.ids.keys()

    def tenant_pods(self) -> list[Pod]:
        with self.lock:
            return [pod for pod in self.pods.by_uid.values() if pod.namespace in self.leases.ids]

    def unplaced_system_pods(self) -> list[Pod]:
        """Returns the unschedulable pods outside any lease."""
        with self.lock:
            return [p for p in self.pods.unplaced.values() if p.namespace not in self.leases.ids]

    def deletable_pods(self, node: str, most: int) -> tuple[Pod, ...]:
        with self.lock:
            return self.pods.deletable(node, self.leases.ids, most)

    def attach_diagnoses(
        self, lease: str, author: Author, outranks: Sequence[str], diagnoses: Mapping[str, Explain]
    ) -> None:
        """Store diagnoses. `outranks` has the plugins whose diagnoses of exits they may replace."""
        with self.lock:
            self.leases.explain_pods(lease, author, diagnoses)
            plugins = () if author.is_default else (author.plugin, *outranks)
            if self.leases.history.explain(lease, plugins, diagnoses):
                # Events with the diagnosis that was replaced may have to be corrected.
                with self._changing() as changes:
                    changes.leases.add(lease)

    def restore_history(self, store: Store) -> None:
        with self.lock:
            self.leases.restore(store.read(HISTORY))

    def save_history(self, store: Store) -> None:
        with self.lock:
            history = self.leases.history
            for namespace in history.unsaved:
                store.put(HISTORY, namespace, history.leases.get(namespace))
            history.unsaved.clear()

    def note_clock_step(self, now: datetime) -> None:
        """Suspend expiry by age for a day, since the clock may be wrong after a step."""
        self._clock_trusted_from = now + timedelta(days=1)

    def trusts_clock(self, now: datetime) -> bool:
        return self._clock_trusted_from is None or now >= self._clock_trusted_from

    def take_changes(self) -> Changes:
        """Bring `cluster` up to date, and return what has changed since the last call."""
        with self.lock:
            self._changes.readings = self.readings.publish(self._bare_nodes)
            for source, cause in self.readings.states(self._bare_nodes):
                self._put_source(source, cause)
            changes, self._changes = self._changes, Changes()
            now = self.clock()
            changes.nodes.update(self.agents.expire(), self._back_from_maintenance(now))
            changes.leases |= self.leases.history.tidy(now, by_age=self.trusts_clock(now))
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
        self.changed.set()

    def _back_from_maintenance(self, now: datetime) -> Iterator[str]:
        for name in self.control.maintenance:
            node = self.cluster.nodes.get(name)
            if node and node.maintenance_until and node.maintenance_until <= now:
                yield name

    def _apply_oom_kills(self, node: str) -> None:
        """Match a node's OOM kills to its pods. A kill may be reported after the exit."""
        report = self.agents.reports.get(node)
        for kill in report.oom_kills if report else ():
            if pod := self.pods.by_uid.get(kill.pod_uid):
                self.put_pod(pod)

    def _lease_list_changed(self, name: str) -> None:
        with self._changing() as changes:
            changes.lease_list = True
            changes.leases.add(name)
            changes.nodes.update(pod.node for pod in self.pods.in_namespace(name) if pod.node)

    def _swap_pod(self, old: Pod | None, new: Pod | None) -> None:
        changes = self._changes
        if old and not new:
            self._pod_events.pop(old.uid, None)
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
            if pod.namespace == self.cluster.provider_namespace:
                own = self.pods.in_namespace(pod.namespace).live.values()
                provider = next((each for each in own if each.name == self._provider_pod), None)
                self.update(
                    provider_pod=provider, inventory_operator=self._find_inventory_operator()
                )
        self.changed.set()

    def _find_inventory_operator(self) -> Pod | None:
        # Its hardware discovery pods carry the same app label, but have no ReplicaSet.
        candidates = [
            pod
            for pod in self.pods.in_namespace(self.cluster.provider_namespace).live.values()
            if pod.controller_kind == "ReplicaSet"
            and (pod.controller_name or "").rpartition("-")[0] == self.cluster.inventory_name
        ]
        return max(candidates, key=lambda pod: (not pod.deleting, pod.ready), default=None)

    def _nodes_with(self, stale: Iterable[str]) -> dict[str, Node]:
        nodes = dict(self.cluster.nodes)
        for name in stale:
            if bare := self._bare_nodes.get(name):
                node = self.pods.with_pods(bare, self.leases.ids)
                nodes[name] = replace(
                    node,
                    agent=self.agents.reports.get(name),
                    cleared_at=self.control.cleared.get(name),
                    maintenance_until=self.control.maintenance_until(name, self.clock()),
                    repair_request=self.control.repairs.get(name),
                    reboot_order=self.control.reboots.get(name),
                )
            else:
                nodes.pop(name, None)
        return nodes if nodes.keys() == self.cluster.nodes.keys() else dict(sorted(nodes.items()))


def _placement(pod: Pod) -> tuple[object, ...]:
    """Returns the fields that node and cluster hooks depend on. A restart changes none."""
    reason = pod.reason if pod.ended else None
    return pod.node, pod.admitted, pod.ended, pod.deleting, pod.requests, reason
