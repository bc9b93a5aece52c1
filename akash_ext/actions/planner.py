"""Decides which requests and remedies of open findings are due. For cordons, see `cordon`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from akash_ext.actions.budgets import Deferred
from akash_ext.actions.cordon.patch import CordonJob
from akash_ext.actions.delete_dead_pods import DeleteDeadPodsJob
from akash_ext.actions.executor import Executor, Run, retry_at
from akash_ext.actions.job import LOOK_AGAIN, AnyJob, Context
from akash_ext.actions.plugin_action import PluginActionJob
from akash_ext.actions.publish_event import PublishEventJob
from akash_ext.actions.reboot_node import RebootNodeJob
from akash_ext.actions.refresh_inventory import RefreshInventoryJob
from akash_ext.actions.restart_inventory import RestartInventoryJob
from akash_ext.api.findings import (
    Cordon,
    DeleteDeadPods,
    Finding,
    PluginAction,
    PublishEvent,
    RebootNode,
    RefreshInventory,
    Request,
    RestartInventory,
)
from akash_ext.clock import Timers, earliest
from akash_ext.config import Config
from akash_ext.hooks.tracker import REMEDY, Progress, Tracked, Tracker
from akash_ext.kube.permissions import Permission

JOBS: Mapping[type[Request], type[AnyJob]] = {
    PublishEvent: PublishEventJob,
    RefreshInventory: RefreshInventoryJob,
    RestartInventory: RestartInventoryJob,
    Cordon: CordonJob,
    DeleteDeadPods: DeleteDeadPodsJob,
    RebootNode: RebootNodeJob,
    PluginAction: PluginActionJob,
}
_REMEDIES_REMEMBERED = 64
_FAILURES_PER_REMEDY = 5
_AFTER_FAILURES = timedelta(minutes=5)


def action_permissions(config: Config) -> Iterator[Permission]:
    for kind, job in JOBS.items():
        if kind.__struct_config__.tag in config.actions.allow:
            yield from job.permissions(config)


class Planner:
    def __init__(self, context: Context, tracker: Tracker, executor: Executor) -> None:
        self.timers: Timers[str] = Timers()
        self._context = context
        self._tracker = tracker
        self._executor = executor
        self._queued: dict[str, dict[str, None]] = defaultdict(dict)
        self._circumstances: object = None

    def plan(self, changed: set[str], now: datetime) -> None:
        """Give the executor the jobs that are due for the changed findings, or by a timer."""
        if (circumstances := self._executor.guard.circumstances) != self._circumstances:
            self._circumstances = circumstances
            changed = changed | self._tracker.current
        for id in dict.fromkeys((*self.timers.take_due(now), *sorted(changed))):
            if id in self._tracker.current:
                tracked = self._tracker.tracked[id]
                due = (self._pursue_requests(tracked, now), self._pursue_remedies(tracked, now))
                self.timers.set(id, earliest(*due))
            else:
                self.timers.set(id, None)
                if id not in self._tracker.tracked:
                    self._executor.forget(id)

    def _pursue_requests(self, tracked: Tracked, now: datetime) -> datetime | None:
        finding = tracked.finding
        jobs = (self._job(finding, r) for r in finding.requests if not isinstance(r, Cordon))
        asked = {job.request_key: job for job in jobs}
        self._prune(tracked, asked)
        next_due = None
        for key, job in asked.items():
            due = _request_due(job, tracked.progress.get(key), now)
            if due and due <= now:
                due = self._offer(tracked, key, job, now)
            next_due = earliest(next_due, due)
        return next_due

    def _pursue_remedies(self, tracked: Tracked, now: datetime) -> datetime | None:
        finding, tried = tracked.finding, []
        for job in (self._job(finding, remedy) for remedy in finding.remedies):
            key, running = REMEDY + job.request_key, self._executor.in_lane(job.lane)
            if running and finding.id in running.findings:
                return None
            due = _remedy_due(job, tracked.progress.get(key), now)
            if due is None:
                failed = tracked.progress[key].result == "failed"
                tried.append(f"{job.action} (which failed)" if failed else job.action)
            elif due > now:
                return due
            elif not (refusal := self._executor.refusal(job, [finding.id], now)):
                return self._offer(tracked, key, job, now)
            elif not refusal.lasting:
                return now + LOOK_AGAIN
        if tried:
            names = ", ".join(dict.fromkeys(tried))
            self._tracker.escalate(tracked, f"it is still there after {names}", now)
            if any(progress.failures for progress in tracked.progress.values()):
                return now + _AFTER_FAILURES
        return None

    def _offer(self, tracked: Tracked, key: str, job: AnyJob, now: datetime) -> datetime | None:
        """Start the job if allowed. Returns when to try again, or `None` if an event will say."""
        id = tracked.finding.id
        if running := self._executor.in_lane(job.lane):
            # One restart serves every node that asks for it. Anything else that is under way
            # may have begun too early to help, and gets a run of its own.
            if running.job.key == job.key and job.disruptive and id not in running.findings:
                self._join(running, tracked, key, now)
            else:
                self._queued[job.lane][id] = None
            return None
        if refusal := self._executor.refusal(job, [id], now):
            return now + LOOK_AGAIN if refusal.look_again else None
        if not job.has_work:
            tracked.progress[key] = Progress(result="no-effect", at=now)
            return now + LOOK_AGAIN
        run = Run(job, [], frozenset(tracked.finding.sources), now, self.finish)
        self._join(run, tracked, key, now)
        self._executor.add(run)
        return None

    def _join(self, run: Run, tracked: Tracked, key: str, now: datetime) -> None:
        run.findings.append(tracked.finding.id)
        run.askers.append((tracked, key))
        if run.job.at_most_once:
            failures = tracked.progress[key].failures if key in tracked.progress else 0
            tracked.progress[key] = Progress(result="unknown", at=now, failures=failures)
            self._tracker.save(tracked)

    def finish(self, run: Run, now: datetime) -> None:
        """Note the run's result for each finding that asked, and free its lane."""
        for tracked, key in run.askers:
            # A finding that closed and came back meanwhile starts afresh.
            if self._tracker.tracked.get(tracked.finding.id) is not tracked:
                continue
            tracked.progress[key] = run.progress_after(tracked.progress.get(key))
            if isinstance(run.result, Deferred) and run.result.exhausted:
                self._tracker.escalate(tracked, f"{run.job.action}: {run.result}", now)
            self._tracker.save(tracked)
        # Findings that have waited for the lane go first.
        for id in (*self._queued.pop(run.job.lane, ()), *run.findings):
            self.timers.set(id, None)
            self.timers.set(id, now)

    def _prune(self, tracked: Tracked, asked: Iterable[str]) -> None:
        """Drop the progress of past requests. A remedy's is kept, so that it is not tried twice."""
        remedies = [key for key in tracked.progress if key.startswith(REMEDY)]
        wanted = {*asked, *remedies[-_REMEDIES_REMEMBERED:]}
        if not wanted.issuperset(tracked.progress):
            tracked.progress = {k: p for k, p in tracked.progress.items() if k in wanted}
            self._tracker.save(tracked)

    def _job(self, finding: Finding, request: Request) -> AnyJob:
        return JOBS[type(request)](
            request=request,
            context=self._context,
            plugin=finding.plugin,
            node_name=finding.node or "",
            namespace=finding.namespace or "",
        )


def _request_due(job: AnyJob, progress: Progress | None, now: datetime) -> datetime | None:
    """Returns when a request is due, or `None` once it is done."""
    if progress is None:
        return now
    return retry_at(progress) if progress.result in ("held", "failed") else job.due_again(progress)


def _remedy_due(job: AnyJob, progress: Progress | None, now: datetime) -> datetime | None:
    """Returns when to run a remedy or check its effect, or `None` once it is used up."""
    if progress is None:
        return now
    settled = progress.at + job.settle
    if progress.result == "worked":
        # The remedy worked and the finding is still open, so there is more of the same to fix.
        return settled
    if progress.result == "unknown":
        return settled if settled > now else None
    if progress.result == "no-effect":
        return None
    if progress.failures >= _FAILURES_PER_REMEDY:
        return now if now >= progress.at + _AFTER_FAILURES else None
    return retry_at(progress)
