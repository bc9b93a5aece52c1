"""The loop: facts in, hooks called, findings tracked, actions out.

    readers -> World -> HookRunner -> Tracker -> Planner -> Guard -> Executor
               facts    plugins       findings   what is due  allowed? run it
                                         |
                                         +-> Incidents: one for each cause, alerted and stored

`run`, `check`, `lease`, `wait-gpus` and `Replay` all use this one class. They differ in what fills
the world, where the store is kept, and what performs the actions.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from itertools import dropwhile
from operator import attrgetter

from akash_ext.actions.budgets import Budgets
from akash_ext.actions.cordon.reconciler import CordonReconciler
from akash_ext.actions.executor import Executor
from akash_ext.actions.follow_ups import FollowUps
from akash_ext.actions.guard import Guard, Performer
from akash_ext.actions.job import Context
from akash_ext.actions.planner import Planner
from akash_ext.alerts.incidents import Actions, Incidents
from akash_ext.alerts.outbox import Outbox
from akash_ext.alerts.record import INCIDENT
from akash_ext.api.facts import unknown_sources
from akash_ext.api.findings import HOST, Change, Finding
from akash_ext.api.hookspecs import LOOP_HOOKS, hooks_about
from akash_ext.api.report import Report, worst_first
from akash_ext.clock import earliest
from akash_ext.config import Config
from akash_ext.hooks.absent_nodes import AbsentNodes
from akash_ext.hooks.memory import Memories
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.results import Answer
from akash_ext.hooks.runner import HookRunner
from akash_ext.hooks.screens import ActionScreen, BidScreen
from akash_ext.hooks.tracker import TRACKED, Origin, Tracker
from akash_ext.host_findings import (
    alerting_failed,
    alerting_notice,
    failed_plugin_findings,
    maintenance_findings,
    unknown_cordon_findings,
    unknown_source_findings,
)
from akash_ext.journal import Journal
from akash_ext.kube.store import Store
from akash_ext.log import log
from akash_ext.reporting.collector import Reporting
from akash_ext.sources.leases import Author
from akash_ext.sources.world import World
from akash_ext.stored import SHAPES, prepare, shift_times
from akash_ext.text import describe_crash

# Wake every second: a hung plugin or a dead agent produces no event.
_LONGEST_SLEEP_SECONDS = 1
_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.005, 0.05
_FROZEN_SECONDS = 30
_BETWEEN_HEARTBEATS = timedelta(minutes=1)


class Loop:
    def __init__(
        self,
        config: Config,
        plugins: Sequence[Plugin],
        world: World,
        store: Store,
        performer: Performer,
        journal: Journal,
        more_findings: Callable[[], Iterable[Finding]] = tuple,
        outbox: Outbox | None = None,
        has_checked: Callable[[], bool] = lambda: True,
    ) -> None:
        """`more_findings` returns the caller's own findings, and is called on each turn.

        Until `has_checked`, the caller may not have looked for all of them.
        """
        self.world, self.store = world, store
        self.last_turn, self.has_turned = time.monotonic(), False
        world.restore_history(store)
        if not world.cluster.one_pass:
            prepare(store, world.clock())
        self._journal = journal
        self.tracker = Tracker(store, self._note_change, one_pass=world.cluster.one_pass)
        self.memories = Memories(store, self.tracker)
        timeout = config.hooks.timeout_seconds
        self.hooks = HookRunner(plugins, world, self.tracker, self.memories, timeout)
        self.bids = BidScreen(plugins, world, self.tracker, self.memories)
        self._screen = ActionScreen(plugins, world, self.tracker, timeout)

        declared = {f"{p.name}/{name}": own for p in plugins for name, own in p.actions.items()}
        context = Context(config, world, declared)
        guard = Guard(context, store, performer, self._screen.reason)
        self._executor = Executor(guard, world, journal)
        self._planner = Planner(context, self.tracker, self._executor)
        has_evaluated = self.hooks.has_evaluated_nodes
        self._cordons = CordonReconciler(context, self.tracker, self._executor, has_evaluated)
        in_use = {plugin.name for plugin in plugins if plugin.enabled}
        # A single pass continues no incident and no follow-up, and need not read them.
        kept, outbox = Store(SHAPES) if world.cluster.one_pass else store, outbox or Outbox()
        self._follow_ups = FollowUps(
            context, kept, self.tracker, self._executor, in_use, self._planner.finish
        )
        self.incidents = Incidents(kept, self.tracker, outbox, in_use, world.cluster)
        self.reporting = Reporting(kept, world, self.incidents, outbox, config.report.digest_at)
        self._outbox, self._mode, self._has_checked = outbox, performer.mode, has_checked
        self._unchecked = {each.finding.id: each.finding for each in self.tracker.of_hooks(HOST)}
        """The host's stored findings, until this process has seen whether they still hold."""
        self._alerting_error: str | None = None
        self._heartbeat_at: datetime | None = None
        self._absent_nodes = AbsentNodes()
        self._ranked = [plugin.name for plugin in plugins if not plugin.is_default]
        self._more_findings = more_findings
        self._confirm_ours_at: datetime | None = None

    def turn(self, *, wait: bool = True) -> None:
        """Evaluate what has changed, and act. Without `wait`, slow work ends in the background."""
        now = self.world.clock()
        self._executor.collect_outcomes(now)
        self.memories.expire(now)
        mode = self._mode()
        self.bids.begin_turn(mode.leading and not mode.dry_run)
        if not self.world.cluster.one_pass:
            self.world.update(alerts_work=self._outbox.has_recipients and not self._outbox.failures)
        self.hooks.mark_due(self.world.take_changes(), now)
        if self.tracker.keep_open(self._doubted_findings(now)):
            self.hooks.mark_all_due()
        for hook in LOOP_HOOKS:
            for answer in self.hooks.call(hook, now, wait=wait):
                self._take(answer, now)
        self.hooks.close_orphans(now)

        changed = self.tracker.take_changed()
        self._screen.begin_turn(now, wait=wait)
        self._cordons.reconcile(changed, now)
        self._planner.plan(changed, now)
        self._follow_ups.reconcile(now)
        self._report_host_findings(now)
        if not self.world.cluster.one_pass:
            self._follow_incidents_safely(changed, now)
        self.world.save_history(self.store)
        # Last, so that all state is staged before any write to the cluster.
        self._executor.start(wait=wait)
        self.last_turn, self.has_turned = time.monotonic(), True

    def run(self, until: Callable[[], bool]) -> None:
        """Turn on every change and whenever something falls due, with bursts merged."""
        self.hooks.mark_all_due()
        while True:
            self.world.changed.clear()
            if until():
                return
            began = time.process_time()
            self.turn(wait=False)
            # Sleep for as long as the turn took, so that the watches get CPU time during a storm.
            took = time.process_time() - began
            time.sleep(min(max(took, _SHORTEST_REST_SECONDS), _LONGEST_REST_SECONDS))
            now = self.world.clock()
            wake = earliest(self.next_due, now + timedelta(seconds=_LONGEST_SLEEP_SECONDS)) or now
            self.world.changed.wait((wake - now).total_seconds())

    def hand_over(self) -> None:
        """Stage all that is kept only in memory, for the next loop. Not during a turn."""
        cluster, now = self.world.cluster, self.world.clock()
        self.world.save_history(self.store)
        self.incidents.hand_over(cluster, now)
        self.reporting.hours.stop(now)
        self.reporting.market.save()

    def end_for_clock_step(self, step: timedelta) -> None:
        """Call this before the clock shows the step. Then start a new loop on the same store."""
        log().warning("the clock was stepped", seconds=round(step.total_seconds()))
        self.hand_over()
        shift_times(self.store, step)
        self.world.note_clock_step(self.world.clock() + step)

    def pass_on(self, notified: set[str], store: Store) -> None:
        """Copy to a new store the host's findings that were notified but never stored.

        Otherwise the next loop would never report that they have closed.
        """
        unstored = notified - store.read(TRACKED).keys()
        recorded = {each.id: each for each in self.incidents.record.incidents}
        for tracked in self.tracker.opened:
            if tracked.finding.id in unstored and tracked.finding.plugin == HOST:
                store.put(TRACKED, tracked.finding.id, tracked)
                if incident := recorded.get(tracked.incident):
                    store.put(INCIDENT, incident.id, incident)

    @property
    def next_due(self) -> datetime | None:
        """When a turn is needed although nothing changes."""
        actions = (self._planner.timers.next, self._cordons.next_due, self._follow_ups.next_due)
        nodes = self.world.cluster.nodes
        worked_on = filter(None, map(nodes.get, self.world.control.maintenance))
        ours = (self._confirm_ours_at, self._absent_nodes.next_due)
        records = (self.incidents.next_due, self.reporting.next_due)
        ends = (node.maintenance_until for node in worked_on)
        return earliest(self.hooks.next_due, *actions, *ours, *records, *ends)

    @property
    def plugin_failures(self) -> dict[str, str]:
        """Each plugin's current error. Safe to read from any thread."""
        return self.bids.failures | self._screen.failures | self.hooks.failures

    def _take(self, answer: Answer, now: datetime) -> None:
        origin = answer.origin
        if LOOP_HOOKS[origin.hook] == "lease":
            author = Author(origin.plugin, origin.hook, origin.plugin not in self._ranked)
            outranks = list(dropwhile(lambda name: name != origin.plugin, self._ranked))[1:]
            self.world.attach_diagnoses(origin.subject, author, outranks, answer.explained)
        update = self.tracker.report(origin, answer.findings, answer.unknown, now)
        self.hooks.follow_up(answer, update, now)

    def _doubted_findings(self, now: datetime) -> set[str]:
        """Returns the ids of findings that stay open although their hook no longer reports them."""
        counted = self.tracker.of_hooks(*hooks_about("cluster"))
        hidden = self._absent_nodes.hidden(counted, self.world.cluster, now)
        if self._unchecked:
            self._unchecked = {id: f for id, f in self._unchecked.items() if not self._has_seen(f)}
        return hidden | self._cordons.doubted_findings() | self._unchecked.keys()

    def _has_seen(self, stored: Finding) -> bool:
        """Whether it is known by now if a finding of the host's from before the restart holds."""
        if stored.id in self.tracker.current:
            return True
        if not (plugin := stored.details.get("plugin")):
            return self._has_checked()
        if stored.details.get("hook") == "screen_bid":
            return self.bids.has_asked(plugin)
        return self.hooks.has_evaluated_all(plugin) and not self._outbox.is_trying(plugin)

    def _note_change(self, change: Change) -> None:
        self._journal.note_change(change)
        self.incidents.touch([change.finding.id])

    def _follow_incidents_safely(self, changed: set[str], now: datetime) -> None:
        """An error in alerting must delay no action. Its own alert bypasses the incidents."""
        try:
            self._follow_incidents(changed, now)
            error = next(iter(self.incidents.errors.values()), None)
        except Exception as caught:
            error = caught
        cause = describe_crash(error) if error else None
        if cause and cause != self._alerting_error:
            log().error("alerting failed; this is a bug in akash-ext", exc_info=error)
            self._outbox.post(alerting_notice(alerting_failed(cause), now), store=False)
        self._alerting_error = cause
        is_working = not cause and self._mode().leading and self.world.cluster.knows("kubernetes")
        if is_working and not (self._heartbeat_at and now < self._heartbeat_at):
            self._heartbeat_at = now + _BETWEEN_HEARTBEATS
            self._outbox.post_heartbeat()

    def _follow_incidents(self, changed: set[str], now: datetime) -> None:
        cluster, reporting = self.world.cluster, self.reporting
        self.incidents.touch(changed)
        results, unblocked = self._executor.take_results()
        was_frozen = self.has_turned and time.monotonic() - self.last_turn > _FROZEN_SECONDS
        if was_frozen or not self.has_turned:
            reporting.note_gap(now, was_frozen=was_frozen, is_leader=self._mode().leading)
        reporting.activity.note_actions(results)
        reporting.note_findings(filter(None, map(self.tracker.tracked.get, changed)), cluster)
        actions = Actions(results, unblocked, self._executor.acting_for)
        has_changed = self.incidents.update(cluster, actions, self.hooks.expected_gpus, now)
        reporting.update(cluster, now, has_changed=has_changed)
        if self.world.trusts_clock(now):
            reporting.drop_old(now)

    def _report_host_findings(self, now: datetime) -> None:
        cluster = self.world.cluster
        findings = (
            *unknown_source_findings(cluster),
            *maintenance_findings(cluster, self.world.control.maintenance),
            *unknown_cordon_findings(cluster),
            *self._more_findings(),
            *failed_plugin_findings(self.bids.failures, hook="screen_bid"),
            *failed_plugin_findings(self._screen.failures, hook="screen_action"),
            *failed_plugin_findings(self.hooks.failures),
            *([alerting_failed(self._alerting_error)] if self._alerting_error else ()),
        )
        update = self.tracker.report(
            Origin(HOST, HOST, ""), findings, unknown_sources(cluster), now
        )
        self._confirm_ours_at = update.confirm_at


def turn_once(config: Config, plugins: Sequence[Plugin], world: World, store: Store) -> Loop:
    """One turn in which every finding opens at once, and nothing is done or stored."""
    world.update(one_pass=True)
    dry_run = Performer(budgets=Budgets(world.clock))
    loop = Loop(config, plugins, world, store, dry_run, Journal(logged=False))
    loop.turn()
    return loop


def evaluate_once(config: Config, plugins: Sequence[Plugin], world: World, store: Store) -> Report:
    findings = (each.finding for each in turn_once(config, plugins, world, store).tracker.opened)
    # Two stable sorts need less memory than one whose key is a tuple for each pod.
    pods = sorted(world.tenant_pods(), key=attrgetter("name"))
    return Report(
        now=world.clock(),
        cluster=world.cluster,
        findings=tuple(sorted(findings, key=worst_first)),
        pods=tuple(sorted(pods, key=attrgetter("namespace"))),
    )
