"""One file, from its bytes to facts."""

from collections.abc import Iterable, Iterator

from msgspec import Raw

from akash_ext.errors import InputError
from akash_ext.files import recognising
from akash_ext.files.cleaning import clean, clean_whole
from akash_ext.files.documents import Documents
from akash_ext.files.limits import BLOCK_BYTES, JSON_BYTES, YAML_BYTES
from akash_ext.files.logs import readers_for, stream
from akash_ext.files.opening import STDIN, peek, read_chunks
from akash_ext.files.parts import split_parts
from akash_ext.files.saved import Saved

_GLANCE_BYTES = 16 * 2**10


def read_file(saved: Saved, path: str) -> None:
    """Raises `InputError`, which names the file and quotes nothing of it."""
    name = "standard input" if path == STDIN else path
    try:
        _read(saved, name, *peek(read_chunks(path)))
        return
    except InputError as error:
        cause = str(error)
    except MemoryError:
        cause = "there is not enough memory to read it"
    raise InputError(f"{name}: {cause}")


def _read(saved: Saved, name: str, first: bytes, chunks: Iterator[bytes]) -> None:
    if form := recognising.other_form(first):
        raise InputError(form)
    is_whole = len(first) < BLOCK_BYTES
    # Recognising is slow beside reading, so a long file's first few lines get their chance.
    for size in (len(first),) if is_whole else (_GLANCE_BYTES, len(first)):
        head = clean(first[:size])
        start, is_yaml = recognising.document_start(head) or (None, False)
        # What stands before a document decides, since a long log may quote one.
        readers = readers_for(head[:start])
        if readers or start is not None:
            break
    if readers and not is_whole:
        stream(readers[0], saved, chunks)
    elif start is not None or (not readers and recognising.ANY_JSON.search(head)):
        limit, form = (YAML_BYTES, "YAML") if is_yaml else (JSON_BYTES, "JSON")
        _read_parts(saved, name, split_parts(clean_whole(chunks, limit, form)))
    elif readers:
        for reader in readers:
            reader(saved, [head + b"\n"])
    else:
        raise InputError(recognising.why_unrecognised(head))


def _read_parts(saved: Saved, name: str, parts: Iterable[Raw | bytes]) -> None:
    """A saved terminal session can hold logs between its documents."""
    documents, has_logs = Documents(saved, name), False
    for part in parts:
        if isinstance(part, Raw):
            documents.read(part)
            continue
        for reader in readers_for(part[:BLOCK_BYTES]):
            reader(saved, [part + b"\n"])
            has_logs = True
    if not documents.understood and not has_logs:
        raise InputError(documents.why_not_understood())
