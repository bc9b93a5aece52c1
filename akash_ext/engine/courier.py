"""Taking jobs through the guard to the workers, and putting on record what came of them."""

from collections.abc import Iterator
from datetime import datetime

from akash_ext.actions.guard import Guard, Refusal
from akash_ext.actions.jobs import Job
from akash_ext.actions.workers import Run, Workers
from akash_ext.contract.requests import ActionRecord, ActionResult
from akash_ext.engine.journal import Journal
from akash_ext.errors import Unavailable
from akash_ext.state.budgets import Deferred
from akash_ext.state.records import Progress
from akash_ext.text import describe_crash
from akash_ext.tracking.schedule import digest

_TOLD_PER_FINDING = 256


class Courier:
    def __init__(self, guard: Guard, workers: Workers, journal: Journal) -> None:
        self.guard = guard
        self.workers = workers
        self._journal = journal
        self._told: dict[str, dict[str, str]] = {}

    def refusal(self, job: Job, findings: list[str], now: datetime) -> Refusal | None:
        refusal = self.guard.refusal(job)
        if refusal and not refusal.quiet:
            self.held_back(job, findings, refusal.reason, now)
        return refusal

    def held_back(self, job: Job, findings: list[str], reason: str, now: datetime) -> None:
        self._record_once(Run(job, findings, frozenset(), now), "held", reason, now)

    def forget(self, finding: str) -> None:
        self._told.pop(finding, None)

    def finished(self) -> Iterator[Run]:
        for run in self.workers.take_finished():
            result, at = run.result, run.finished_at
            if isinstance(result, Deferred):
                self._record_once(run, "held", str(result), at)
            elif isinstance(result, BaseException):
                cause = str(result) if isinstance(result, Unavailable) else describe_crash(result)
                self._record_once(run, "failed", cause, at)
            else:
                for finding in run.findings:
                    self._told.get(finding, {}).pop(run.job.key, None)
                self._record(run, result, None, at)
            yield run

    def _record_once(self, run: Run, result: ActionResult, detail: str, at: datetime) -> None:
        """The same refusal or error, retry after retry, is news only the first time."""
        told = self._told.setdefault(run.findings[0] if run.findings else "", {})
        if told.get(run.job.key) != detail:
            told[run.job.key] = detail
            self._record(run, result, detail, at)
            if len(told) > _TOLD_PER_FINDING:
                del told[next(iter(told))]

    def _record(self, run: Run, result: ActionResult, detail: str | None, at: datetime) -> None:
        record = ActionRecord(
            action=run.job.action,
            summary=run.job.summary,
            result=result,
            started_at=run.started_at,
            finished_at=at,
            request=run.job.request,
            findings=tuple(run.findings),
            detail=detail,
        )
        self._journal.note_action(record)


def progress_after(run: Run, before: Progress | None) -> Progress:
    failures, at = before.failures if before else 0, run.finished_at
    if isinstance(run.result, Deferred):
        return Progress(result="held", at=at + run.result.wait, failures=failures)
    if isinstance(run.result, BaseException):
        return Progress(result="failed", at=at, failures=failures + 1)
    return Progress(result=run.result, at=at, digest=digest(run.job.request))
