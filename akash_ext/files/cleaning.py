"""Taking out what terminals and editors add. A step runs only where a quick search calls for it."""

import re
from collections.abc import Iterable, Iterator

from akash_ext.errors import InputError
from akash_ext.files.limits import BLOCK_BYTES, MIB

_ESCAPES = re.compile(
    rb"""\x1b(?:
        \[[0-?]{0,64}[ -/]?[@-~]                  # colours and cursor moves
      | \][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\)     # window titles
      | [()][0-9A-Z] | [=>]
    )?""",
    re.VERBOSE,
)


def clean(text: bytes, *, keep_colours: bool = False) -> bytes:
    """Valid UTF-8 with LF line ends, and without byte order marks, colour codes or NULs."""
    if not keep_colours and b"\x1b" in text:
        text = _ESCAPES.sub(b"", text)
    if b"\0" in text:  # a crash leaves runs of them in syslog
        text = text.replace(b"\0", b"")
    if b"\r" in text:
        # Beside LFs a CR ends no line, or a tenant's process name could start a kernel message.
        text = text.replace(b"\r", b"" if b"\n" in text else b"\n")
    if not text.isascii():
        # A page or a chat gives no-break spaces for indentation.
        text = text.decode(errors="replace").replace("\ufeff", "").replace("\xa0", " ").encode()
    return text


def clean_blocks(chunks: Iterable[bytes], *, keep_colours: bool) -> Iterator[bytes]:
    """Whole lines, in constant memory. A line that is longer than a block loses its middle."""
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
    """All of the text, with lines of any length."""
    whole, partial, size = bytearray(), b"", 0
    for chunk in chunks:
        if (size := size + len(chunk)) > limit:
            raise InputError(f"it is larger than {limit // MIB} MiB, the limit for {what}")
        # Neither a character nor a colour code holds a comma.
        end = _after_last_line(chunk) or chunk.rfind(b",") + 1 or len(chunk)
        whole += clean(partial + chunk[:end])
        partial = chunk[end:]
    whole += clean(partial)
    return whole


def _after_last_line(chunk: bytes) -> int:
    return chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1
