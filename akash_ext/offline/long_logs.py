"""Divides a log that is too long for memory into its two ends and the errors between them."""

from collections.abc import Callable, Iterable, Iterator

from akash_ext.offline.blocks import Block
from akash_ext.offline.program_logs import CRASH_MARKS

ENDS_BYTES = 128 * 2**10
_TRACE_BYTES = 4096


class LongLog:
    """Finds the lines that contain one of `marks`. Each mark costs one pass over the log."""

    def __init__(self, file: str, marks: Iterable[bytes]) -> None:
        self._file, self._marks = file, marks
        self._line = 1
        self.end = b""

    def read_along(
        self,
        pieces: Iterable[bytes],
        on_start: Callable[[bytes], None],
        on_marked: Callable[[Block], None],
    ) -> Iterator[bytes]:
        """Yields `pieces` unchanged, and meanwhile hands out the log's start and its marked lines.

        Each piece must end with a whole line. Afterwards `end` has the log's last lines.
        """
        for piece in pieces:
            yield piece
            if self._line == 1:
                length = piece.find(b"\n", ENDS_BYTES) + 1 or len(piece)
                on_start(piece[:length])
                self._line, piece = 1 + piece.count(b"\n", 0, length), piece[length:]
            text = self.end + piece
            length = text.rfind(b"\n", 0, -ENDS_BYTES) + 1
            self.end = text[length:]
            position = 0
            for start, end in _merged(sorted(self._marked_spans(text, length))):
                self._line += text.count(b"\n", position, start)
                on_marked(Block(self._file, self._line, text[start:end]))
                position = start
            self._line += text.count(b"\n", position, length)

    def _marked_spans(self, text: bytes, length: int) -> Iterator[tuple[int, int]]:
        """Yields the span of each marked line, with a crash's stack trace.

        A span starts one line earlier, since that line may name the program.
        """
        for mark in self._marks:
            end, after = 0, _TRACE_BYTES if mark in CRASH_MARKS else 0
            while (at := text.find(mark, end, length)) >= 0:
                start = text.rfind(b"\n", 0, max(0, text.rfind(b"\n", 0, at))) + 1
                end = text.find(b"\n", at + after, length) + 1 or length
                yield start, end


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
