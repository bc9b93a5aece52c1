"""Keeping our cordons and taints equal to what open findings ask for, within the safety rules."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from akash_ext.actions.budgets import Deferred
from akash_ext.actions.cordon.patch import CordonJob, HoldChange
from akash_ext.actions.cordon.plan import Situation, plan
from akash_ext.actions.cordon.rules import stranded_pods
from akash_ext.actions.cordon.waiting_pods import WaitingPods
from akash_ext.actions.executor import Executor, Run, retry_at
from akash_ext.actions.job import Context
from akash_ext.clock import earliest
from akash_ext.facts import Hold, Node, Pod
from akash_ext.findings import Cordon, plugin_of
from akash_ext.incidents.tracker import Incident, Progress, Tracker
from akash_ext.labels import HOLD

_UNTIL_SEEN = timedelta(seconds=2)
# A lease's timer runs while a lift waits.
_LONGEST_WAIT_TO_LIFT = timedelta(seconds=2)


@dataclass
class _Tracked:
    """What is kept in RAM about a node that is held, or asked to be."""

    uid: str
    was_asked: bool = False
    is_changing: bool = False
    last_seen: Hold | None = None
    lifted: Hold | None = None
    """The latest that we have set out to lift."""
    attempts: dict[str, Progress] = field(default_factory=dict)
    """The latest that did not succeed, by step: a wait for budget must never delay a lift."""
    waiting: WaitingPods = field(default_factory=WaitingPods)

    @property
    def not_lifted_by_us(self) -> Hold | None:
        seen, lifted = self.last_seen, self.lifted
        return None if seen and lifted and seen.since == lifted.since else seen


class CordonReconciler:
    def __init__(
        self,
        context: Context,
        tracker: Tracker,
        executor: Executor,
        has_judged: Callable[[str], bool],
    ) -> None:
        """`has_judged` tells whether a plugin has had its say on the present facts."""
        self.next_due: datetime | None = None
        self._context = context
        self._world = context.world
        self._tracker = tracker
        self._executor = executor
        self._has_judged = has_judged
        self._asking = {id for id, incident in tracker.incidents.items() if _cordons(incident)}
        self._nodes: dict[str, _Tracked] = {}
        self._unseen: dict[str, tuple[Hold | None, datetime]] = {}
        """Nodes that we have changed, each with the record that shows the watch to be behind."""

    def forget_times(self) -> None:
        """The clock has been stepped."""
        self._unseen.clear()
        for tracked in self._nodes.values():
            tracked.attempts, tracked.waiting = {}, WaitingPods()

    def reconcile(self, changed: set[str], now: datetime) -> None:
        """Take the next step on each node that is held, or asked to be."""
        asked, nodes = self._asked(changed), self._world.cluster.nodes
        self._unseen = {
            name: (hold, until)
            for name, (hold, until) in self._unseen.items()
            if name in nodes and nodes[name].hold == hold and until > now
        }
        self.next_due = earliest(*(until for _, until in self._unseen.values()))
        self._nodes = {
            name: self._tracked(name, node)
            for name, node in nodes.items()
            if node.hold or name in asked or HOLD in node.taints
        }
        # Held nodes come first: lifting outranks cordoning, and may make room for it.
        for name in sorted(self._nodes, key=lambda name: nodes[name].hold is None):
            if name not in self._unseen:
                self._consider(nodes[name], self._nodes[name], asked.get(name, []), now)

    def _asked(self, changed: set[str]) -> dict[str, list[Incident]]:
        for id in changed:
            incident = self._tracker.incidents.get(id)
            (self._asking.add if incident and _cordons(incident) else self._asking.discard)(id)
        by_node = defaultdict(list)
        for incident in map(self._tracker.incidents.__getitem__, sorted(self._asking)):
            by_node[incident.finding.node or ""].append(incident)
        return by_node

    def _tracked(self, name: str, node: Node) -> _Tracked:
        known = self._nodes.get(name)
        return known if known and known.uid == node.uid else _Tracked(node.uid)

    def _consider(
        self, node: Node, tracked: _Tracked, incidents: list[Incident], now: datetime
    ) -> None:
        situation = self._situation(node, tracked, incidents, now)
        share = self._context.config.actions.cordon_share
        decided = plan(situation, self._world.cluster, share, now)
        change = decided.change
        ids = list(situation.ids or (node.hold.findings if node.hold else ()))
        step = change.step if change else None
        # The caps are judged on the nodes as seen, so first see what has just been done.
        if tracked.is_changing or (self._unseen and (step == "set" or decided.forbidden)):
            return
        if decided.forbidden:
            forbidden = self._job(node, decided.forbidden)
            if self._executor.refusal(forbidden, ids, now):
                return
            self._executor.held_back(forbidden, ids, decided.why, now)
        if decided.escalation:
            self._escalate(incidents, decided.escalation, now)
        if change and self._is_due(job := self._job(node, change), tracked, now):
            rests_on = [] if step == "lift" else self._current(incidents)
            sources = frozenset(source for each in rests_on for source in each.finding.sources)
            if not self._executor.refusal(job, ids, now):
                self._executor.add(Run(job, ids, sources, now, partial(self._finish, job)))
                tracked.is_changing = True
                tracked.lifted = node.hold if step == "lift" else tracked.lifted

    def _job(self, node: Node, change: HoldChange) -> CordonJob:
        request = Cordon(reason=change.reason)
        return CordonJob(request=request, context=self._context, node=node, change=change)

    def _finish(self, job: CordonJob, run: Run, now: datetime) -> None:
        name, step = job.node.name or "", job.change.step
        tracked = self._tracked(name, job.node)
        attempts, tracked.is_changing = tracked.attempts, False
        if isinstance(run.result, BaseException):
            attempts[step] = run.progress_after(attempts.get(step))
        else:
            attempts.pop(step, None)
            self._unseen[name] = (job.node.hold, now + _UNTIL_SEEN)
        if isinstance(run.result, Deferred) and run.result.exhausted:
            incidents = [i for id in run.findings if (i := self._tracker.incidents.get(id))]
            self._escalate(incidents, f"it is not cordoned: {run.result}", now)

    def _situation(
        self, node: Node, tracked: _Tracked, incidents: list[Incident], now: datetime
    ) -> Situation:
        asks = [ask for incident in incidents for ask in _cordons(incident)]
        tracked.was_asked |= bool(asks)
        tracked.last_seen = node.hold or tracked.last_seen
        if asks:
            is_known = bool(self._current(incidents))
        else:
            # After a restart, silence may only mean that the plugin has not been asked yet.
            plugins = map(plugin_of, node.hold.findings if node.hold else ())
            is_known = tracked.was_asked or all(map(self._has_judged, plugins))
        if not self._world.cluster.knows("kubernetes"):
            # The scheduler cannot place a pod while the API server is away.
            tracked.waiting = WaitingPods()
        stranded = tracked.waiting.keeping_open(node, self._stranded(node, incidents, asks), now)
        self.next_due = earliest(self.next_due, tracked.waiting.next_end)
        return Situation(
            node=node,
            ids=tuple(incident.finding.id for incident in incidents),
            asks=asks,
            is_known=is_known,
            stranded=stranded,
            erased=None if node.hold else tracked.not_lifted_by_us,
        )

    def _stranded(self, node: Node, incidents: list[Incident], asks: list[Cordon]) -> list[Pod]:
        if any(ask.insist for ask in asks):
            return []
        if node.hold and node.ready_since and node.ready_since > node.hold.since:
            # It may have rebooted, so only a fresh judgement can say that its GPUs are unusable.
            fresh = (ask for incident in self._current(incidents) for ask in _cordons(incident))
            usable = not any(ask.gpus_unusable for ask in fresh)
        else:
            usable = bool(asks) and not any(ask.gpus_unusable for ask in asks)
        return stranded_pods(node, self._world.cluster.pending_pods, gpus_usable=usable)

    def _current(self, incidents: list[Incident]) -> list[Incident]:
        return [each for each in incidents if each.finding.id in self._tracker.current]

    def _is_due(self, job: CordonJob, tracked: _Tracked, now: datetime) -> bool:
        if self._executor.in_lane(job.lane):
            return False
        attempt = tracked.attempts.get(job.change.step)
        due = retry_at(attempt) if attempt else now
        if attempt and job.change.step == "lift":
            due = min(due, attempt.at + _LONGEST_WAIT_TO_LIFT)
        if due > now:
            self.next_due = earliest(self.next_due, due)
        return due <= now

    def _escalate(self, incidents: list[Incident], reason: str, now: datetime) -> None:
        for incident in incidents:
            self._tracker.escalate(incident, reason, now)


def _cordons(incident: Incident) -> list[Cordon]:
    asks = incident.finding.requests if incident.opened_at else ()
    return [ask for ask in asks if isinstance(ask, Cordon)]
