"""Runs jobs off the loop, one at a time in each lane, and records their results."""

import queue
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from akash_ext.actions.budgets import Deferred
from akash_ext.actions.guard import Guard
from akash_ext.actions.job import AnyJob, Refusal, digest
from akash_ext.api.findings import ActionRecord, ActionResult, Outcome
from akash_ext.errors import Unavailable
from akash_ext.hooks.tracker import Progress, Tracked
from akash_ext.journal import Journal
from akash_ext.rates import backoff
from akash_ext.sources.world import World
from akash_ext.text import describe_crash
from akash_ext.threads import spawn

# Every job that is not pooled gets a thread of its own.
_POOL_THREADS = 4
_LOGGED_PER_FINDING = 256
_SHOW_RETRY_FROM = timedelta(minutes=1)


@dataclass
class Run:
    job: AnyJob
    findings: list[str]
    sources: frozenset[str]
    started_at: datetime
    on_finish: Callable[["Run", datetime], None] | None = None
    """Called on the loop."""
    askers: list[tuple[Tracked, str]] = field(default_factory=list)
    """The findings that requested the job, each with the key of its progress."""
    finished_at: datetime = field(init=False)
    result: Outcome | BaseException = field(init=False)

    def progress_after(self, before: Progress | None) -> Progress:
        failures, at = before.failures if before else 0, self.finished_at
        if isinstance(self.result, Deferred):
            return Progress(result="held", at=at + self.result.wait, failures=failures)
        if isinstance(self.result, BaseException):
            return Progress(result="failed", at=at, failures=failures + 1)
        return Progress(result=self.result, at=at, digest=digest(self.job.request))


class Executor:
    def __init__(self, guard: Guard, world: World, journal: Journal) -> None:
        self.guard = guard
        self._world = world
        self._journal = journal
        self._running: dict[str, Run] = {}
        self._starting: list[Run] = []
        self._finished: deque[Run] = deque()
        self._pooled: queue.SimpleQueue[Run] = queue.SimpleQueue()
        self._pool_threads = 0
        self._lock = threading.Lock()
        self._logged: dict[str, dict[str, str]] = {}
        self._results: list[ActionRecord] = []
        self._blocked: dict[str, ActionRecord] = {}
        self._unblocked: list[ActionRecord] = []

    def take_results(self) -> tuple[list[ActionRecord], list[ActionRecord]]:
        """Returns the new results, including repeats, and the refusals that have ended."""
        results, self._results = self._results, []
        unblocked, self._unblocked = self._unblocked, []
        return results, unblocked

    @property
    def acting_for(self) -> set[str]:
        """The ids of the findings for which an action that alerts mention is under way."""
        return {id for run in self._running.values() if run.job.words[0] for id in run.findings}

    def refusal(self, job: AnyJob, findings: list[str], now: datetime) -> Refusal | None:
        """Returns the guard's refusal of the job, if any, and records it."""
        refusal = self.guard.refusal(job) or self.guard.screened(job, findings)
        if refusal and not refusal.quiet:
            self.record_refusal(job, findings, refusal.reason, now)
        elif not refusal and (blocked := self._blocked.pop(job.key, None)):
            self._unblocked.append(blocked)
        return refusal

    def record_refusal(self, job: AnyJob, findings: list[str], reason: str, now: datetime) -> None:
        self._record(Run(job, findings, frozenset(), now), "held", now, reason)

    def forget(self, finding: str) -> None:
        for key in self._logged.pop(finding, ()):
            self._blocked.pop(key, None)

    def in_lane(self, lane: str) -> Run | None:
        return self._running.get(lane)

    def add(self, run: Run) -> None:
        """Reserve the job's lane.

        The job waits for `start`, so that its state can be staged first.
        """
        self._running[run.job.lane] = run
        self._starting.append(run)

    def start(self, *, wait: bool) -> None:
        starting, self._starting = self._starting, []
        for run in starting:
            if wait:
                self._execute(run)
            elif run.job.pooled:
                self._add_to_pool(run)
            else:
                spawn(run.job.action, partial(self._execute, run))

    def collect_outcomes(self, now: datetime) -> None:
        """Record the runs that have finished, and call their `on_finish`."""
        finished = [self._finished.popleft() for _ in range(len(self._finished))]
        for run in finished:
            del self._running[run.job.lane]
            self._record_result(run)
            if run.on_finish:
                run.on_finish(run, now)
        self._world.set_actions(self._journal.actions)

    def _add_to_pool(self, run: Run) -> None:
        with self._lock:
            self._pooled.put(run)
            if self._pool_threads < _POOL_THREADS:
                self._pool_threads += 1
                spawn("pool", self._drain_pool)

    def _drain_pool(self) -> None:
        while True:
            with self._lock:
                if self._pooled.empty():
                    self._pool_threads -= 1
                    return
                run = self._pooled.get()
            self._execute(run)

    def _execute(self, run: Run) -> None:
        try:
            run.result = self.guard.run(run.job, run.sources)
        except BaseException as error:
            run.result = error
        run.finished_at = self._world.clock()
        self._finished.append(run)
        self._world.changed.set()

    def _record_result(self, run: Run) -> None:
        result, at = run.result, run.finished_at
        if isinstance(result, Deferred):
            retry_at = at + result.wait if result.wait >= _SHOW_RETRY_FROM else None
            self._record(run, "held", at, str(result), retry_at)
        elif isinstance(result, BaseException):
            cause = str(result) if isinstance(result, Unavailable) else describe_crash(result)
            self._record(run, "failed", at, cause)
        else:
            self._record(run, result, at)

    def _record(
        self,
        run: Run,
        result: ActionResult,
        at: datetime,
        detail: str | None = None,
        retry_at: datetime | None = None,
    ) -> None:
        job = run.job
        title, done = job.words
        record = ActionRecord(
            action=job.action,
            summary=job.summary,
            result=result,
            started_at=run.started_at,
            finished_at=at,
            request=job.request,
            findings=tuple(run.findings),
            detail=detail,
            follow_up=job.follow_up,
            node=job.node_name or None,
            title=title,
            done=done,
            retry_at=retry_at,
        )
        if title:
            self._results.append(record)
            if result == "held":
                self._blocked[job.key] = record
        if not self._is_repeat(run, detail):
            self._journal.note_action(record)

    def _is_repeat(self, run: Run, detail: str | None) -> bool:
        """The same refusal or error, retry after retry, is logged only the first time."""
        if detail is None:
            for finding in run.findings:
                self._logged.get(finding, {}).pop(run.job.key, None)
            return False
        logged = self._logged.setdefault(run.findings[0] if run.findings else "", {})
        is_repeat, logged[run.job.key] = logged.get(run.job.key) == detail, detail
        if len(logged) > _LOGGED_PER_FINDING:
            del logged[next(iter(logged))]
        return is_repeat


def retry_at(progress: Progress) -> datetime:
    """Returns when to retry a job that was blocked or has failed."""
    if progress.result == "held":
        return progress.at
    return progress.at + timedelta(seconds=backoff(progress.failures, first=0.5, longest=30))
