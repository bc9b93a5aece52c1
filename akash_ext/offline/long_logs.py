"""Divides a log that is too long for memory into its two ends and the errors between them."""

from collections.abc import Callable, Iterable, Iterator

from akash_ext.offline.blocks import Block
from akash_ext.offline.program_logs import CRASH_MARKS
from akash_ext.sources.log_search import Marks

ENDS_BYTES = 128 * 2**10
_TRACE_BYTES = 4096


class LongLog:
    """Finds the lines that contain one of `marks`."""

    def __init__(self, file: str, marks: Marks, *, yields_all: bool) -> None:
        self._file, self._marks, self._yields_all = file, marks, yields_all
        self._line = 1
        self.end = b""

    def read_along(
        self,
        pieces: Iterable[bytes],
        on_start: Callable[[bytes], None],
        on_marked: Callable[[Block], None],
    ) -> Iterator[bytes]:
        """Calls `on_start` with the log's start, and `on_marked` with the marked lines after it.

        With `yields_all` it yields every piece; otherwise the log's two ends and the marked lines.
        Each piece must end with a whole line. Afterwards `end` has the log's last lines.
        """
        for piece in pieces:
            head, position = b"", 0
            if self._line == 1:
                on_start(head := piece[: piece.find(b"\n", ENDS_BYTES) + 1 or len(piece)])
                self._line += head.count(b"\n")
            text = self.end + piece[len(head) :]
            length = text.rfind(b"\n", 0, -ENDS_BYTES) + 1
            self.end, marked = text[length:], [head]
            for start, end in self._marked_spans(text, length):
                self._line += text.count(b"\n", position, start)
                marked.append(text[start:end])
                on_marked(Block(self._file, self._line, marked[-1]))
                position = start
            self._line += text.count(b"\n", position, length)
            yield piece if self._yields_all else b"".join(marked)
        if not self._yields_all:
            yield self.end

    def _marked_spans(self, text: bytes, length: int) -> list[tuple[int, int]]:
        """Returns the spans of the marked lines. A crash's span includes its stack trace.

        Each span includes the line before, which may name the program.
        """
        spans: list[tuple[int, int]] = []
        for line, end in self._marks.lines_in(text, length):
            start = text.rfind(b"\n", 0, max(0, line - 1)) + 1
            if any(mark in text[line:end] for mark in CRASH_MARKS):
                end = text.find(b"\n", end + _TRACE_BYTES, length) + 1 or length
            if spans and start <= spans[-1][1]:
                start, last_end = spans.pop()
                end = max(end, last_end)
            spans.append((start, end))
        return spans
