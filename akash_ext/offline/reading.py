"""Reads saved files: a paste or a large document in memory, and a long log as a stream."""

import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from akash_ext.api.report import PROSE, Unread
from akash_ext.errors import InputError
from akash_ext.offline.blocks import (
    EXPECTED,
    NO_OUTPUT,
    UNRECOGNISED,
    Block,
    BlockSplitter,
    binary_format,
    sanitise,
    why_unread,
)
from akash_ext.offline.documents import Documents, UnknownDocument
from akash_ext.offline.formats import FORMATS, Excerpt, Log
from akash_ext.offline.limits import BLOCK_BYTES, BLOCKS, JSON_BYTES, MIB, PASTE_BYTES, YAML_BYTES
from akash_ext.offline.long_logs import ENDS_BYTES, LongLog
from akash_ext.offline.merging import Saved
from akash_ext.offline.program_logs import unwrapped
from akash_ext.offline.splitting import ANY_JSON, Part, document_start, split_parts
from akash_ext.offline.text import STDIN, clean, clean_blocks, clean_whole, read_chunks, too_large
from akash_ext.sources.provider.log_formats import in_earlier_format

_HEAD_BYTES = 16 * 2**10

# Punctuation, an ellipsis, and what curl prints around a response.
_NOISE = re.compile(
    rb"""\n(?:
        [-=.,{}\[\]~ \t]++ | [ ]*+%[ ]Total[ ].*+ | [ ]++Dload[ ].*+ | .*?--:--:--.*+
      | HTTP/[\d.]++[ ]200.*+(?:\n[\w-]++:[ ].*+)*
    )(?![^\n])""",
    re.VERBOSE,
)
_PARAGRAPH = re.compile(rb"(?:\n[ \t]*+\S.*+)+")
_INDENTED = re.compile(rb"\n[ \t].*+(?:\n++[ \t].*+)*")


def read_files(paths: Iterable[str | os.PathLike[str]], now: datetime) -> Saved:
    """Reads the files; `-` is stdin. An `InputError` names the file but never quotes it."""
    saved = Saved(now)
    for path in dict.fromkeys(os.fspath(path) for path in paths):
        name = "standard input" if path == STDIN else path
        try:
            read_file(saved, name, read_chunks(path), _size(path))
            continue
        except InputError as error:
            cause = str(error)
        except MemoryError:
            cause = "there is not enough memory to read it"
        raise InputError(f"{name}: {cause}")
    return saved


def read_file(saved: Saved, name: str, chunks: Iterator[bytes], size: int = 0) -> None:
    """Reads one file into `saved`. `size` is 0 if it is not known in advance."""
    start = bytearray()
    for chunk in chunks:
        start += chunk
        if max(size, len(start)) > PASTE_BYTES:
            break
    if form := binary_format(first := bytes(start[:BLOCK_BYTES])):
        raise InputError(form)
    if max(size, len(start)) <= PASTE_BYTES:
        PasteReader(saved, name).read(sanitise(clean(bytes(start))))
    else:
        _read_long(saved, name, first, chain([bytes(start)], chunks), size)


def _read_long(saved: Saved, name: str, first: bytes, chunks: Iterator[bytes], size: int) -> None:
    # Detecting a format is slower than reading it, so try the first few lines first.
    for length in (_HEAD_BYTES, len(first)):
        head = clean(first[:length])
        start, is_yaml = document_start(head) or (None, False)
        # The text before a document decides the format, since a long log may quote a document.
        before = Block(name, 1, in_earlier_format(b"\n" + head[:start]))
        logs = (form for form in FORMATS if isinstance(form, Log) and form.stream)
        if log := next((form for form in logs if form.matches(before)), None):
            return _stream(saved, name, log, chunks)
        if start is not None:
            break
    if start is None and not ANY_JSON.search(head):
        raise too_large(PASTE_BYTES, "all but JSON, YAML, a kernel log and the provider's log")
    limit, form = (YAML_BYTES, "YAML") if is_yaml else (JSON_BYTES, "JSON")
    if size > limit:
        raise too_large(limit, form)
    PasteReader(saved, name).read(clean_whole(chunks, limit, form))


def _stream(saved: Saved, name: str, log: Log, chunks: Iterator[bytes]) -> None:
    """Streams a long log. Both ends are read as a paste, since other output is likely there."""

    def read_paste(text: bytes, file: str = name) -> None:
        PasteReader(saved, file, log).read(sanitise(clean(text)))

    def read_errors(lines: Block) -> None:
        lines = lines._replace(text=in_earlier_format(b"\n" + sanitise(clean(lines.text))))
        for form in FORMATS:
            if isinstance(form, Log) and (form is log or form.matches(lines)):
                form.read(saved, lines)

    assert log.stream and log.marks
    saved.kinds[log.name], kib = None, ENDS_BYTES // 2**10
    long_log = LongLog(name, log.marks, yields_all=log.streams_all)
    pieces = clean_blocks(chunks, keep_colours=log.streams_all)
    log.stream(saved, long_log.read_along(pieces, read_paste, read_errors))
    read_paste(long_log.end, f"the last {kib} KiB of {name}")
    why = (
        f"it is over {PASTE_BYTES // MIB} MiB, so between its first and last {kib} KiB "
        f"it was read only as {log.name}"
    )
    saved.unread.append(Unread(file=name, why=why))


