"""Running jobs off the loop, one at a time in each lane."""

import queue
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from akash_ext.actions.guard import Guard
from akash_ext.actions.jobs import Job
from akash_ext.clock import Clock
from akash_ext.contract.requests import Outcome, PublishEvent
from akash_ext.state.records import Incident
from akash_ext.threads import spawn

# Events come by the thousand and share these; every other lane gets a thread when it has work.
_EVENT_THREADS = 4


@dataclass
class Run:
    job: Job
    findings: list[str]
    sources: frozenset[str]
    started_at: datetime
    askers: list[tuple[Incident, str]] = field(default_factory=list)
    """Whose progress it is, and under which key."""
    finished_at: datetime = field(init=False)
    result: Outcome | BaseException = field(init=False)


class Workers:
    def __init__(self, guard: Guard, clock: Clock, on_done: Callable[[], None] | None) -> None:
        """Without `on_done`, jobs run at once on the caller's thread, as a replay needs."""
        self._guard = guard
        self._clock = clock
        self._on_done = on_done
        self._running: dict[str, Run] = {}
        self._starting: list[Run] = []
        self._finished: deque[Run] = deque()
        self._events: queue.SimpleQueue[Run] = queue.SimpleQueue()
        self._event_threads = 0
        self._lock = threading.Lock()

    @property
    def has_finished(self) -> bool:
        return bool(self._finished)

    def in_lane(self, lane: str) -> Run | None:
        return self._running.get(lane)

    def add(self, run: Run) -> None:
        """Take the lane. The job waits for `start`, so that its state can be staged first."""
        self._running[run.job.lane] = run
        self._starting.append(run)

    def start(self) -> None:
        starting, self._starting = self._starting, []
        for run in starting:
            if self._on_done is None:
                self._execute(run)
            elif isinstance(run.job.request, PublishEvent):
                self._queue_event(run)
            else:
                spawn(run.job.action, partial(self._execute, run))

    def take_finished(self) -> list[Run]:
        finished = [self._finished.popleft() for _ in range(len(self._finished))]
        for run in finished:
            del self._running[run.job.lane]
        return finished

    def _queue_event(self, run: Run) -> None:
        with self._lock:
            self._events.put(run)
            if self._event_threads < _EVENT_THREADS:
                self._event_threads += 1
                spawn("events", self._drain_events)

    def _drain_events(self) -> None:
        while True:
            with self._lock:
                if self._events.empty():
                    self._event_threads -= 1
                    return
                run = self._events.get()
            self._execute(run)

    def _execute(self, run: Run) -> None:
        try:
            run.result = self._guard.run(run.job, run.sources)
        except BaseException as error:
            run.result = error
        run.finished_at = self._clock()
        self._finished.append(run)
        if self._on_done:
            self._on_done()
