"""Pursuing each open finding's requests and remedies. Cordons are the warden's."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from akash_ext.actions.guard import is_disruptive
from akash_ext.actions.jobs import Job
from akash_ext.actions.workers import Run
from akash_ext.config.schema import ActionsConfig
from akash_ext.contract.findings import Finding
from akash_ext.contract.requests import (
    Cordon,
    DeleteDeadPods,
    PublishEvent,
    Request,
    RestartInventory,
)
from akash_ext.engine.courier import Courier, progress_after
from akash_ext.sources.world import World
from akash_ext.state.budgets import Deferred
from akash_ext.state.records import Incident, Progress
from akash_ext.tracking.agenda import Agenda, earliest
from akash_ext.tracking.schedule import AFTER_FAILURES, remedy_due, request_due, request_key
from akash_ext.tracking.tracker import Tracker

_REMEDY = "remedy "
_REMEDIES_REMEMBERED = 64
_LOOK_AGAIN = timedelta(seconds=2)


class Dispatcher:
    def __init__(
        self, config: ActionsConfig, world: World, tracker: Tracker, courier: Courier
    ) -> None:
        self.agenda: Agenda[str] = Agenda()
        self._batch = min(config.delete_batch, config.deletes_per_minute)
        self._world = world
        self._tracker = tracker
        self._courier = courier
        self._queued: dict[str, dict[str, None]] = defaultdict(dict)

    def finish(self, run: Run, now: datetime) -> None:
        for incident, key in run.askers:
            # A finding that closed and came back meanwhile starts afresh.
            if self._tracker.incidents.get(incident.finding.id) is not incident:
                continue
            incident.progress[key] = progress_after(run, incident.progress.get(key))
            if isinstance(run.result, Deferred) and run.result.exhausted:
                self._tracker.escalate(incident, f"{run.job.action}: {run.result}", now)
            self._tracker.save(incident)
        # Those that have waited for the lane go first.
        for id in (*self._queued.pop(run.job.lane, ()), *run.findings):
            self.agenda.set(id, None)
            self.agenda.set(id, now)

    def dispatch(self, touched: set[str], now: datetime) -> None:
        for id in dict.fromkeys((*self.agenda.take_due(now), *sorted(touched))):
            if id in self._tracker.current:
                incident = self._tracker.incidents[id]
                due = (self._pursue_requests(incident, now), self._pursue_remedies(incident, now))
                self.agenda.set(id, earliest(*due))
            else:
                self.agenda.set(id, None)

    def _pursue_requests(self, incident: Incident, now: datetime) -> datetime | None:
        finding = incident.finding
        asked = {
            request_key(request, finding.plugin): request
            for request in finding.requests
            if not isinstance(request, Cordon)
        }
        self._prune(incident, asked)
        next_due = None
        for key, request in asked.items():
            due = request_due(request, incident.progress.get(key), now)
            if due and due <= now:
                due = self._offer(incident, key, self._job(finding, request), now)
            next_due = earliest(next_due, due)
        return next_due

    def _pursue_remedies(self, incident: Incident, now: datetime) -> datetime | None:
        finding, tried = incident.finding, []
        for remedy in finding.remedies:
            key, job = _REMEDY + request_key(remedy, finding.plugin), self._job(finding, remedy)
            running = self._courier.workers.in_lane(job.lane)
            if running and finding.id in running.findings:
                return None
            due = remedy_due(remedy, incident.progress.get(key), now)
            if due is None:
                failed = incident.progress[key].result == "failed"
                tried.append(f"{job.action} (which failed)" if failed else job.action)
            elif due > now:
                return due
            elif not (refusal := self._courier.refusal(job, [finding.id], now)):
                return self._offer(incident, key, job, now)
            elif not refusal.lasting:
                return now + _LOOK_AGAIN
        if tried:
            names = ", ".join(dict.fromkeys(tried))
            self._tracker.escalate(incident, f"it is still there after {names}", now)
            if any(progress.failures for progress in incident.progress.values()):
                return now + AFTER_FAILURES
        return None

    def _offer(self, incident: Incident, key: str, job: Job, now: datetime) -> datetime | None:
        """Start the job if it may be. Gives when to look again, unless something else will tell."""
        id, workers = incident.finding.id, self._courier.workers
        if running := workers.in_lane(job.lane):
            # One restart serves every node that asks for it. Anything else that is under way
            # may have begun too early to help, and gets a run of its own.
            if running.job.key == job.key and is_disruptive(job) and id not in running.findings:
                self._join(running, incident, key, now)
            else:
                self._queued[job.lane][id] = None
            return None
        if refusal := self._courier.refusal(job, [id], now):
            # A change in the guard's circumstances brings every finding up again.
            return now + _LOOK_AGAIN if job.node and not refusal.lasting else None
        if isinstance(job.request, DeleteDeadPods) and not job.pods:
            incident.progress[key] = Progress(result="no-effect", at=now)
            return now + _LOOK_AGAIN
        run = Run(job, [], frozenset(incident.finding.sources), now)
        self._join(run, incident, key, now)
        workers.add(run)
        return None

    def _join(self, run: Run, incident: Incident, key: str, now: datetime) -> None:
        run.findings.append(incident.finding.id)
        run.askers.append((incident, key))
        if is_disruptive(run.job) and not isinstance(run.job.request, DeleteDeadPods):
            # After a crash in mid-action it counts as done, and is not done a second time.
            failures = incident.progress[key].failures if key in incident.progress else 0
            incident.progress[key] = Progress(result="unknown", at=now, failures=failures)
            self._tracker.save(incident)

    def _prune(self, incident: Incident, asked: Iterable[str]) -> None:
        """A remedy that is withdrawn and offered again is still one that has been tried."""
        remedies = [key for key in incident.progress if key.startswith(_REMEDY)]
        wanted = {*asked, *remedies[-_REMEDIES_REMEMBERED:]}
        if not wanted.issuperset(incident.progress):
            incident.progress = {k: p for k, p in incident.progress.items() if k in wanted}
            self._tracker.save(incident)

    def _job(self, finding: Finding, request: Request) -> Job:
        world, plugin = self._world, finding.plugin
        if isinstance(request, PublishEvent):
            return Job(request=request, plugin=plugin, namespace=finding.namespace)
        if isinstance(request, RestartInventory):
            pod = world.cluster.inventory_operator
            return Job(request=request, plugin=plugin, pods=(pod,) if pod else ())
        if isinstance(request, DeleteDeadPods):
            with world.lock:
                dead = world.pods.deletable(finding.node or "", world.leases.ids, self._batch)
            node = world.cluster.nodes.get(finding.node or "")
            return Job(request=request, plugin=plugin, node=node, pods=dead)
        return Job(request=request, plugin=plugin)
