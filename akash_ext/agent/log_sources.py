"""Reads whole lines from a kernel log, which is a file, a pipe or /dev/kmsg."""

import math
import os
import re
import select
import stat
import time
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct, field

from akash_ext.agent import clock
from akash_ext.agent.memory import FilePlace
from akash_ext.clock import system_time
from akash_ext.sources.gpus.kernel_log import MAX_LINE_BYTES, Record, parse_line

_POLL_SECONDS = 0.05
_WAIT_SECONDS = 0.5
_BATCH_BYTES = 2**17
_CHECKSUM_BYTES = 1024
_DECORATION = re.compile(rb"\x1b\[[0-9;]*m|\xef\xbb\xbf")

_BLOCK_BYTES = 2**18
# Timestamps from different CPUs can be slightly out of order.
_REORDER_SECONDS = 5


class Batch(Struct, kw_only=True):
    text: bytes
    read_at: datetime = field(default_factory=system_time)
    backlog_until: datetime | None = None
    """For lines written before the log was opened, the latest time that they can have."""
    starts_over: bool = False
    """Whether these lines and the following ones may have been read before."""
    may_rewind: bool = False
    """Whether a timestamp that goes backwards also means that lines are being repeated."""
    place: FilePlace | None = None

    def lines(self) -> list[bytes]:
        return _DECORATION.sub(b"", self.text).removesuffix(b"\n").split(b"\n")


class Replaced(Exception):
    """Raised when the path points to a new file and the old file has been read to its end."""


class _Source:
    def __init__(self, path: str, fd: int) -> None:
        self._path, self._fd = path, fd
        self._opened = os.fstat(fd)
        self._starts_over = True

    def close(self) -> None:
        os.close(self._fd)

    def _stat_path(self) -> os.stat_result | None:
        try:
            return os.stat(self._path)
        except FileNotFoundError:
            return None

    def _take_starts_over(self) -> bool:
        starts_over, self._starts_over = self._starts_over, False
        return starts_over


class LogFile(_Source):
    """A regular log file. Call `resume` before `read`."""

    def resume(self, place: FilePlace, *, same_boot: bool, backlog: bool) -> FilePlace:
        """Continues at `place` if the file still matches there, else at the start of this boot."""
        self._backlog_end = self._opened.st_size if backlog else 0
        self._idle_version: tuple[int, int] | None = None
        self._in_long_line = False
        kept = place.offset > 0 and self._place_at(place.offset) == place
        offset = place.offset if kept else 0
        if not (kept and same_boot) and offset < self._backlog_end:
            offset = start_of_boot(self._fd, offset, self._backlog_end)
        self._starts_over = not kept
        self._place = self._place_at(offset)
        return self._place

    def read(self) -> Batch | None:
        current = self._stat_path()
        same_file = current and os.path.samestat(current, self._opened)
        version = (current.st_size, current.st_mtime_ns) if current and same_file else None
        if (not version or version != self._idle_version) and (batch := self._read_next()):
            return batch
        self._idle_version = version
        # After a rotation the writer appends to the old file until it is signalled to reopen.
        if current and not same_file and (current.st_size or not stat.S_ISREG(current.st_mode)):
            raise Replaced
        time.sleep(_POLL_SECONDS)
        return None

    def _read_next(self) -> Batch | None:
        if self._place_at(self._place.offset) != self._place:  # truncated, and perhaps refilled
            self.resume(FilePlace(), same_boot=True, backlog=False)
            return Batch(text=b"", place=self._place)
        offset = self._place.offset
        data = os.pread(self._fd, _BATCH_BYTES, offset)
        # A line that was incomplete when the file was opened counts as live.
        old = data.rfind(b"\n", 0, max(0, self._backlog_end - offset)) + 1
        size = old or data.rfind(b"\n") + 1 or (len(data) if len(data) > MAX_LINE_BYTES else 0)
        if not size:
            return None
        text = data[:size].partition(b"\n")[2] if self._in_long_line else data[:size]
        self._in_long_line = not data[:size].endswith(b"\n")
        self._place = self._place_at(offset + size)
        return Batch(
            text=text,
            backlog_until=datetime.fromtimestamp(self._opened.st_mtime, UTC) if old else None,
            starts_over=self._take_starts_over(),
            place=self._place,
        )

    def _place_at(self, offset: int) -> FilePlace:
        size = min(offset, _CHECKSUM_BYTES)
        return FilePlace(offset, zlib.crc32(os.pread(self._fd, size, offset - size)))


