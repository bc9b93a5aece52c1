"""Turning the engine: on every change, with bursts merged, until told to stop."""

import threading
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial

from akash_ext.contract.cluster import Source
from akash_ext.log import log
from akash_ext.runtime.runtime import Runtime
from akash_ext.sources.kubernetes import WAITING
from akash_ext.threads import spawn

# Hung plugins and silent agents announce themselves to nobody.
_LONGEST_SLEEP_SECONDS = 1
_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.005, 0.05
_CLOCK_STEP_SECONDS = 2
_HAND_OVER_SECONDS = 1.0


class Loop:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._offset = self._clock_offset()
        self._logged: dict[str, str] = {}

    def start(self) -> None:
        for work in self._runtime.background():
            spawn("background", partial(self._keep_running, work))
        self._thread = spawn("loop", partial(self._keep_running, self._turn_until))

    def stop(self) -> None:
        """Returns within about a second, whatever hangs."""
        runtime = self._runtime
        self._stop.set()
        runtime.woken.set()
        runtime.sources.provider.read_soon()
        if self._thread:
            self._thread.join(0.2)
        spawn("hand-over", runtime.hand_over).join(_HAND_OVER_SECONDS)
        runtime.kube.close()

    def _keep_running(self, work: Callable[[threading.Event], None]) -> None:
        """A bug in one thread must not leave the rest running on facts that have stopped."""
        while not self._stop.is_set():
            try:
                return work(self._stop)
            except Exception:
                log().exception("internal error; this is a bug in akash-ext")
                self._stop.wait(5)

    def _turn_until(self, stop: threading.Event) -> None:
        runtime = self._runtime
        if runtime.engine:
            runtime.engine.judge.owe_everything()
        while not stop.is_set():
            runtime.woken.clear()
            began = time.process_time()
            self._notice_clock_step()
            self._log_sources(runtime.world.sources)
            runtime.turn()
            # Resting for as long as the turn computed leaves the watches their share of a storm.
            took = time.process_time() - began
            stop.wait(min(max(took, _SHORTEST_REST_SECONDS), _LONGEST_REST_SECONDS))
            due = runtime.engine and runtime.engine.next_due
            wait = (due - runtime.world.clock()).total_seconds() if due else _LONGEST_SLEEP_SECONDS
            runtime.woken.wait(min(wait, _LONGEST_SLEEP_SECONDS))

    def _clock_offset(self) -> float:
        return self._runtime.world.clock().timestamp() - time.monotonic()

    def _notice_clock_step(self) -> None:
        before, self._offset = self._offset, self._clock_offset()
        if abs(step := self._offset - before) > _CLOCK_STEP_SECONDS and self._runtime.engine:
            log().warning("the clock was stepped", seconds=round(step))
            self._runtime.engine.shift(timedelta(seconds=step))

    def _log_sources(self, sources: Mapping[str, Source]) -> None:
        """One line for each cause, however many sources it has taken down."""
        failing = {n: s.error or "" for n, s in sources.items() if s.state == "unknown"}
        for name, error in failing.items():
            told = any(cause in error for cause in self._logged.values())
            if error != WAITING and name not in self._logged:
                self._logged[name] = error
                if not told:
                    log().warning("source unknown", source=name, error=error)
        if back := sorted(self._logged.keys() - failing.keys()):
            log().info("source back", source=", ".join(back))
            self._logged = {n: error for n, error in self._logged.items() if n in failing}
