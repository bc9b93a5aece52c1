"""Replacing an Event once its finding has closed, or the tenant would read it for another hour."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from akash_ext.actions.executor import Executor, Run
from akash_ext.actions.job import LOOK_AGAIN, Context
from akash_ext.actions.publish_event import PublishEventJob
from akash_ext.api.findings import PublishEvent
from akash_ext.api.helpers import format_time
from akash_ext.hooks.tracker import Tracked, Tracker

_EVENT_LASTS = timedelta(hours=1)


@dataclass
class _Owed:
    job: PublishEventJob
    finding: str
    due: datetime
    until: datetime


class AllClears:
    def __init__(
        self,
        context: Context,
        tracker: Tracker,
        executor: Executor,
        plugins: Container[str],
        on_finish: Callable[[Run, datetime], None],
    ) -> None:
        """`plugins` are those in use. `on_finish` lets the lease's next Event have the lane."""
        self._tracker = tracker
        self._plugins = plugins
        self._context = context
        self._executor = executor
        self._on_finish = on_finish
        self._owed: dict[str, _Owed] = {}

    def _note_closed(self, tracked: Tracked, now: datetime) -> None:
        finding = tracked.finding
        for event in finding.requests:
            if not isinstance(event, PublishEvent) or not event.afterwards:
                continue
            note = f"{event.afterwards} This is as of {format_time(now)}."
            job = PublishEventJob(
                request=replace(event, note=note, warning=False, keep_current=True),
                context=self._context,
                plugin=finding.plugin,
                namespace=finding.namespace or "",
            )
            told = tracked.progress.get(job.request_key)
            if told and told.result != "held":
                self._owed[job.key] = _Owed(job, finding.id, now, now + _EVENT_LASTS)

    def reconcile(self, now: datetime) -> None:
        """Called on every turn, and a turn comes at least once a second."""
        for tracked in self._tracker.take_closed():
            # Turning a plugin off closes its findings and mends nothing.
            if tracked.finding.plugin in self._plugins:
                self._note_closed(tracked, now)
        for key, owed in list(self._owed.items()):
            if owed.until <= now or owed.finding in self._tracker.current:
                del self._owed[key]
                continue
            is_due = owed.due <= now and not self._executor.in_lane(owed.job.lane)
            if is_due and not self._executor.guard.refusal(owed.job):
                self._executor.add(Run(owed.job, [], frozenset(), now, partial(self._finish, owed)))

    def _finish(self, owed: _Owed, run: Run, now: datetime) -> None:
        if isinstance(run.result, BaseException):
            owed.due = now + LOOK_AGAIN
        else:
            owed.until = now
        self._on_finish(run, now)
