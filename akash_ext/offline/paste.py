"""Handing each part of one file to its reader, and naming the parts that have none."""

import re
import textwrap
from collections.abc import Iterable

from msgspec.structs import replace

from akash_ext.api.report import PROSE, Unread
from akash_ext.errors import InputError
from akash_ext.offline import refusals
from akash_ext.offline.blocks import Block, Session
from akash_ext.offline.documents import Documents, UnknownDocument
from akash_ext.offline.formats import FORMATS, Excerpt, Log
from akash_ext.offline.limits import BLOCKS, PASTE_BYTES
from akash_ext.offline.merging import Saved
from akash_ext.offline.program_logs import unwrapped
from akash_ext.offline.splitting import Part, split_parts

# Punctuation, an elision, and what curl prints around an answer.
_NOISE = re.compile(
    rb"""\n(?:
        [-=.,{}\[\]~ \t]++ | [ ]*+%[ ]Total[ ].*+ | [ ]++Dload[ ].*+ | .*?--:--:--.*+
      | HTTP/[\d.]++[ ]200.*+(?:\n[\w-]++:[ ].*+)*
    )(?![^\n])""",
    re.VERBOSE,
)
_PARAGRAPH = re.compile(rb"(?:\n[ \t]*+\S.*+)+")
_INDENTED = re.compile(rb"\n[ \t].*+(?:\n++[ \t].*+)*")


class PasteReader:
    """`streamed` is a log whose `stream` gets these lines from elsewhere."""

    def __init__(self, saved: Saved, file: str, streamed: Log | None = None) -> None:
        self._saved, self._streamed = saved, streamed
        self._session, self._documents = Session(file), Documents(saved)
        self._understood = streamed is not None
        self._unread: list[Unread] = []
        self._blocks = self._indented = 0

    def read(self, text: bytes | bytearray) -> None:
        """Raises `InputError` if none of it can be read."""
        for part in split_parts(text):
            if part.documents or part.fault:
                self._read_documents(part)
                continue
            for block in self._session.blocks(part.line, bytes(part.text)):
                if block.text.strip():
                    self._read_block(block)
        if not self._understood:
            causes = (e.why for e in self._unread if e.why not in (PROSE, refusals.UNKNOWN))
            raise InputError(
                next(causes, refusals.EXPECTED if self._unread else refusals.NO_OUTPUT)
            )
        self._saved.unread += self._unread

    def _read_documents(self, part: Part) -> None:
        text = b"\n" + part.text if len(part.text) <= PASTE_BYTES else b"\n"
        block = self._session.block(part.line, text)
        try:
            if part.fault:
                raise InputError(part.fault)
            for document in part.documents:
                kinds, passed_over = self._documents.read(document, block)
                self._note_read(kinds)
                if passed_over:
                    self._note_unread(block.unread(passed_over))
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
        rest = self._read_formats(_plain(block))
        # Markdown also sets code apart by indenting it.
        kept, position = [], 0
        for found, indented in rest.parts(_INDENTED):
            kept += [rest.text[position : found.start()], self._read_indented(indented)]
            position = found.end()
        text = _NOISE.sub(b"\n", b"".join(kept) + rest.text[position:])
        for _, paragraph in rest._replace(text=text).parts(_PARAGRAPH):
            self._note_unread(paragraph.unread(refusals.why_unread(paragraph)))

    def _read_indented(self, block: Block) -> bytes:
        self._indented += 1
        if self._indented > BLOCKS or not block.text.strip():
            return block.text
        rest = self._read_formats(plain := _plain(block))
        return block.text if rest is plain else rest.text

    def _read_formats(self, block: Block) -> Block:
        """Gives it with the lines that were read left empty."""
        rest = block
        for form in FORMATS:
            if isinstance(form, Excerpt):
                block = rest = self._read_excerpts(form, rest)
            # Logs may be interleaved, so each sees the others' lines too.
            elif form.suits(block):
                if form.stream and form is not self._streamed:
                    form.stream(self._saved, [block.text[1:] + b"\n"])
                if form.read:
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
            self._saved.kinds[kind] = None
            self._understood = True

    def _note_unread(self, new: Unread) -> None:
        """One that goes on from the last, after an empty line at most, is joined to it."""
        last = self._unread[-1] if self._unread else None
        if last and last.why == new.why and (new.first_line or 0) <= (last.last_line or 0) + 2:
            self._unread[-1] = replace(last, last_line=new.last_line)
        else:
            self._unread.append(new)


def _emptied(found: re.Match[bytes]) -> bytes:
    return b"\n" * found[0].count(b"\n")


def _plain(block: Block) -> Block:
    if not re.search(rb"\n\S", block.text):
        block = block._replace(text=textwrap.dedent(block.text.decode(errors="replace")).encode())
    return unwrapped(block)
