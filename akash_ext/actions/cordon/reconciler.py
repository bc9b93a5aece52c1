"""Keeping our cordons and taints equal to what open findings ask for, within the safety rules."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from akash_ext.actions.budgets import Deferred
from akash_ext.actions.cordon.node_watch import Demand, NodeWatch
from akash_ext.actions.cordon.patch import CordonJob, HoldChange
from akash_ext.actions.cordon.plan import Situation, plan
from akash_ext.actions.cordon.rules import Caps
from akash_ext.actions.cordon.temporary_uncordon import WaitingPods
from akash_ext.actions.executor import Executor, Run, retry_at
from akash_ext.actions.job import LOOK_AGAIN, Context
from akash_ext.api.facts import Hold, Node
from akash_ext.api.findings import Cordon, plugin_of
from akash_ext.clock import earliest
from akash_ext.hooks.tracker import Tracked, Tracker
from akash_ext.labels import HOLD

_UNTIL_SEEN = timedelta(seconds=2)
# The provider's lease timer runs while an uncordon waits.
_LONGEST_WAIT_TO_REMOVE = timedelta(seconds=2)


class CordonReconciler:
    def __init__(
        self,
        context: Context,
        tracker: Tracker,
        executor: Executor,
        has_evaluated: Callable[[str], bool],
    ) -> None:
        """`has_evaluated` returns whether a plugin has evaluated the current facts."""
        self._context = context
        self._world = context.world
        self._tracker = tracker
        self._executor = executor
        self._has_evaluated = has_evaluated
        self._asking = {
            id: each.finding.node or "" for id, each in tracker.tracked.items() if _cordons(each)
        }
        """The node of each finding that requests a cordon, by the finding's id."""
        self._asked = _by_node(self._asking)
        """The ids of the same findings, by node."""
        self._was_current: set[str] = set()
        self._watches: dict[str, NodeWatch] = {}
        self._looked_for_inherited = False
        self._shared: object = None
        self._unseen: dict[str, tuple[Hold | None, datetime]] = {}
        """Nodes that we have patched, each with the old record, until the watch catches up."""

    @property
    def next_due(self) -> datetime | None:
        return earliest(*(watch.next_due for watch in self._watches.values()))

    def doubted_findings(self) -> set[str]:
        """Returns the ids of the findings behind a cordon that was found along with damaged state.

        Their plugin may have lost its memory, so they and the cordon stay although it no longer
        reports them. That lasts until the damaged copies are deleted, the node reboots, or
        `clear-fault` runs.
        """
        cluster, is_damaged = self._world.cluster, self._executor.guard.is_state_damaged
        if not self._looked_for_inherited and cluster.knows("kubernetes"):
            self._looked_for_inherited = True
            for name, node in cluster.nodes.items():
                if node.held and node.hold and not node.hold.until and is_damaged:
                    self._watches[name] = NodeWatch(
                        node.uid, inherited=node.hold, boot_id=node.boot_id
                    )
        for name, watch in self._watches.items():
            if (hold := watch.inherited) and (found := cluster.nodes.get(name)):
                cleared = found.cleared_at and found.cleared_at > hold.since
                reported_again = self._tracker.current.issuperset(hold.findings)
                if not is_damaged or cleared or reported_again or found.boot_id != watch.boot_id:
                    watch.inherited = watch.idle_with = None
        holds = filter(None, (watch.inherited for watch in self._watches.values()))
        return {id for hold in holds for id in hold.findings}

    def reconcile(self, changed: set[str], now: datetime) -> None:
        """Take the next step on each node that has, or should have, our cordon or taint."""
        cluster, nodes = self._world.cluster, self._world.cluster.nodes
        changed_nodes = self._note_asks(changed)
        asked = self._asked
        self._unseen = {
            name: (hold, until)
            for name, (hold, until) in self._unseen.items()
            if name in nodes and nodes[name].hold == hold and until > now
        }
        inheriting = {name for name, watch in self._watches.items() if watch.inherited}
        self._watches = {
            name: self._watch(name, node)
            for name, node in nodes.items()
            if node.hold or name in asked or HOLD in node.taints or name in inheriting
        }
        if not self._watches:
            return
        caps = Caps.of(cluster, self._context.config.actions.cordon_share)
        system_pods = self._world.unplaced_system_pods()
        demand = Demand(cluster.pending_pods, system_pods, fleet_wide=len(asked) > caps.limit)
        shared = (caps, demand, self._executor.guard.circumstances)
        is_new, self._shared = shared != self._shared, shared
        # Cordoned nodes come first: uncordoning is more urgent, and may make room under the cap.
        for name in sorted(self._watches, key=lambda name: nodes[name].hold is None):
            node, watch = nodes[name], self._watches[name]
            if name in self._unseen:
                watch.idle_with, watch.next_due = None, self._unseen[name][1]
            elif is_new or name in changed_nodes or not watch.is_idle(node, now):
                tracked = [self._tracker.tracked[id] for id in sorted(asked.get(name, ()))]
                is_idle = self._consider(node, watch, tracked, caps, demand, now)
                watch.idle_with = node if is_idle else None

    def _note_asks(self, changed: set[str]) -> set[str]:
        """Returns the nodes whose requesting findings have changed."""
        current = self._tracker.current.intersection(self._asking)
        changed, self._was_current = changed | (current ^ self._was_current), current
        changed_nodes = {self._asking.pop(id) for id in changed if id in self._asking}
        for id in changed:
            if (tracked := self._tracker.tracked.get(id)) and _cordons(tracked):
                self._asking[id] = name = tracked.finding.node or ""
                changed_nodes.add(name)
        if changed_nodes:
            self._asked = _by_node(self._asking)
        return changed_nodes

    def _watch(self, name: str, node: Node) -> NodeWatch:
        known = self._watches.get(name)
        return known if known and known.uid == node.uid else NodeWatch(node.uid)

    def _consider(
        self,
        node: Node,
        watch: NodeWatch,
        tracked: list[Tracked],
        caps: Caps,
        demand: Demand,
        now: datetime,
    ) -> bool:
        """Take the node's next step. Returns whether it needs nothing until something changes."""
        situation = self._situation(node, watch, tracked, demand, now)
        decided = plan(situation, caps, now)
        change = decided.change
        ids = list(situation.ids or (node.hold.findings if node.hold else ()))
        step = change.step if change else None
        # The caps are computed from the watched nodes, so wait until the watch shows our last
        # change.
        if watch.is_changing or (self._unseen and (step == "set" or decided.forbidden)):
            return False
        if decided.forbidden:
            forbidden = self._job(node, watch, decided.forbidden)
            if self._is_refused(forbidden, watch, ids, now):
                return True
            self._executor.record_refusal(forbidden, ids, decided.why, now)
        if decided.escalation:
            self._escalate(tracked, decided.escalation, now)
        elif node.held and node.unschedulable:
            for each in tracked:
                if not each.finding.remedies:
                    self._tracker.de_escalate(each)
        if change is None:
            return situation.is_known
        job = self._job(node, watch, change)
        if (due := _due(change, watch) or now) > now:
            watch.next_due = earliest(watch.next_due, due)
            return True
        if self._executor.in_lane(job.lane):
            return False
        if self._is_refused(job, watch, ids, now):
            return True
        current = [] if step == "remove" else self._current(tracked)
        sources = frozenset(source for each in current for source in each.finding.sources)
        self._executor.add(Run(job, ids, sources, now, partial(self._finish, job)))
        watch.is_changing = True
        watch.removed = node.hold if step == "remove" else watch.removed
        return False

    def _is_refused(self, job: CordonJob, watch: NodeWatch, ids: list[str], now: datetime) -> bool:
        refusal = self._executor.refusal(job, ids, now)
        if refusal and refusal.look_again:
            watch.next_due = earliest(watch.next_due, now + LOOK_AGAIN)
        return refusal is not None

    def _job(self, node: Node, watch: NodeWatch, change: HoldChange) -> CordonJob:
        before = node.hold or watch.removed
        return CordonJob(
            request=Cordon(reason=change.reason),
            context=self._context,
            node_name=node.name or "",
            node=node,
            change=change,
            is_recordon=bool(before and set(before.findings).intersection(change.hold.findings)),
        )

    def _finish(self, job: CordonJob, run: Run, now: datetime) -> None:
        name, step = job.node.name or "", job.change.step
        watch = self._watch(name, job.node)
        attempts, watch.is_changing = watch.attempts, False
        if isinstance(run.result, BaseException):
            attempts[step] = run.progress_after(attempts.get(step))
        else:
            attempts.pop(step, None)
            watch.noted_overruled = step == "amend" and not job.change.hold.in_force
            if step != "amend" or job.change.hold != job.node.hold:
                self._unseen[name] = (job.node.hold, now + _UNTIL_SEEN)
        if isinstance(run.result, Deferred) and run.result.exhausted:
            tracked = [i for id in run.findings if (i := self._tracker.tracked.get(id))]
            self._escalate(tracked, f"it is not cordoned: {run.result}", now)

    def _situation(
        self, node: Node, watch: NodeWatch, tracked: list[Tracked], demand: Demand, now: datetime
    ) -> Situation:
        asks = [ask for each in tracked for ask in _cordons(each)]
        ids = tuple(each.finding.id for each in tracked)
        watch.was_asked |= bool(asks)
        watch.last_seen = node.hold or watch.last_seen
        if asks:
            is_known = bool(self._current(tracked))
        else:
            # After a restart, no request may only mean that the plugin has not been called yet.
            plugins = map(plugin_of, node.hold.findings if node.hold else ())
            is_known = watch.was_asked or all(map(self._has_evaluated, plugins))
        if (hold := watch.inherited) and not self._current(tracked):
            suspicion = Cordon(
                reason=hold.reason, gpus_unusable=True, suspected=True, or_taint=True
            )
            asks, ids, is_known = [suspicion], hold.findings, True
        if not self._world.cluster.knows("kubernetes"):
            # The scheduler cannot place a pod while the API server is away.
            watch.waiting = WaitingPods()
        if node.hold and (until := node.hold.until) and now < until:
            uncordon, watch.next_due = None, until
        else:
            uncordon = watch.uncordon(node, asks, is_known, demand, now)
        return Situation(
            node=node,
            ids=ids,
            asks=asks,
            is_known=is_known,
            uncordon=uncordon,
            is_awaited=bool(uncordon and not uncordon.is_test)
            or bool(self._world.cluster.pods_waiting_for(node))
            or any(map(node.would_fit, demand.system_pods)),
            unnoted=not watch.noted_overruled,
            erased=None if node.hold else watch.not_removed_by_us,
        )

    def _current(self, tracked: list[Tracked]) -> list[Tracked]:
        return [each for each in tracked if each.finding.id in self._tracker.current]

    def _escalate(self, tracked: list[Tracked], reason: str, now: datetime) -> None:
        for each in tracked:
            self._tracker.escalate(each, reason, now)


def _by_node(asking: dict[str, str]) -> dict[str, list[str]]:
    by_node: dict[str, list[str]] = {}
    for id, name in asking.items():
        by_node.setdefault(name, []).append(id)
    return by_node


def _due(change: HoldChange, watch: NodeWatch) -> datetime | None:
    """Returns when a failed step may be retried."""
    if (attempt := watch.attempts.get(change.step)) is None:
        return None
    if change.step == "remove":
        return min(retry_at(attempt), attempt.at + _LONGEST_WAIT_TO_REMOVE)
    return retry_at(attempt)


def _cordons(tracked: Tracked) -> list[Cordon]:
    asks = tracked.finding.requests if tracked.opened_at else ()
    return [ask for ask in asks if isinstance(ask, Cordon)]
