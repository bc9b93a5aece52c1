"""Finds the lines of a log that contain any of several words, in one pass."""

from collections.abc import Iterator

import re2


class Marks:
    """A set of words to search for. It uses RE2, which is much faster than `re` for many words."""

    def __init__(self, *words: bytes) -> None:
        self.words = words
        self._any = re2.compile(b"|".join(map(re2.escape, words)))

    def lines_in(self, text: bytes, length: int | None = None) -> Iterator[tuple[int, int]]:
        """Yields the span of each marked line, with its newline, in the first `length` bytes."""
        end, length = 0, len(text) if length is None else length
        while found := self._any.search(text, end, length):
            start = text.rfind(b"\n", 0, found.start()) + 1
            end = text.find(b"\n", found.end(), length) + 1 or length
            yield start, end
