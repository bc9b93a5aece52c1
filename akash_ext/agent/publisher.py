"""Writing the report: news at once, repeats merged, and a heartbeat in between."""

import threading
import time
from collections.abc import Callable

from akash_ext.agent.lease import AgentLease
from akash_ext.agent.observations import Observations
from akash_ext.log import log
from akash_ext.threads import keep_trying

_NEWS_GAP_SECONDS = 0.02
_REPEAT_GAP_SECONDS = 1.0
_SCAN_WAIT_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 5.0
_NEWER_MEMORY = "it is of a newer format and is left alone"


class Publisher:
    def __init__(self, lease: AgentLease, seen: Observations, heartbeat_seconds: float) -> None:
        self._lease, self._seen, self._heartbeat = lease, seen, heartbeat_seconds
        self._scan_awaited_in: object = object()

    def run(self, stop: threading.Event) -> None:
        """Once `stop` is set and `wake` called, it writes what is still unwritten and returns."""
        if not _persist(lambda: self._seen.restore(*self._lease.load()), stop):
            return
        while True:
            last = stop.is_set()
            if not _persist(self._write, stop) or last:
                return
            self._await_next_turn(stop)

    def wake(self) -> None:
        self._seen.signals.news.set()
        self._seen.signals.changed.set()

    def _write(self) -> None:
        seen = self._seen
        # A boot's first report should already say which cards came back, unless the bus hangs.
        if self._scan_awaited_in != (boot_id := seen.boot_id):
            seen.signals.scanned.wait(_SCAN_WAIT_SECONDS)
            self._scan_awaited_in = boot_id
        seen.note_problem(
            "stored memory", _NEWER_MEMORY if self._lease.holds_newer_memory else None
        )
        self._lease.save(*seen.snapshot())

    def _await_next_turn(self, stop: threading.Event) -> None:
        written, signals = time.monotonic(), self._seen.signals
        if not stop.wait(_NEWS_GAP_SECONDS) and signals.changed.wait(self._heartbeat):
            gap = min(_REPEAT_GAP_SECONDS, self._heartbeat)
            signals.news.wait(max(0, written + gap - time.monotonic()))


def _persist(attempt: Callable[[], None], stop: threading.Event) -> bool:
    """Try until it works, and once even if `stop` is set. False if told to stop first."""
    told = ""

    def tell(error: Exception) -> None:
        nonlocal told
        if str(error) != told:
            log().warning("cannot report; will keep trying", error=(told := str(error)))

    worked = keep_trying(stop, attempt, tell, longest=_LONGEST_RETRY_SECONDS)
    if worked and told:
        log().info("Kubernetes answers again")
    return worked
