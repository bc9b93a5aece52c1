"""Keeping the kernel log open, whatever happens to it."""

import threading

from akash_ext.agent.log_sources import Batch, LogFile, LogStream, Replaced, open_log
from akash_ext.agent.observations import Observations, cannot_read

_RETRY_SECONDS = 0.5
# Far more than the kernel's ring holds.
_MOST_HELD_BYTES = 8 * 2**20
_BATCH_OVERHEAD_BYTES = 300


class LogFollower:
    def __init__(self, path: str, seen: Observations) -> None:
        self._path, self._seen = path, seen
        self._held: list[Batch] = []
        self._held_bytes = 0
        # Opened at once: whatever is written from now on is live, however late it is read.
        self._source = self._open()

    def run(self, stop: threading.Event) -> None:
        backlog = True
        while not stop.is_set():
            if source := self._source or self._open():
                backlog = self._follow_to_its_end(source, stop, backlog=backlog)
            if backlog or not source:
                self._release_held()
                stop.wait(_RETRY_SECONDS)

    def _open(self) -> LogFile | LogStream | None:
        try:
            return open_log(self._path)
        except OSError as error:
            self._seen.note_problem("kernel log", cannot_read(self._path, error))
            return None

    def _follow_to_its_end(
        self, source: LogFile | LogStream, stop: threading.Event, *, backlog: bool
    ) -> bool:
        """True if it failed, so that lines may pile up unseen."""
        try:
            self._follow(source, stop, backlog=backlog)
        except Replaced:
            pass
        except OSError as error:
            self._seen.note_problem("kernel log", cannot_read(self._path, error))
            return True
        finally:
            source.close()
            self._source = None
        return False

    def _follow(self, source: LogFile | LogStream, stop: threading.Event, *, backlog: bool) -> None:
        if isinstance(source, LogFile):
            # A file keeps its lines, so it can wait until we know where we left off.
            self._seen.signals.restored.wait()
            cursor = self._seen.cursor()
            same_boot = cursor.read_at is not None
            self._seen.note_place(source.resume(cursor.place, same_boot=same_boot, backlog=backlog))
        works = False
        while not stop.is_set():
            if batch := source.read():
                self._held.append(batch)
                self._held_bytes += len(batch.text) + _BATCH_OVERHEAD_BYTES
            if not works:
                works = True
                self._seen.note_problem("kernel log", None)
            self._release_held()

    def _release_held(self) -> None:
        """A stream's lines are held for as long as the stored cursor cannot be fetched."""
        restored = self._seen.signals.restored
        if self._held and (restored.is_set() or self._held_bytes > _MOST_HELD_BYTES):
            restored.wait()
            for batch in self._held:
                self._seen.note_lines(batch)
            self._held, self._held_bytes = [], 0
