"""Whole lines from the three things that a kernel log can be: a file, a pipe or /dev/kmsg."""

import os
import re
import select
import stat
import time
import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime

from akash_ext.agent import clock
from akash_ext.agent.boot_start import start_of_boot
from akash_ext.agent.memory import FilePlace
from akash_ext.sources.gpus.kernel_log import MAX_LINE_BYTES

_POLL_SECONDS = 0.05
_WAIT_SECONDS = 0.5
_BATCH_BYTES = 2**17
_CHECKED_BYTES = 1024
_DECORATION = re.compile(rb"\x1b\[[0-9;]*m|\xef\xbb\xbf")


@dataclass(kw_only=True)
class Batch:
    text: bytes
    read_at: datetime = field(default_factory=clock.now)
    backlog_until: datetime | None = None
    """Set if the lines were written before the log was opened: the latest that they can be."""
    starts_over: bool = False
    """These lines, and those that follow, may have been read before."""
    may_rewind: bool = False
    """The same holds whenever the stamps go back."""
    place: FilePlace | None = None

    def lines(self) -> list[bytes]:
        return _DECORATION.sub(b"", self.text).removesuffix(b"\n").split(b"\n")


class Replaced(Exception):
    """The path names something else now, and all of the old one has been read."""


class _Source:
    def __init__(self, path: str, fd: int) -> None:
        self._path, self._fd = path, fd
        self._opened = os.fstat(fd)
        self._starts_over = True

    def close(self) -> None:
        os.close(self._fd)

    def _named(self) -> os.stat_result | None:
        try:
            return os.stat(self._path)
        except FileNotFoundError:
            return None

    def _take_starts_over(self) -> bool:
        starts_over, self._starts_over = self._starts_over, False
        return starts_over


class LogFile(_Source):
    """Call `resume` before `read`."""

    def resume(self, place: FilePlace, *, same_boot: bool, backlog: bool) -> FilePlace:
        """Go on from `place` if the file still holds what was read, else from this boot's start."""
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
        named = self._named()
        ours = named and os.path.samestat(named, self._opened)
        version = (named.st_size, named.st_mtime_ns) if named and ours else None
        if (not version or version != self._idle_version) and (batch := self._read_on()):
            return batch
        self._idle_version = version
        # After a rotation the writer keeps to the old file until it is told to reopen.
        if named and not ours and (named.st_size or not stat.S_ISREG(named.st_mode)):
            raise Replaced
        time.sleep(_POLL_SECONDS)
        return None

    def _read_on(self) -> Batch | None:
        if self._place_at(self._place.offset) != self._place:  # truncated, and perhaps refilled
            self.resume(FilePlace(), same_boot=True, backlog=False)
            return Batch(text=b"", place=self._place)
        offset = self._place.offset
        data = os.pread(self._fd, _BATCH_BYTES, offset)
        # A line that was under way when the file was opened counts as live.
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
        size = min(offset, _CHECKED_BYTES)
        return FilePlace(offset, zlib.crc32(os.pread(self._fd, size, offset - size)))


class LogStream(_Source):
    """A pipe, or the device, which gives one record a read and begins with all that it holds."""

    def __init__(self, path: str, fd: int) -> None:
        super().__init__(path, fd)
        self._is_pipe = stat.S_ISFIFO(self._opened.st_mode)
        self._in_backlog = not self._is_pipe
        self._rest = b""

    def read(self) -> Batch | None:
        if not select.select([self._fd], [], [], _WAIT_SECONDS)[0]:
            self._in_backlog = False
            self._leave_if_replaced()
            return None
        backlog_until = clock.now() if self._in_backlog else None
        data, ended = self._drain()
        text, _, rest = (self._rest + data + b"\n" * ended).rpartition(b"\n")
        self._rest = rest[:MAX_LINE_BYTES]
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
                continue  # records were overwritten; the gap in their numbers says how many
            except BlockingIOError:
                self._in_backlog = False
                break
        return bytes(data), False

    def _await_next_writer(self, *, idle: bool) -> None:
        self._starts_over = True
        if not idle:
            return
        self._leave_if_replaced()
        # Without a writer, a pipe is always ready and empty.
        time.sleep(_POLL_SECONDS)

    def _leave_if_replaced(self) -> None:
        if (named := self._named()) and not os.path.samestat(named, self._opened):
            raise Replaced


def open_log(path: str) -> LogFile | LogStream:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    mode = os.fstat(fd).st_mode
    if stat.S_ISDIR(mode):
        os.close(fd)
        raise OSError("it is a directory")
    return LogFile(path, fd) if stat.S_ISREG(mode) else LogStream(path, fd)