class LogStream(_Source):
    """A pipe or /dev/kmsg. The device returns one record per read, starting with its backlog."""

    def __init__(self, path: str, fd: int) -> None:
        super().__init__(path, fd)
        self._is_pipe = stat.S_ISFIFO(self._opened.st_mode)
        self._in_backlog = not self._is_pipe
        self._partial_line = b""

    def read(self) -> Batch | None:
        if not select.select([self._fd], [], [], _WAIT_SECONDS)[0]:
            self._in_backlog = False
            self._raise_if_replaced()
            return None
        backlog_until = system_time() if self._in_backlog else None
        data, ended = self._drain()
        text, _, rest = (self._partial_line + data + (b"\n" if ended else b"")).rpartition(b"\n")
        self._partial_line = rest[:MAX_LINE_BYTES]
        batch = Batch(text=text, backlog_until=backlog_until, may_rewind=self._is_pipe)
        batch.starts_over = bool(text) and self._take_starts_over()
        if ended:
            self._await_next_writer(idle=not text)
        return batch if text else None

    def _drain(self) -> tuple[bytes, bool]:
        data = bytearray()
        while len(data) < _BATCH_BYTES:
            try:
                if not (chunk := os.read(self._fd, MAX_LINE_BYTES)):
                    return bytes(data), True
                data += chunk
            except BrokenPipeError:
                continue  # records were overwritten; the sequence gap counts them
            except BlockingIOError:
                self._in_backlog = False
                break
        return bytes(data), False

    def _await_next_writer(self, *, idle: bool) -> None:
        self._starts_over = True
        if not idle:
            return
        self._raise_if_replaced()
        # Without a writer, a pipe is always ready and empty.
        time.sleep(_POLL_SECONDS)

    def _raise_if_replaced(self) -> None:
        if (current := self._stat_path()) and not os.path.samestat(current, self._opened):
            raise Replaced


def open_log(path: str) -> LogFile | LogStream:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    mode = os.fstat(fd).st_mode
    if stat.S_ISDIR(mode):
        os.close(fd)
        raise OSError("it is a directory")
    return LogFile(path, fd) if stat.S_ISREG(mode) else LogStream(path, fd)


def start_of_boot(fd: int, start: int, end: int) -> int:
    """Returns the offset of the current boot's first line, between `start` and `end`.

    A log file can also contain earlier boots.
    """
    booted_at = clock.booted_at()
    if os.fstat(fd).st_mtime < booted_at.timestamp():
        return end
    later_uptime = math.inf
    for offset, line in _lines_backwards(fd, start, end):
        record = parse_line(line)
        if not (record.from_kernel and record.prefixed and record.starts_message):
            continue
        uptime_restarts = (record.uptime or 0) > later_uptime + _REORDER_SECONDS
        if uptime_restarts or _dated_before(record, booted_at):
            return min(end, offset + len(line) + 1)
        if record.text.startswith("Linux version "):
            return offset
        later_uptime = later_uptime if record.uptime is None else record.uptime
    return start


def _dated_before(record: Record, booted_at: datetime) -> bool:
    # dmesg shows only one boot, and its dates, computed from the uptime, are often wrong. Journal
    # entries with a boot id are filtered by that id instead.
    if not record.persistent or record.boot_id or not (date := clock.approximate_date(record)):
        return False
    margin = timedelta(seconds=_REORDER_SECONDS) if record.time() else clock.MAX_UTC_OFFSET
    return date < booted_at - margin


def _lines_backwards(fd: int, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    while end > start:
        begin = max(start, end - _BLOCK_BYTES)
        lines = os.pread(fd, end - begin, begin).split(b"\n")
        # The first line may start in the previous block, and is then read with that block.
        cut = begin > start and len(lines) > 1 and len(lines[0]) <= MAX_LINE_BYTES
        offset = end
        for line in reversed(lines[1:] if cut else lines):
            yield offset - len(line), line
            offset -= len(line) + 1
        end = begin + len(lines[0]) if cut else begin
