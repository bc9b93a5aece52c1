"""Finding where a JSON document ends, without decoding any of their values."""

import re

import msgspec
from msgspec import Raw

from akash_ext.errors import InputError

_POSITION = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
_CURLY_QUOTE = re.compile("[\u201c\u201d]")


def json_at(text: bytearray, start: int) -> tuple[Raw, int]:
    """The document, and where it ends."""
    try:
        return msgspec.json.decode(memoryview(text)[start:], type=Raw), len(text)
    except RecursionError:
        raise InputError("its JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        fault = _POSITION.match(str(error))
    if fault is None:
        raise InputError(f"its JSON is cut off: it ends unfinished on line {line_of(text, -1)}")
    cause, position = fault[1], start + int(fault[2])
    if cause == "trailing characters":
        return Raw(memoryview(text)[start : position - 1]), position - 1
    if _CURLY_QUOTE.search(text[max(start, position - 3) : position + 3].decode(errors="ignore")):
        cause = 'a curly quote stands for a plain "'
    elif cause == "invalid character" and text[position : position + 1] == b"\n":
        cause = "the line is cut off or wrapped inside a string"
    raise InputError(f"not valid JSON on line {line_of(text, position)}: {cause}")


def line_of(text: bytearray, position: int) -> int:
    return text.count(b"\n", 0, position) + 1
