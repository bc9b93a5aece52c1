"""A path or stdin as chunks of UTF-8, whatever its encoding and whether or not it is gzipped."""

import codecs
import sys
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain

from akash_ext.errors import InputError
from akash_ext.files.limits import BLOCK_BYTES, GZIP_GRACE_BYTES, GZIP_RATIO
from akash_ext.text_encoding import encoding_of

STDIN = "-"
_GZIP = b"\x1f\x8b"
_GZIP_HEADER = 16 + zlib.MAX_WBITS


def read_chunks(path: str) -> Iterator[bytes]:
    """Chunks end anywhere. Bytes that are invalid in a UTF-8 file are still in them."""
    first, chunks = peek(_raw_chunks(path))
    if first.startswith(_GZIP):
        first, chunks = peek(_full(_gunzipped(chunks)))
    encoding = encoding_of(first)
    if encoding == "utf-8":
        return chunks
    return _full(text.encode() for text in codecs.iterdecode(chunks, encoding, errors="replace"))


def peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first chunk, and all of them."""
    first = next(chunks, b"")
    return first, chain([first], chunks)


def _raw_chunks(path: str) -> Iterator[bytes]:
    if path == STDIN and sys.stdin is None:
        raise InputError("cannot read it: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as file:
            while chunk := file.read(BLOCK_BYTES):
                yield chunk
    except IsADirectoryError:
        raise InputError("it is a directory; name the files in it") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None


def _full(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Join small pieces, so that a short chunk is the last one."""
    held = bytearray()
    for piece in pieces:
        held += piece
        if len(held) >= BLOCK_BYTES:
            yield bytes(held)
            held.clear()
    if held:
        yield bytes(held)


def _gunzipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater, packed, unpacked = zlib.decompressobj(_GZIP_HEADER), 0, 0
    for rest in chunks:
        while rest := rest.lstrip(b"\0") if inflater.eof else rest:
            if inflater.eof:  # `cat a.gz b.gz`
                inflater = zlib.decompressobj(_GZIP_HEADER)
            try:
                piece = inflater.decompress(rest, BLOCK_BYTES)
            except zlib.error:
                raise InputError("its gzip data is damaged") from None
            left = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            packed, unpacked, rest = packed + len(rest) - len(left), unpacked + len(piece), left
            if unpacked > max(GZIP_GRACE_BYTES, GZIP_RATIO * packed):
                raise InputError(
                    f"it unpacks to over {GZIP_RATIO} times its size, which is the limit; "
                    "if it is genuine, pipe it through zcat"
                )
            yield piece
    if not inflater.eof:
        raise InputError("its gzip data is cut off")
