"""Finding the JSON documents in a text, without decoding any of their values."""

import re
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from akash_ext.errors import InputError

LINE_START = rb"(?:^[ \t]*+|(?<=--:--:-- ) *+[\d.]++[kM]?)"
"""Output also starts right behind curl's progress meter."""
# A bracket that neither a log's `[  12.3]` nor a prompt's `[me@host` can be taken for.
START = re.compile(LINE_START + rb"""(?=\{\s*+(?:["}'/]|\Z|\xe2\x80)|\[\s*+[{\]])""", re.MULTILINE)
_NEXT = re.compile(rb"\s*+(?=\{)")
_PIECE_OF_JSON = re.compile(rb'\A\s*+[]},]|^[ \t]*+(?:"[^"\n]*+" ?:|[]}],?$)', re.MULTILINE)
_POSITION = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
_CURLY_QUOTE = re.compile("[\u201c\u201d]")
_LONGEST_ASIDE = 16 * 2**20


def split_json(text: bytearray) -> Iterator[Raw | bytes]:
    """Each document as `Raw`, and as `bytes` what stands around them, such as shell prompts."""
    position = 0
    while position < len(text):
        found = _NEXT.match(text, position) or START.search(text, position)
        start = found.end() if found else len(text)
        if start > position:
            yield _aside(text, position, start)
        if not found:
            return
        document, position = _document_at(text, start)
        yield document


def _aside(text: bytearray, start: int, end: int) -> bytes:
    if end - start > _LONGEST_ASIDE:
        raise InputError(f"from line {_line(text, start)} on it is not JSON; save each part alone")
    aside = bytes(text[start:end])
    if piece := _PIECE_OF_JSON.search(aside):
        line = _line(text, start + piece.end() - 1)
        raise InputError(f"line {line} is part of a JSON document whose beginning is missing")
    return aside


def _document_at(text: bytearray, start: int) -> tuple[Raw, int]:
    """The document, and where it ends."""
    try:
        return msgspec.json.decode(memoryview(text)[start:], type=Raw), len(text)
    except RecursionError:
        raise InputError("its JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        fault = _POSITION.match(str(error))
    if fault is None:
        raise InputError(f"its JSON is cut off: it ends unfinished on line {_line(text, -1)}")
    cause, position = fault[1], start + int(fault[2])
    if cause == "trailing characters":
        return Raw(memoryview(text)[start : position - 1]), position - 1
    if _CURLY_QUOTE.search(text[max(start, position - 3) : position + 3].decode(errors="ignore")):
        cause = 'a curly quote stands for a plain "'
    elif text[position - 1 : position] == b"\n":
        cause, position = "the line is cut off or wrapped inside a string", position - 1
    raise InputError(f"not valid JSON on line {_line(text, position)}: {cause}")


def _line(text: bytearray, position: int) -> int:
    return text.count(b"\n", 0, position) + 1
