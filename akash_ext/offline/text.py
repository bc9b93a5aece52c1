"""Reads a path or stdin as UTF-8: decompressed, decoded, and without terminal or editor debris."""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from typing import BinaryIO

from akash_ext.errors import InputError
from akash_ext.offline.limits import BLOCK_BYTES, GZIP_GRACE_BYTES, GZIP_RATIO, MIB

STDIN = "-"
_GZIP = b"\x1f\x8b"
# A log that was rotated in place starts with NULs, which say nothing of its encoding.
_LEADING_NULS = re.compile(rb"\A\0{4,}")
_ESCAPES = re.compile(
    rb"""\x1b(?:
        \[[0-?]{0,64}[ -/]?[@-~]                  # colours and cursor moves
      | \][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\)     # window titles
      | [()][0-9A-Z] | [=>]
    )?""",
    re.VERBOSE,
)


def read_chunks(path: str) -> Iterator[bytes]:
    """Returns the file as UTF-8 chunks, which may split lines and contain invalid bytes."""
    rest = _unpacked(path)
    first = next(rest, b"")
    chunks = chain([first], rest)
    encoding = json.detect_encoding(_LEADING_NULS.sub(b"", first))
    if encoding.startswith("utf-8"):
        return chunks
    return (text.encode() for text in codecs.iterdecode(chunks, encoding, errors="replace"))


class _CountingReader:
    """Wraps a file or pipe, exposing its first bytes and counting the bytes read."""

    def __init__(self, file: BinaryIO) -> None:
        self.start, self.count = file.read(len(_GZIP)), 0
        self._parts = io.BytesIO(self.start), file

    def read(self, size: int, /) -> bytes:
        data = self._parts[0].read(size)
        data += self._parts[1].read(size - len(data))
        self.count += len(data)
        return data


def _unpacked(path: str) -> Iterator[bytes]:
    if path == STDIN and sys.stdin is None:
        raise InputError("cannot read it: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as file:
            packed, size = _CountingReader(file), 0
            plain = gzip.GzipFile(fileobj=packed) if packed.start == _GZIP else packed  # type: ignore[call-overload]
            while chunk := plain.read(BLOCK_BYTES):
                if (size := size + len(chunk)) > max(GZIP_GRACE_BYTES, GZIP_RATIO * packed.count):
                    break
                yield chunk
    except IsADirectoryError:
        raise InputError("it is a directory; name the files in it") from None
    except EOFError:
        raise InputError("its gzip data is cut off") from None
    except (gzip.BadGzipFile, zlib.error):
        raise InputError("its gzip data is damaged") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None
    if chunk:
        raise InputError(
            f"it unpacks to over {GZIP_RATIO} times its size, which is the limit; "
            "if it is genuine, pipe it through zcat"
        )


def clean(text: bytes, *, keep_colours: bool = False) -> bytes:
    """Returns valid UTF-8 with LF line ends, without byte order marks, colour codes or NULs."""
    if not keep_colours and b"\x1b" in text:
        text = _ESCAPES.sub(b"", text)
    if b"\0" in text:  # a crash leaves runs of them in syslog
        text = text.replace(b"\0", b"")
    if b"\r" in text:
        # In text with LFs a CR ends no line, or a tenant's process name could forge a kernel
        # message.
        text = text.replace(b"\r", b"" if b"\n" in text else b"\n")
    if not text.isascii():
        # Text copied from a web page or a chat is indented with no-break spaces.
        text = text.decode(errors="replace").replace("\ufeff", "").replace("\xa0", " ").encode()
    return text


def clean_blocks(chunks: Iterable[bytes], *, keep_colours: bool) -> Iterator[bytes]:
    """Yields clean whole lines in constant memory. A line longer than a block loses its middle."""
    partial = b""
    for chunk in chunks:
        if end := _after_last_line(chunk):
            yield clean(b"".join((partial, memoryview(chunk)[:end])), keep_colours=keep_colours)
            partial = chunk[end:]
        elif len(partial) < BLOCK_BYTES:
            partial += chunk
    if partial:
        yield clean(partial) + b"\n"


def clean_whole(chunks: Iterable[bytes], limit: int, what: str) -> bytearray:
    """Returns all the text, cleaned, with lines of any length."""
    whole, partial, size = bytearray(), b"", 0
    for chunk in chunks:
        if (size := size + len(chunk)) > limit:
            raise too_large(limit, what)
        # A comma is a safe place to split: no multi-byte character or colour code contains one.
        end = _after_last_line(chunk) or chunk.rfind(b",") + 1 or len(chunk)
        whole += clean(partial + chunk[:end])
        partial = chunk[end:]
    whole += clean(partial)
    return whole


def too_large(limit: int, what: str) -> InputError:
    return InputError(f"it is larger than {limit // MIB} MiB, the limit for {what}")


def _after_last_line(chunk: bytes) -> int:
    return chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1
