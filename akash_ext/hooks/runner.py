"""Calling each hook for the subjects that have changed, without waiting for a slow plugin."""

import time
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from akash_ext.api.facts import Cluster, Lease, depends_on_any, unknown_sources
from akash_ext.api.findings import Diagnosis, Explain, Finding, Metric
from akash_ext.api.hookspecs import LOOP_HOOKS, Subject, hooks_about
from akash_ext.clock import Timers, earliest
from akash_ext.hooks.memory import Memories, MemoryFull
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.queue import Batch, PluginQueue
from akash_ext.hooks.results import Answer, read_results
from akash_ext.hooks.timed_calls import PATIENCE_SECONDS, TimedCalls
from akash_ext.hooks.tracker import Origin, Tracker, Update
from akash_ext.sources.world import Changes, World

_ORDER = list(LOOP_HOOKS)
# Limits that keep the cost of a pod's change the same in a cluster of any size.
_NODES_AT_ONCE, _BETWEEN_NODES, _NODES_PER_SECOND = 5, timedelta(seconds=3), 25
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_WAITED_BATCH = 250
_RETRY = timedelta(seconds=5)
# A hook that asks to be woken in the past would otherwise spin the loop.
_SOONEST_WAKE = timedelta(seconds=0.1)


class HookRunner:
    def __init__(
        self,
        plugins: Iterable[Plugin],
        world: World,
        tracker: Tracker,
        memories: Memories,
        timeout: float,
    ) -> None:
        self._wakes: Timers[Origin] = Timers()
        self._queues = {plugin.name: PluginQueue(plugin) for plugin in plugins if plugin.enabled}
        diagnosing = (q for q in self._queues.values() if q.plugin.implements("diagnose"))
        self._diagnosing = sorted(diagnosing, key=lambda queue: queue.plugin.is_default)
        self._world = world
        self._tracker = tracker
        self._memories = memories
        self._timeout = timeout
        self._withheld: set[str] = set()
        """Leases with a finding that could not open, because one of its sources was unknown."""
        self._nodes_behind: dict[str, None] = {}
        self._cluster_behind: set[str] = set()
        self._orphans = set(filter(self._is_unused, tracker.origins()))
        self.mark_all_due()

    @property
    def failures(self) -> dict[str, str]:
        """By plugin name. Safe to read from any thread."""
        return {name: cause for name, queue in self._queues.items() if (cause := queue.failure)}

    @property
    def metrics(self) -> dict[str, list[Metric]]:
        """By plugin name. Safe to read from any thread."""
        return {name: given for name, queue in self._queues.items() if (given := queue.metrics)}

    @property
    def expected_gpus(self) -> dict[str, int]:
        """The plugins' `ExpectedGpus`, by node."""
        given = (each for queue in self._queues.values() for each in queue.expected_gpus.values())
        return {node: count for each in given for node, count in each.items()}

    @property
    def next_due(self) -> datetime | None:
        node = self._next_node_at if self._nodes_behind else None
        cluster = (self._next_cluster_at[hook] for hook in self._cluster_behind)
        return earliest(self._wakes.next, node, *cluster)

    def has_evaluated_nodes(self, plugin: str) -> bool:
        """Whether the plugin has evaluated the nodes on known facts, or is off and never will."""
        if (queue := self._queues.get(plugin)) is None:
            return True
        sources = self._world.cluster.sources
        is_unknown = any(sources[name].is_unknown() for name in ("kubernetes", "agents"))
        return not is_unknown and queue.is_up_to_date(hooks_about("node", "cluster"))

    def has_evaluated_all(self, plugin: str) -> bool:
        """Whether the plugin has answered every call that is due, or is off."""
        queue = self._queues.get(plugin)
        return queue is None or (self.has_evaluated_nodes(plugin) and queue.is_up_to_date(_ORDER))

    def mark_all_due(self) -> None:
        self._next_node_at = _LONG_AGO
        self._next_cluster_at = dict.fromkeys(LOOP_HOOKS, _LONG_AGO)
        self._mark("node", self._world.cluster.nodes)
        self._mark("cluster", [""])
        self._mark("lease", self._world.lease_ids())
        for origin in self._tracker.origins():
            self._mark_hook(origin.hook, [origin.subject])

    def mark_due(self, changes: Changes, now: datetime) -> None:
        """Mark the calls that the changed facts, or the time, make necessary."""
        if "kubernetes" in changes.sources:
            self.mark_all_due()
        self._mark("node", changes.nodes)
        self._mark("lease", changes.leases)
        placing = bool(changes.nodes) or changes.pending_pods or changes.lease_list
        if placing:
            self._note_placement()
        if changes.sources:
            self._mark("node", self._reported_on("node").union(self._world.cluster.nodes))
            self._mark("lease", self._reported_on("lease") | self._withheld)
            self._withheld = set()
        for source, node in changes.readings:
            self._mark_readers(self._queues[source.partition("/")[0]], node)
        if changes.held_actions:
            self._cluster_behind.update(hooks_about("cluster"))
        if changes.cluster or changes.sources:
            self._mark("cluster", [""])
        self._catch_up_on_a_node(now)
        for origin in self._wakes.take_due(now):
            self._queues[origin.plugin].due[origin.hook].add(origin.subject)
        self.close_orphans(now)

    def call(self, hook: str, now: datetime, *, wait: bool) -> Iterator[Answer]:
        """Make the calls that are due. Late answers from any hook are yielded first.

        Without `wait`, a slow plugin finishes in the background, and then wakes the loop.
        """
        for queue in self._queues.values():
            yield from self._collect(queue, now)
        self._catch_up_on_the_cluster(hook, now)
        if hook == "diagnose":
            for queue in self._diagnosing:
                yield from self._call_at_once([queue], hook, now, wait)
        else:
            yield from self._call_at_once(self._queues.values(), hook, now, wait)

    def _call_at_once(
        self, queues: Collection[PluginQueue], hook: str, now: datetime, wait: bool
    ) -> Iterator[Answer]:
        most_due = max((len(queue.due[hook]) for queue in queues), default=0)
        if not most_due:
            return
        # A caller that waits can take one batch after another, which bounds the memory.
        size = _WAITED_BATCH if wait else most_due
        for _ in range(0, most_due, size):
            started = [queue for queue in queues if not queue.batch and queue.due[hook]]
            for queue in started:
                yield from self._start(queue, hook, size, now)
            patience = float("inf") if wait else time.monotonic() + PATIENCE_SECONDS
            for queue in started:
                if queue.batch:
                    queue.batch.calls.wait(0 if hook in queue.slow and not wait else patience)
                    yield from self._collect(queue, now)

    def follow_up(self, answer: Answer, update: Update, now: datetime) -> None:
        """Schedule the next call, and mark the later hooks that depend on this answer."""
        origin = answer.origin
        asked = answer.wake_at and max(answer.wake_at, now + _SOONEST_WAKE)
        expiry = self._memories.next_expiry(origin)
        self._wakes.set(origin, earliest(asked, update.confirm_at, expiry))
        is_withheld = any(depends_on_any(each, answer.unknown) for each in answer.findings)
        if is_withheld and LOOP_HOOKS[origin.hook] == "lease":
            self._withheld.add(origin.subject)
        self._mark_later_hooks(origin.hook, update)

    def close_orphans(self, now: datetime) -> None:
        """Close the stored findings of hooks that are no longer in use.

        A plugin that is still enabled is called first, since it may now report them from another
        hook.
        """
        for origin in list(self._orphans):
            queue = self._queues.get(origin.plugin)
            if queue is None or queue.is_up_to_date(_ORDER):
                unknown = unknown_sources(self._world.cluster) if queue else frozenset()
                self._mark_later_hooks(origin.hook, self._tracker.report(origin, (), unknown, now))
                self._orphans.intersection_update(self._tracker.origins())

    def _note_placement(self) -> None:
        """Mark what a change of pod placement can affect.

        In a large cluster the calls are spread out.
        """
        reported = self._reported_on("node")
        if len(reported) <= _NODES_AT_ONCE:
            self._mark("node", reported)
        else:
            self._nodes_behind |= dict.fromkeys(sorted(reported))
        self._cluster_behind.update(hooks_about("cluster"))

    def _catch_up_on_a_node(self, now: datetime) -> None:
        if self._nodes_behind and now >= self._next_node_at:
            self._mark("node", [name := next(iter(self._nodes_behind))])
            del self._nodes_behind[name]
            self._next_node_at = now + _BETWEEN_NODES

    def _catch_up_on_the_cluster(self, hook: str, now: datetime) -> None:
        if hook in self._cluster_behind and now >= self._next_cluster_at[hook]:
            self._cluster_behind.remove(hook)
            self._mark_hook(hook, [""])
            seconds = len(self._world.cluster.nodes) // _NODES_PER_SECOND
            self._next_cluster_at[hook] = now + timedelta(seconds=seconds)

    def _is_unused(self, origin: Origin) -> bool:
        queue = self._queues.get(origin.plugin)
        used = queue and (queue.plugin.error or queue.plugin.implements(origin.hook))
        return origin.hook in LOOP_HOOKS and not used

    def _mark(self, subject: Subject, names: Iterable[str]) -> None:
        for hook in hooks_about(subject):
            self._mark_hook(hook, names)

    def _mark_hook(self, hook: str, names: Iterable[str]) -> None:
        for queue in self._queues.values():
            if queue.plugin.implements(hook):
                queue.due[hook].update(names)

    def _mark_readers(self, queue: PluginQueue, node: str) -> None:
        """Mark the plugin's hooks that use a changed reading: a node's, or else the cluster's."""
        for hook, subject in LOOP_HOOKS.items():
            if not queue.plugin.takes(hook, "readings"):
                continue
            if subject == "node":
                queue.due[hook].update([node] if node else self._world.cluster.nodes)
            else:
                queue.due[hook].update(self._world.lease_ids() if subject == "lease" else [""])

    def _mark_later_hooks(self, hook: str, update: Update) -> None:
        if not update.changed or LOOP_HOOKS[hook] == "lease":
            return
        for later in _ORDER[_ORDER.index(hook) + 1 :]:
            if LOOP_HOOKS[later] == "cluster":
                self._cluster_behind.add(later)
        for before, after in update.changed:
            finding = after or before
            if finding and _as_a_tenant_sees(before) != _as_a_tenant_sees(after):
                self._mark("lease", self._leases_touched_by(finding))

    def _leases_touched_by(self, finding: Finding) -> set[str]:
        if finding.namespace:
            return {finding.namespace}
        return self._world.leases_on(finding.node) if finding.node else set()

    def _reported_on(self, subject: Subject) -> set[str]:
        return {name for hook in hooks_about(subject) for name in self._tracker.subjects(hook)}

    def _start(self, queue: PluginQueue, hook: str, size: int, now: datetime) -> Iterator[Answer]:
        """Start the due calls.

        A subject that is gone gets an empty answer, which ends its findings.
        """
        earlier = self._tracker.open_findings(*_ORDER[: _ORDER.index(hook)])
        cluster, plugin = replace(self._world.cluster, findings=earlier), queue.plugin
        unknown, asked = unknown_sources(cluster), {}
        names = sorted(queue.due[hook])[:size]
        queue.due[hook].difference_update(names)
        for name in names:
            origin = Origin(plugin.name, hook, name)
            if hook == "diagnose" and self._world.has_no_exits(name):
                queue.succeed(Answer(origin))
            elif (about := self._subject(origin, cluster)) is not None:
                node = name if LOOP_HOOKS[hook] == "node" else None
                readings = self._world.readings.of(plugin.name, node)
                own = {"memory": self._memories.recall(origin, now), "readings": readings}
                asked[origin] = {**about, **own, "cluster": cluster, "now": now}
            elif not cluster.sources["kubernetes"].is_unknown():
                queue.succeed(answer := Answer(origin, unknown))
                yield answer
                self._wakes.set(origin, None)
                # A node may come back under its name; a lease never does.
                if LOOP_HOOKS[hook] == "lease":
                    self._memories.forget(origin)
                    queue.asked_exits.pop(name, None)
        if asked:
            calls = [partial(_ask, plugin, origin, each) for origin, each in asked.items()]
            timed = TimedCalls(plugin.name, calls, self._timeout, self._world.changed.set)
            queue.batch = Batch(hook, asked, unknown, timed)

    def _subject(self, origin: Origin, cluster: Cluster) -> dict[str, Any] | None:
        """Returns the hook's argument for its subject, or `None` if the subject is gone."""
        if (subject := LOOP_HOOKS[origin.hook]) == "cluster":
            return {}
        if subject == "node":
            return {"node": node} if (node := cluster.nodes.get(origin.subject)) else None
        if (lease := self._world.lease(origin.subject)) is None:
            return None
        earlier = self._diagnosing
        if origin.hook == "diagnose":
            earlier = earlier[: earlier.index(self._queues[origin.plugin])]
        working = [queue for queue in earlier if not queue.hung]
        return {"lease": _without_new_exits(lease, working)}

    def _mark_after_diagnosis(self, queue: PluginQueue, leases: Collection[str]) -> None:
        for later in self._diagnosing[self._diagnosing.index(queue) + 1 :]:
            later.due["diagnose"].update(leases)
        self._mark_hook("pod_status", leases)

    def _collect(self, queue: PluginQueue, now: datetime) -> Iterator[Answer]:
        if (batch := queue.batch) is None:
            return
        if batch.calls.hung and not queue.hung:
            self._note_hang(queue, batch, now)
        if not batch.calls.done.is_set():
            return
        unknown = batch.unknown | unknown_sources(self._world.cluster)
        for origin, reply in zip_longest(batch.arguments, batch.calls.replies):
            if batch.hook == "diagnose":
                history = batch.arguments[origin]["lease"].history
                queue.asked_exits[origin.subject] = {exit.id for exit in history}
                self._mark_after_diagnosis(queue, [origin.subject])
            if isinstance(reply, Answer):
                try:
                    self._memories.keep(origin, reply.memories, now)
                except MemoryFull as error:
                    reply = error
            if isinstance(reply, Answer):
                queue.succeed(reply)
                reply.unknown = unknown
                yield reply
            elif reply is None:
                queue.due[batch.hook].add(origin.subject)
            else:
                queue.fail(origin, queue.plugin.describe(reply))
                self._tracker.suspend(origin)
                self._wakes.set(origin, now + _RETRY)
        if batch.calls.took > PATIENCE_SECONDS:
            queue.slow.add(batch.hook)
        else:
            queue.slow.discard(batch.hook)
        queue.batch = queue.hung = None

    def _note_hang(self, queue: PluginQueue, batch: Batch, now: datetime) -> None:
        queue.hung = str(batch.calls.lateness)
        queue.plugin.log_failure(batch.hook, queue.hung)
        if queue in self._diagnosing:
            self._mark_after_diagnosis(queue, self._world.lease_ids())
        for origin in self._tracker.origins():
            if origin.plugin == queue.plugin.name and origin not in self._orphans:
                self._tracker.suspend(origin)
                self._wakes.set(origin, now)


