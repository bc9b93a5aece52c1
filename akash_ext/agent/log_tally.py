"""Counts the events of one boot from log lines that may be late, repeated or lost."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext.agent import clock
from akash_ext.agent.log_sources import Batch
from akash_ext.agent.memory import Cursor
from akash_ext.api.agent_facts import AgentReport, GpuEvent, OomKill
from akash_ext.sources.gpus.driver_messages import MessageReader
from akash_ext.sources.gpus.event_fold import EventFold
from akash_ext.sources.gpus.kernel_log import Record, Resolved, Sighting, parse_line
from akash_ext.sources.gpus.oom_kills import OomKills, read_oom_kill

# A line with less delay is dated on arrival, since its own date may be truncated to seconds.
_LATE_AFTER = timedelta(seconds=5)
_MAX_LOST = 2**53


class LogTally:
    def __init__(self, cursor: Cursor | None, report: AgentReport) -> None:
        self._cursor_was_lost = cursor is None
        self.cursor = cursor = cursor or Cursor()
        self.fold = EventFold(e for e in report.events if e.kind != "probe-error")
        self.kills = OomKills(report.oom_kills)
        self.lost_records = report.lost_records
        self._messages = MessageReader()
        self._rereading = False
        self._unread_since = max(filter(None, (cursor.read_at, clock.booted_at())))

    def read(self, batch: Batch, boot_id: str | None) -> Iterator[tuple[Sighting | OomKill, bool]]:
        """Yields each new sighting in the batch, and whether it is more than a repeat."""
        self._rereading |= batch.starts_over
        maybe_counted = self._cursor_was_lost and batch.backlog_until is not None
        for record in map(parse_line, batch.lines()):
            if record.boot_id and boot_id and record.boot_id != boot_id.replace("-", ""):
                continue
            read_before = self._advance(record, batch) or maybe_counted
            if (kill := read_oom_kill(record)) and not (read_before and kill in self.kills):
                yield kill, self.kills.add(kill, self._happened_at(record, batch))
            for seen in self._messages.read(record):
                if isinstance(seen, Resolved):
                    yield seen, self.fold.drop(seen.event)
                elif not isinstance(seen, GpuEvent):
                    yield seen, True
                # An unknown event cannot have been read before, whatever its timestamp.
                elif not (read_before and seen in self.fold):
                    yield seen, self.fold.add(seen, self._happened_at(record, batch))
        self.cursor.place = batch.place or self.cursor.place
        if not batch.backlog_until:
            self.cursor.read_at = batch.read_at

    def _advance(self, record: Record, batch: Batch) -> bool:
        """Moves the cursor past the record. Returns whether the record was read before."""
        if record.sequence is not None:
            return self._advance_sequence(record.sequence)
        stamp, latest = _stamp(record), self.cursor.stamp
        if stamp is None:
            return self._rereading and not record.starts_message
        if latest is not None and stamp <= latest:
            self._rereading |= batch.may_rewind and stamp < latest
            if self._rereading:
                return True
        self.cursor.stamp, self._rereading = stamp, False
        return False

    def _advance_sequence(self, sequence: int) -> bool:
        if (latest := self.cursor.sequence) is not None:
            if sequence <= latest:
                return True
            self.lost_records = min(self.lost_records + sequence - latest - 1, _MAX_LOST)
        self.cursor.sequence = sequence
        return False

    def _happened_at(self, record: Record, batch: Batch) -> datetime:
        logged_at = record.time()
        if batch.backlog_until:
            logged_at = logged_at or (clock.at_uptime(record.uptime) if record.uptime else None)
            # The kernel's clock drifts, so clamp the time to between the last read and this one.
            latest = batch.backlog_until
            return min(max(min(logged_at or latest, latest), self._unread_since), batch.read_at)
        late = logged_at and self._unread_since < logged_at < batch.read_at - _LATE_AFTER
        return logged_at if logged_at and late else batch.read_at


def _stamp(record: Record) -> float | None:
    if record.uptime is not None:
        return record.uptime
    date = clock.approximate_date(record)
    return date.timestamp() if date else None
