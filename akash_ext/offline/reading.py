"""Reading saved files: a paste whole, a large document whole, and a long log as a stream."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice

from akash_ext.api.report import Unread
from akash_ext.errors import InputError
from akash_ext.offline.blocks import Block, tidy
from akash_ext.offline.formats import FORMATS, Log
from akash_ext.offline.limits import BLOCK_BYTES, JSON_BYTES, MIB, PASTE_BYTES, YAML_BYTES
from akash_ext.offline.merging import Saved
from akash_ext.offline.paste import PasteReader
from akash_ext.offline.refusals import other_form
from akash_ext.offline.splitting import ANY_JSON, document_start
from akash_ext.offline.text import (
    STDIN,
    clean,
    clean_blocks,
    clean_whole,
    read_chunks,
    too_large,
)

_GLANCE_BYTES = 16 * 2**10
_ENDS_BYTES = 128 * 2**10


def read_files(paths: Iterable[str | os.PathLike[str]], now: datetime) -> Saved:
    """`-` is stdin. Raises `InputError`, which names the file and quotes nothing of it."""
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
    """`size` is 0 where it is not known beforehand."""
    start = deque(islice(chunks, 1 if size > PASTE_BYTES else PASTE_BYTES // BLOCK_BYTES + 1))
    if form := other_form(start[0] if start else b""):
        raise InputError(form)
    if max(size, sum(map(len, start))) <= PASTE_BYTES:
        PasteReader(saved, name).read(tidy(clean(b"".join(start))))
    else:
        first = start[0] if start else b""
        _read_long(saved, name, first, chain(_drained(start), chunks), size)


def _read_long(saved: Saved, name: str, first: bytes, chunks: Iterator[bytes], size: int) -> None:
    # Recognising is slow beside reading, so the first few lines get their chance.
    for length in (_GLANCE_BYTES, len(first)):
        head = clean(first[:length])
        start, is_yaml = document_start(head) or (None, False)
        # What stands before a document decides, since a long log may quote one.
        before = Block(name, 1, b"\n" + head[:start])
        logs = (form for form in FORMATS if isinstance(form, Log) and form.stream)
        if log := next((form for form in logs if form.suits(before)), None):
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
    """Other commands' output is most likely at its ends, so those are read as a paste too."""
    ends = {"start": b"", "end": b""}

    def noting_ends(pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            ends["start"] = ends["start"] or piece[:_ENDS_BYTES].rpartition(b"\n")[0]
            ends["end"] = (ends["end"] + piece[-_ENDS_BYTES:])[-_ENDS_BYTES:]
            yield piece

    assert log.stream
    log.stream(saved, noting_ends(clean_blocks(chunks, keep_colours=log.takes_colours)))
    saved.kinds[log.name] = None
    PasteReader(saved, name, log).read(tidy(clean(ends["start"])))
    last_lines, kib = ends["end"].partition(b"\n")[2], _ENDS_BYTES // 2**10
    PasteReader(saved, f"the last {kib} KiB of {name}", log).read(tidy(clean(last_lines)))
    why = (
        f"it is over {PASTE_BYTES // MIB} MiB, so between its first and last {kib} KiB "
        f"it was searched only for {log.streams}"
    )
    saved.unread.append(Unread(file=name, why=why))


def _drained(chunks: deque[bytes]) -> Iterator[bytes]:
    while chunks:
        yield chunks.popleft()


def _size(path: str) -> int:
    with suppress(OSError, ValueError):
        return 0 if path == STDIN else os.path.getsize(path)
    return 0
