"""Calling each hook for what has changed, and handing its answers to tracker and memory."""

import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.contract.cluster import Cluster
from akash_ext.contract.findings import Finding
from akash_ext.engine.seat import Seat
from akash_ext.hooks.batch import Batch, Call
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.results import Answer
from akash_ext.sources.world import Changes, World
from akash_ext.state.records import Origin
from akash_ext.tracking.agenda import Agenda, earliest
from akash_ext.tracking.memories import Memories
from akash_ext.tracking.tracker import Tracker

NODE_HOOK, LEASE_HOOK = "gpu_health", "pod_status"
CLUSTER_HOOKS = ("inventory_gate", "reservation_release")
LOOP_HOOKS = (NODE_HOOK, *CLUSTER_HOOKS, LEASE_HOOK)

_PATIENCE_SECONDS = 0.1
_RETRY = timedelta(seconds=5)
# A hook that asks to be woken in the past would otherwise spin the loop.
_SOONEST_WAKE = timedelta(seconds=0.1)


class Judge:
    def __init__(
        self,
        world: World,
        plugins: Iterable[Plugin],
        tracker: Tracker,
        memories: Memories,
        *,
        timeout: float,
        on_answer: Callable[[], None] | None,
    ) -> None:
        """With `on_answer` a slow plugin is left to finish aside. Without, each is waited for."""
        self.seats = {plugin.name: Seat(plugin) for plugin in plugins if plugin.enabled}
        self.wakes: Agenda[Origin] = Agenda()
        self._world = world
        self._tracker = tracker
        self._memories = memories
        self._timeout = timeout
        self._on_answer = on_answer
        self._withheld: set[str] = set()
        """Leases with a finding that could not open, because one of its sources was unknown."""
        self._orphans = set(tracker.origins())
        self.owe_everything()

    @property
    def failures(self) -> dict[str, str]:
        """By plugin. Safe to read from any thread."""
        return {name: cause for name, seat in self.seats.items() if (cause := seat.failure)}

    def owe_everything(self) -> None:
        with self._world.lock:
            self._owe(LEASE_HOOK, self._world.leases.names())
        self._owe(NODE_HOOK, self._world.cluster.nodes)
        self._owe_cluster_hooks(CLUSTER_HOOKS)
        for origin in self._tracker.origins():
            self._owe(origin.hook, [origin.subject])

    def judge(self, changes: Changes, now: datetime) -> None:
        self._note(changes)
        self._close_orphans(now)
        for origin in self.wakes.take_due(now):
            self.seats[origin.plugin].owed[origin.hook].add(origin.subject)
        self._memories.expire(now)
        for seat in self.seats.values():
            self._collect(seat, now)
        for hook in LOOP_HOOKS:
            started = [seat for seat in self.seats.values() if self._start(seat, hook, now)]
            deadline = time.monotonic() + _PATIENCE_SECONDS
            for seat in started:
                self._await(seat, deadline)
                self._collect(seat, now)

    def cluster_for(self, hook: str) -> Cluster:
        earlier = LOOP_HOOKS[: LOOP_HOOKS.index(hook)]
        return replace(self._world.cluster, findings=self._tracker.open_findings(*earlier))

    def _note(self, changes: Changes) -> None:
        if "kubernetes" in changes.sources:
            self.owe_everything()
        self._owe(NODE_HOOK, changes.nodes)
        self._owe(LEASE_HOOK, changes.leases)
        placing = bool(changes.nodes) or changes.pending_pods or changes.lease_list
        if placing:
            self._owe(NODE_HOOK, self._tracker.subjects(NODE_HOOK))
        if changes.sources:
            self._owe(NODE_HOOK, {*self._world.cluster.nodes, *self._tracker.subjects(NODE_HOOK)})
            self._owe(LEASE_HOOK, self._tracker.subjects(LEASE_HOOK) | self._withheld)
            self._withheld = set()
        if placing or changes.cluster or changes.sources:
            self._owe_cluster_hooks(CLUSTER_HOOKS)

    def _owe(self, hook: str, subjects: Iterable[str]) -> None:
        for seat in self.seats.values():
            if seat.plugin.implements(hook):
                seat.owed[hook].update(subjects)

    def _owe_cluster_hooks(self, hooks: Iterable[str]) -> None:
        for hook in hooks:
            self._owe(hook, [""])

    def _close_orphans(self, now: datetime) -> None:
        """Stored findings of a plugin or hook that is no longer in use have nobody to end them."""
        for origin in self._orphans:
            seat = self.seats.get(origin.plugin)
            unused = not seat or not (seat.plugin.error or seat.plugin.implements(origin.hook))
            if unused and origin.hook in LOOP_HOOKS:
                self._tracker.report(origin, (), frozenset(), now)
        self._orphans.clear()

    def _start(self, seat: Seat, hook: str, now: datetime) -> bool:
        if seat.batch or not seat.owed[hook]:
            return False
        cluster = self.cluster_for(hook)
        unknown = unknown_sources(cluster)
        calls = []
        for subject in sorted(seat.owed.pop(hook)):
            origin = Origin(seat.plugin.name, hook, subject)
            if (about := self._about(hook, subject, cluster)) is None:
                self._subject_gone(seat, origin, unknown, now)
                continue
            memory = self._memories.recall(origin, now)
            calls.append(Call(subject, {**about, "cluster": cluster, "memory": memory, "now": now}))
        if calls:
            on_done = self._on_answer or (lambda: None)
            seat.batch = Batch(
                seat.plugin, hook, calls, unknown=unknown, timeout=self._timeout, on_done=on_done
            )
        return bool(calls)

    def _about(self, hook: str, subject: str, cluster: Cluster) -> dict[str, object] | None:
        if hook == NODE_HOOK:
            return {"node": cluster.nodes[subject]} if subject in cluster.nodes else None
        if hook == LEASE_HOOK:
            return {"lease": lease} if (lease := self._world.lease(subject)) else None
        return {}

    def _subject_gone(
        self, seat: Seat, origin: Origin, unknown: frozenset[str], now: datetime
    ) -> None:
        if "kubernetes" not in unknown:
            self._apply(seat, origin, Answer(), unknown, now)
            self.wakes.set(origin, None)
            # A node may come back under its name; a lease never does.
            if origin.hook == LEASE_HOOK:
                self._memories.forget(origin)

    def _await(self, seat: Seat, deadline: float) -> None:
        assert seat.batch
        if self._on_answer is None:
            while not seat.batch.done.wait(0.05) and not seat.batch.hung:
                pass
        elif seat.batch.hook not in seat.slow:
            seat.batch.done.wait(deadline - time.monotonic())
        seat.batch.awaited = False

    def _collect(self, seat: Seat, now: datetime) -> None:
        batch = seat.batch
        if batch and batch.hung and not seat.hung:
            seat.hung = batch.lateness
            seat.log_failure(batch.hook, seat.hung)
            for origin in self._tracker.origins():
                if origin.plugin == seat.plugin.name:
                    self._tracker.suspend(origin)
                    self.wakes.set(origin, now)
        if not batch or not batch.done.is_set():
            return
        unknown = batch.unknown | unknown_sources(self._world.cluster)
        for call in batch.calls:
            origin = Origin(seat.plugin.name, batch.hook, call.subject)
            if call.answer:
                self._apply(seat, origin, call.answer, unknown, now)
            elif call.error:
                seat.fail(origin, call.error)
                self._tracker.suspend(origin)
                self.wakes.set(origin, now + _RETRY)
            else:
                seat.owed[batch.hook].add(call.subject)
        (seat.slow.add if batch.seconds > _PATIENCE_SECONDS else seat.slow.discard)(batch.hook)
        seat.batch = seat.hung = None

    def _apply(
        self, seat: Seat, origin: Origin, answer: Answer, unknown: frozenset[str], now: datetime
    ) -> None:
        seat.failures.pop(origin, None)
        if answer.memories:
            self._memories.keep(origin, answer.memories, now)
        if origin.hook == LEASE_HOOK:
            if any(unknown.intersection(finding.sources) for finding in answer.findings):
                self._withheld.add(origin.subject)
            with self._world.lock:
                self._world.leases.explain(origin.subject, origin.plugin, answer.diagnoses)
        changed, confirm_at = self._tracker.report(origin, answer.findings, unknown, now)
        asked = answer.wake_at and max(answer.wake_at, now + _SOONEST_WAKE)
        self.wakes.set(origin, earliest(asked, confirm_at, self._memories.next_expiry(origin)))
        if changed and origin.hook != LEASE_HOOK:
            self._owe_cluster_hooks(LOOP_HOOKS[LOOP_HOOKS.index(origin.hook) + 1 : -1])
            for before, after in changed:
                if _as_a_tenant_sees(before) != _as_a_tenant_sees(after):
                    self._owe(LEASE_HOOK, self._leases_touched_by(after or before))

    def _leases_touched_by(self, finding: Finding | None) -> set[str]:
        if finding and finding.namespace:
            return {finding.namespace}
        if not finding or not finding.node:
            return set()
        with self._world.lock:
            namespaces = {pod.namespace for pod in self._world.pods.on_node(finding.node)}
            return namespaces & self._world.leases.ids.keys()


def unknown_sources(cluster: Cluster) -> frozenset[str]:
    return frozenset(name for name, source in cluster.sources.items() if source.state == "unknown")


def _as_a_tenant_sees(finding: Finding | None) -> object:
    return finding and (finding.severity, finding.for_tenant)
