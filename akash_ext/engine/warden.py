"""Keeping our cordons and taints equal to what open findings ask for, within the safety rules."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from akash_ext.actions.cordon_rules import cordon_limit, cordoned_by_us, over_the_cap, stranded_pods
from akash_ext.actions.jobs import HoldChange, Job
from akash_ext.actions.workers import Run
from akash_ext.config.schema import ActionsConfig
from akash_ext.contract.requests import Cordon
from akash_ext.engine.courier import Courier, progress_after
from akash_ext.facts.nodes import Hold, Node
from akash_ext.facts.pods import Pod
from akash_ext.labels import AKASH
from akash_ext.sources.world import World
from akash_ext.state.budgets import Deferred, Slot
from akash_ext.state.records import Incident, Progress
from akash_ext.tracking.schedule import request_due
from akash_ext.tracking.tracker import Tracker

# The scheduler tries a waiting pod again within seconds of a node opening.
_CHANCE = timedelta(seconds=60)
_UNTIL_SEEN = timedelta(seconds=2)


@dataclass(frozen=True)
class _Case:
    """One node, and the open findings that want it closed."""

    node: Node
    incidents: list[Incident]

    @property
    def ids(self) -> list[str]:
        return sorted(incident.finding.id for incident in self.incidents)

    @property
    def asks(self) -> list[Cordon]:
        return [ask for incident in self.incidents for ask in _cordons(incident)]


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
        self._wanted: set[str] = set()
        self._progress: dict[str, Progress] = {}
        self._unseen: dict[str, tuple[Hold | None, datetime]] = {}
        self._open_to: dict[str, dict[str, datetime]] = {}

    def finish(self, run: Run, now: datetime) -> None:
        assert run.job.node
        name = run.job.node.name or ""
        if isinstance(run.result, BaseException):
            self._progress[name] = progress_after(run, self._progress.get(name))
        else:
            self._progress.pop(name, None)
            self._unseen[name] = (run.job.node.hold, now + _UNTIL_SEEN)
        if isinstance(run.result, Deferred) and run.result.exhausted:
            incidents = [i for id in run.findings if (i := self._tracker.incidents.get(id))]
            self._escalate(incidents, f"it is not cordoned: {run.result}", now)

    def forget_times(self) -> None:
        self._progress.clear()
        self._unseen.clear()
        self._open_to.clear()

    def reconcile(self, touched: set[str], now: datetime) -> None:
        for id in touched:
            incident = self._tracker.incidents.get(id)
            (self._asking.add if incident and _cordons(incident) else self._asking.discard)(id)
        asked: dict[str, list[Incident]] = defaultdict(list)
        for id in sorted(self._asking):
            asked[self._tracker.incidents[id].finding.node or ""].append(
                self._tracker.incidents[id]
            )
        nodes = self._world.cluster.nodes
        self.next_due = None
        self._unseen = {
            name: (hold, until)
            for name, (hold, until) in self._unseen.items()
            if name in nodes and nodes[name].hold == hold and until > now
        }
        # Held nodes come first: lifting outranks cordoning, and may make room for it.
        concerned = [name for name, node in nodes.items() if node.hold or name in asked]
        for name in sorted(concerned, key=lambda name: nodes[name].hold is None):
            self._consider(name, _Case(nodes[name], asked.get(name, [])), now)
        self._wanted = {name for name in concerned if name in asked or name in self._wanted}
        self._open_to = {name: pods for name, pods in self._open_to.items() if name in asked}

    def _consider(self, name: str, case: _Case, now: datetime) -> None:
        if name in self._unseen:
            self._look_again(self._unseen[name][1])
            return
        job = self._plan(name, case, now)
        if job is None or self._courier.workers.in_lane(job.lane):
            return
        lifting = job.change is not None and job.change.step == "lift"
        progress = self._progress.get(name)
        # A wait for budget must never keep a cordon in place.
        if progress and not (
            lifting and progress.result == "held" and progress.at > now + _UNTIL_SEEN
        ):
            due = request_due(job.request, progress, now)
            if due and due > now:
                self._look_again(due)
                return
        findings = case.ids or list(case.node.hold.findings if case.node.hold else ())
        if not self._courier.refusal(job, findings, now):
            sources = [] if lifting else [s for i in case.incidents for s in i.finding.sources]
            self._courier.workers.add(Run(job, findings, frozenset(sources), now))

    def _plan(self, name: str, case: _Case, now: datetime) -> Job | None:
        node, hold = case.node, case.node.hold
        if hold is None:
            return self._plan_to_set(name, case, now)
        if not case.incidents:
            # After a restart, silence may only mean that the plugin has not been asked yet.
            plugins = {id.partition("|")[0] for id in hold.findings}
            if name in self._wanted or all(map(self._has_judged, plugins)):
                return _job(node, "lift", hold, "no open finding asks for it any more")
            asks = [Cordon(reason=hold.reason, gpus_unusable=True)]
            if node.held and stranded_pods(node, asks, self._world.cluster.pending_pods):
                return _job(node, "lift", hold, "a lease's pod fits nowhere else")
            return None
        if node.held and (pod := self._stranded(name, case, now)):
            reason = f"the pod {pod.namespace}/{pod.name} fits nowhere else"
            job = _job(node, "lift", hold, reason)
            self._escalate(case.incidents, f"the {hold.kind} cannot stay: {reason}", now)
            return job
        if not node.held:
            if set(hold.findings).isdisjoint(case.ids):
                return _job(node, "lift", hold, "the fault that a person overruled is over")
            again = _job(node, "set", hold, case.asks[0].reason)
            self._courier.held_back(again, case.ids, f"a person lifted our {hold.kind}", now)
        if not set(hold.findings).issuperset(case.ids):
            amended = replace(hold, findings=tuple(case.ids), reason=case.asks[0].reason)
            return _job(node, "amend", amended, amended.reason)
        return None

    def _plan_to_set(self, name: str, case: _Case, now: datetime) -> Job | None:
        node, asks, cluster = case.node, case.asks, self._world.cluster
        # A person's cordon does the work already, and must not become ours to lift.
        if node.unschedulable or self._tracker.current.isdisjoint(case.ids):
            return None
        if self._unseen:
            # The caps are judged on the nodes as seen, so first see what has just been done.
            self._look_again(min(until for _, until in self._unseen.values()))
            return None
        hold = _new_hold(case, now)
        taken = frozenset(held.name or "" for held in cordoned_by_us(cluster))
        slot = Slot(name=name, limit=cordon_limit(cluster, self._share), taken=taken)
        job = _job(node, "set", hold, hold.reason, slot)
        if self._courier.refusal(job, case.ids, now):
            return None
        pod = self._stranded(name, case, now)
        obstacle = pod and f"the pod {pod.namespace}/{pod.name} fits nowhere else"
        if not (obstacle := obstacle or over_the_cap(node, asks, cluster, self._share)):
            return job
        self._courier.held_back(job, case.ids, obstacle, now)
        self._escalate(case.incidents, f"it is not cordoned: {obstacle}", now)
        if not pod and any(ask.or_taint for ask in asks):
            return _job(node, "set", replace(hold, kind="taint"), hold.reason)
        return None

    def _stranded(self, name: str, case: _Case, now: datetime) -> Pod | None:
        """A waiting pod that could run here, unless it has had its chance and did not come."""
        node, asks = case.node, case.asks
        if any(ask.insist for ask in asks):
            return None
        pods = stranded_pods(node, asks, self._world.cluster.pending_pods)
        before = self._open_to.get(name, {})
        since = {pod.uid: before[pod.uid] for pod in pods if pod.uid in before}
        for pod in pods:
            # Its chance begins once the node is open and really has its labels and GPUs back.
            labelled = all(label in node.labels for label in pod.required_labels)
            if node.takes_pods and labelled and node.free and pod.requests.fits_in(node.free):
                since.setdefault(pod.uid, now)
            elif pod.uid in since and since[pod.uid] + _CHANCE > now:
                del since[pod.uid]
        self._open_to[name] = since
        hopeful = [pod for pod in pods if since.get(pod.uid, now) + _CHANCE > now]
        if hopeful:
            self._look_again(min(since.get(pod.uid, now) for pod in hopeful) + _CHANCE)
        return next(iter(hopeful), None)

    def _escalate(self, incidents: list[Incident], reason: str, now: datetime) -> None:
        for incident in incidents:
            self._tracker.escalate(incident, reason, now)

    def _look_again(self, at: datetime) -> None:
        self.next_due = min(at, self.next_due or at)


def _cordons(incident: Incident) -> list[Cordon]:
    asks = incident.finding.requests if incident.opened_at else ()
    return [ask for ask in asks if isinstance(ask, Cordon)]


def _new_hold(case: _Case, now: datetime) -> Hold:
    node = case.node
    return Hold(
        kind="cordon",
        reason=case.asks[0].reason,
        since=now,
        findings=tuple(case.ids),
        labels={key: value for key, value in node.labels.items() if key.startswith(AKASH)},
        gpus=max(amounts.gpu if amounts else 0 for amounts in (node.capacity, node.allocatable)),
        tenants=tuple(sorted({tenant for ask in case.asks for tenant in ask.tenants})),
    )


def _job(
    node: Node,
    step: Literal["set", "amend", "lift"],
    hold: Hold,
    reason: str,
    slot: Slot | None = None,
) -> Job:
    change = HoldChange(step=step, hold=hold, slot=slot)
    return Job(request=Cordon(reason=reason), plugin="", node=node, change=change)
