"""Keeping our cordons and taints equal to what open findings ask for, within the safety rules."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from akash_ext.actions.cordon_rules import stranded_pods
from akash_ext.actions.jobs import Job
from akash_ext.actions.workers import Run
from akash_ext.config.schema import ActionsConfig
from akash_ext.contract.requests import Cordon
from akash_ext.engine.chances import Chances
from akash_ext.engine.courier import Courier, progress_after
from akash_ext.engine.hold_plans import Case, plan
from akash_ext.facts.nodes import Hold, Node
from akash_ext.facts.pods import Pod
from akash_ext.labels import HOLD
from akash_ext.sources.world import World
from akash_ext.state.budgets import Deferred
from akash_ext.state.records import Incident, Progress
from akash_ext.tracking.agenda import earliest
from akash_ext.tracking.schedule import request_due
from akash_ext.tracking.tracker import Tracker

_UNTIL_SEEN = timedelta(seconds=2)
# A lease's timer runs while a lift waits.
_LONGEST_WAIT_TO_LIFT = timedelta(seconds=2)


@dataclass
class _Watch:
    """What is kept in RAM about a node that is held, or asked to be."""

    uid: str
    was_asked: bool = False
    is_changing: bool = False
    last_seen: Hold | None = None
    lifted: Hold | None = None
    """The latest that we have set out to lift."""
    attempts: dict[str, Progress] = field(default_factory=dict)
    """The latest that did not succeed, by step: a wait for budget must never delay a lift."""
    chances: Chances = field(default_factory=Chances)

    @property
    def not_lifted_by_us(self) -> Hold | None:
        seen, lifted = self.last_seen, self.lifted
        return None if seen and lifted and seen.since == lifted.since else seen


class Warden:
    def __init__(
        self,
        config: ActionsConfig,
        world: World,
        tracker: Tracker,
        courier: Courier,
        has_judged: Callable[[str], bool],
    ) -> None:
        """`has_judged` tells whether a plugin has had its say on known facts."""
        self.next_due: datetime | None = None
        self._share = config.cordon_share
        self._world = world
        self._tracker = tracker
        self._courier = courier
        self._has_judged = has_judged
        self._asking = {id for id, incident in tracker.incidents.items() if _cordons(incident)}
        self._watches: dict[str, _Watch] = {}
        self._unseen: dict[str, tuple[Hold | None, datetime]] = {}
        """Nodes that we have changed, each with the record that shows the watch to be behind."""

    def finish(self, run: Run, now: datetime) -> None:
        assert run.job.node and run.job.change
        name, step = run.job.node.name or "", run.job.change.step
        watch = self._watch(name, run.job.node)
        attempts, watch.is_changing = watch.attempts, False
        if isinstance(run.result, BaseException):
            attempts[step] = progress_after(run, attempts.get(step))
        else:
            attempts.pop(step, None)
            self._unseen[name] = (run.job.node.hold, now + _UNTIL_SEEN)
        if isinstance(run.result, Deferred) and run.result.exhausted:
            incidents = [i for id in run.findings if (i := self._tracker.incidents.get(id))]
            self._escalate(incidents, f"it is not cordoned: {run.result}", now)

    def forget_times(self) -> None:
        self._unseen.clear()
        for watch in self._watches.values():
            watch.attempts, watch.chances = {}, Chances()

    def reconcile(self, touched: set[str], now: datetime) -> None:
        asked, nodes = self._asked(touched), self._world.cluster.nodes
        self._unseen = {
            name: (hold, until)
            for name, (hold, until) in self._unseen.items()
            if name in nodes and nodes[name].hold == hold and until > now
        }
        self.next_due = earliest(*(until for _, until in self._unseen.values()))
        self._watches = {
            name: self._watch(name, node)
            for name, node in nodes.items()
            if node.hold or name in asked or HOLD in node.taints
        }
        # Held nodes come first: lifting outranks cordoning, and may make room for it.
        for name in sorted(self._watches, key=lambda name: nodes[name].hold is None):
            if name not in self._unseen:
                self._consider(nodes[name], self._watches[name], asked.get(name, []), now)

    def _asked(self, touched: set[str]) -> dict[str, list[Incident]]:
        for id in touched:
            incident = self._tracker.incidents.get(id)
            (self._asking.add if incident and _cordons(incident) else self._asking.discard)(id)
        by_node = defaultdict(list)
        for incident in map(self._tracker.incidents.__getitem__, sorted(self._asking)):
            by_node[incident.finding.node or ""].append(incident)
        return by_node

    def _watch(self, name: str, node: Node) -> _Watch:
        known = self._watches.get(name)
        return known if known and known.uid == node.uid else _Watch(node.uid)

    def _consider(
        self, node: Node, watch: _Watch, incidents: list[Incident], now: datetime
    ) -> None:
        case = self._case(node, watch, incidents, now)
        decided = plan(case, self._world.cluster, self._share, now)
        job, ids = decided.job, list(case.ids or (node.hold.findings if node.hold else ()))
        step = job.change.step if job and job.change else None
        # The caps are judged on the nodes as seen, so first see what has just been done.
        if watch.is_changing or (self._unseen and (step == "set" or decided.forbidden)):
            return
        if decided.forbidden:
            if self._courier.refusal(decided.forbidden, ids, now):
                return
            self._courier.held_back(decided.forbidden, ids, decided.why, now)
        if decided.escalation:
            self._escalate(incidents, decided.escalation, now)
        if job and step and self._is_due(job, watch.attempts.get(step), now):
            rests_on = [] if step == "lift" else self._current(incidents)
            sources = frozenset(source for each in rests_on for source in each.finding.sources)
            if not self._courier.refusal(job, ids, now):
                self._courier.workers.add(Run(job, ids, sources, now))
                watch.is_changing = True
                watch.lifted = node.hold if step == "lift" else watch.lifted

    def _case(self, node: Node, watch: _Watch, incidents: list[Incident], now: datetime) -> Case:
        asks = [ask for incident in incidents for ask in _cordons(incident)]
        watch.was_asked |= bool(asks)
        watch.last_seen = node.hold or watch.last_seen
        if asks:
            is_known = bool(self._current(incidents))
        else:
            # After a restart, silence may only mean that the plugin has not been asked yet.
            plugins = {id.partition("|")[0] for id in node.hold.findings} if node.hold else set()
            is_known = watch.was_asked or all(map(self._has_judged, plugins))
        if not self._world.cluster.knows("kubernetes"):
            # The scheduler cannot place a pod while the API server is away.
            watch.chances = Chances()
        stranded = watch.chances.owed_to(node, self._stranded(node, incidents, asks), now)
        self.next_due = earliest(self.next_due, watch.chances.next_end)
        return Case(
            node=node,
            ids=tuple(incident.finding.id for incident in incidents),
            asks=asks,
            is_known=is_known,
            stranded=stranded,
            erased=None if node.hold else watch.not_lifted_by_us,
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

    def _is_due(self, job: Job, attempt: Progress | None, now: datetime) -> bool:
        if self._courier.workers.in_lane(job.lane):
            return False
        due = request_due(job.request, attempt, now) or now
        if attempt and job.change and job.change.step == "lift":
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
