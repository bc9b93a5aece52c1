"""One turn of the loop. It does no I/O and reads no clock of its own, so a replay can drive it."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta

from akash_ext.actions.guard import Guard
from akash_ext.actions.workers import Workers
from akash_ext.config.schema import Config
from akash_ext.contract.findings import Finding
from akash_ext.engine.courier import Courier
from akash_ext.engine.dispatcher import Dispatcher
from akash_ext.engine.gaps import failed_plugin_findings, unknown_source_findings
from akash_ext.engine.journal import Journal
from akash_ext.engine.judge import CLUSTER_HOOKS, NODE_HOOK, Judge, unknown_sources
from akash_ext.engine.recounts import Recounts
from akash_ext.engine.warden import Warden
from akash_ext.hooks.loader import HOST
from akash_ext.hooks.plugin import Plugin
from akash_ext.sources.world import World
from akash_ext.state.records import HISTORY, Incident, Origin
from akash_ext.state.store import Store
from akash_ext.tracking.agenda import earliest
from akash_ext.tracking.memories import Memories
from akash_ext.tracking.tracker import Tracker

_GAPS = Origin(HOST, HOST, "")


class Engine:
    def __init__(
        self,
        config: Config,
        plugins: Mapping[str, Plugin],
        world: World,
        *,
        store: Store,
        guard: Guard,
        journal: Journal,
        wake: Callable[[], None] | None,
    ) -> None:
        """`wake` asks for another turn. Without it, hooks and actions finish within the turn."""
        self.store = store
        self.memories = Memories(store)
        self.tracker = Tracker(store, journal.note_change)
        self._world = world
        self._journal = journal
        with world.lock:
            world.leases.restore(store.read(HISTORY))
        timeout = config.hooks.timeout_seconds
        self.judge = Judge(
            world, plugins.values(), self.tracker, self.memories, timeout=timeout, on_answer=wake
        )
        self._courier = Courier(guard, Workers(guard, world.clock, wake), journal)
        self._dispatcher = Dispatcher(config.actions, world, self.tracker, self._courier)
        self._warden = Warden(config.actions, world, self.tracker, self._courier, self._has_judged)
        self._recounts = Recounts(world, self._courier)
        self._circumstances: object = None
        self._gaps_due: datetime | None = None

    @property
    def open_incidents(self) -> list[Incident]:
        """Safe to read from any thread."""
        return [each for each in list(self.tracker.incidents.values()) if each.opened_at]

    @property
    def next_due(self) -> datetime | None:
        """When a turn is needed although nothing changes."""
        if self._courier.workers.has_finished:
            return self._world.clock()
        due = (self.judge.wakes.next, self._dispatcher.agenda.next, self._warden.next_due)
        return earliest(*due, self._gaps_due)

    def turn(
        self, other_gaps: Iterable[Finding] = (), other_failures: Mapping[str, str] | None = None
    ) -> None:
        now = self._world.clock()
        for run in self._courier.finished():
            (self._warden if run.job.change else self._dispatcher).finish(run, now)
        self._world.update(actions=self._journal.actions)
        self.judge.judge(self._world.take(), now)
        self._report_gaps(other_gaps, {**(other_failures or {}), **self.judge.failures}, now)
        self._act(now)
        self.save_history()
        self._courier.workers.start()

    def shift(self, step: timedelta) -> None:
        """The clock has been stepped by this much."""
        self.tracker.shift(step)
        self._warden.forget_times()
        with self._world.lock:
            self._world.agents.shift(step)
        self.judge.owe_everything()

    def save_history(self) -> None:
        with self._world.lock:
            history = self._world.leases.history
            for namespace in history.unsaved:
                self.store.put(HISTORY, namespace, history.leases.get(namespace))
            history.unsaved.clear()

    def _report_gaps(
        self, others: Iterable[Finding], failures: Mapping[str, str], now: datetime
    ) -> None:
        cluster = self._world.cluster
        findings = [
            *unknown_source_findings(cluster.sources.values(), cluster.provider_stopped),
            *failed_plugin_findings(failures),
            *others,
        ]
        _, self._gaps_due = self.tracker.report(_GAPS, findings, unknown_sources(cluster), now)

    def _act(self, now: datetime) -> None:
        touched, self.tracker.touched = self.tracker.touched, set()
        for id in touched - self.tracker.incidents.keys():
            self._courier.forget(id)
        self._warden.reconcile(touched, now)
        if (circumstances := self._courier.guard.circumstances) != self._circumstances:
            self._circumstances = circumstances
            touched |= self.tracker.current
        self._dispatcher.dispatch(touched, now)
        self._recounts.reconcile(now)

    def _has_judged(self, plugin: str) -> bool:
        seat = self.judge.seats.get(plugin)
        if seat is None:
            return True
        blind = unknown_sources(self._world.cluster) & {"kubernetes", "agents"}
        return not blind and seat.is_up_to_date((NODE_HOOK, *CLUSTER_HOOKS))