def _ask(plugin: Plugin, origin: Origin, arguments: dict[str, Any]) -> Answer:
    if origin.hook == "diagnose":
        replies: list[object] = [_explanations(plugin, arguments)]
    else:
        replies = plugin.call(origin.hook, **arguments)
    return read_results(replies, origin, plugin, arguments["cluster"])


def _explanations(plugin: Plugin, arguments: dict[str, Any]) -> Iterator[Explain]:
    """Ask `diagnose` about each of the lease's exits. The first answer wins."""
    for exit in arguments["lease"].history:
        for said in plugin.call("diagnose", exit=exit, **arguments)[:1]:
            if not isinstance(said, Diagnosis):
                raise TypeError(f"diagnose returned a {type(said).__name__}, not a Diagnosis")
            if said != exit.diagnosis:
                yield Explain(exit.id, said)


def _without_new_exits(lease: Lease, diagnosing: Collection[PluginQueue]) -> Lease:
    """Withhold an undiagnosed exit until each plugin was asked: an Event cannot be taken back."""
    if not diagnosing or all(exit.diagnosis for exit in lease.history):
        return lease
    asked = [queue.asked_exits.get(lease.namespace, ()) for queue in diagnosing]
    shown = (e for e in lease.history if e.diagnosis or all(e.id in ids for ids in asked))
    return replace(lease, history=tuple(shown))


def _as_a_tenant_sees(finding: Finding | None) -> object:
    return finding and (finding.severity, finding.for_tenant)