def _size(path: str) -> int:
    with suppress(OSError, ValueError):
        return 0 if path == STDIN else os.path.getsize(path)
    return 0


class PasteReader:
    """Passes each part of a file to its reader, and records the parts that have none.

    `streamed` is a log format whose `stream` has already read these lines.
    """

    def __init__(self, saved: Saved, file: str, streamed: Log | None = None) -> None:
        self._saved, self._streamed = saved, streamed
        self._splitter, self._documents = BlockSplitter(file), Documents(saved)
        self._recognised = streamed is not None
        self._unread: list[Unread] = []
        self._blocks = self._indented = 0

    def read(self, text: bytes | bytearray) -> None:
        """Reads the text. Raises `InputError` if no part of it can be read."""
        for part in split_parts(text):
            if part.documents or part.error:
                self._read_documents(part)
                continue
            for block in self._splitter.blocks(part.line, bytes(part.text)):
                if block.text.strip():
                    self._read_block(block)
        if not self._recognised:
            causes = (e.why for e in self._unread if e.why not in (PROSE, UNRECOGNISED))
            raise InputError(next(causes, EXPECTED if self._unread else NO_OUTPUT))
        self._saved.unread += self._unread

    def _read_documents(self, part: Part) -> None:
        text = b"\n" + part.text if len(part.text) <= PASTE_BYTES else b"\n"
        block = self._splitter.block(part.line, text)
        try:
            if part.error:
                raise InputError(part.error)
            for document in part.documents:
                kinds, skipped = self._documents.read(document, block)
                self._note_read(kinds)
                if skipped:
                    self._note_unread(block.unread(skipped))
        except InputError as error:
            self._count_block()
            rest = block
            for form in FORMATS:
                if isinstance(form, Excerpt) and form.in_documents:
                    rest = self._read_excerpts(form, rest)
            if rest is block:
                self._note_unread(block.unread(str(error)))
            elif not isinstance(error, UnknownDocument):
                self._note_unread(block.unread(f"{error}; only its nodes' figures were read"))

    def _read_block(self, block: Block) -> None:
        self._count_block()
        rest = self._read_formats(_normalised(block))
        # Markdown also sets code apart by indenting it.
        kept, position = [], 0
        for found, indented in rest.parts(_INDENTED):
            kept += [rest.text[position : found.start()], self._read_indented(indented)]
            position = found.end()
        text = _NOISE.sub(b"\n", b"".join(kept) + rest.text[position:])
        for _, paragraph in rest._replace(text=text).parts(_PARAGRAPH):
            self._note_unread(paragraph.unread(why_unread(paragraph)))

    def _read_indented(self, block: Block) -> bytes:
        self._indented += 1
        if self._indented > BLOCKS or not block.text.strip():
            return block.text
        rest = self._read_formats(plain := _normalised(block))
        return block.text if rest is plain else rest.text

    def _read_formats(self, block: Block) -> Block:
        """Runs every reader. Returns the block with the lines that were read left empty."""
        rest = block
        for form in FORMATS:
            if isinstance(form, Excerpt):
                block = rest = self._read_excerpts(form, rest)
            # Logs may be interleaved, so each sees the others' lines too.
            elif form.matches(block):
                if form.stream and form is not self._streamed:
                    form.stream(self._saved, [block.text[1:] + b"\n"])
                form.read(self._saved, block)
                self._note_read([form.name])
                rest = rest._replace(text=form.lines.sub(_emptied, rest.text))
        return rest

    def _read_excerpts(self, form: Excerpt, block: Block) -> Block:
        kept, position = [], 0
        for found, excerpt in block.parts(form.lines):
            if form.read(self._saved, excerpt):
                self._note_read([form.name])
                kept += [block.text[position : found.start()], _emptied(found)]
                position = found.end()
        return block._replace(text=b"".join(kept) + block.text[position:]) if kept else block

    def _count_block(self) -> None:
        self._blocks += 1
        if self._blocks > BLOCKS:
            raise InputError(f"it holds more than {BLOCKS:,} blocks of text, which is the limit")

    def _note_read(self, kinds: Iterable[str]) -> None:
        for kind in kinds:
            if kind:
                self._saved.kinds[kind] = None
            self._recognised = True

    def _note_unread(self, new: Unread) -> None:
        """Records unread lines, extending the last range if at most one line lies between."""
        last = self._unread[-1] if self._unread else None
        if last and last.why == new.why and (new.first_line or 0) <= (last.last_line or 0) + 2:
            self._unread[-1] = replace(last, last_line=new.last_line)
        else:
            self._unread.append(new)


def _emptied(found: re.Match[bytes]) -> bytes:
    return b"\n" * found[0].count(b"\n")


def _normalised(block: Block) -> Block:
    if not re.search(rb"\n\S", block.text):
        block = block._replace(text=textwrap.dedent(block.text.decode(errors="replace")).encode())
    return unwrapped(block._replace(text=in_earlier_format(block.text)))
