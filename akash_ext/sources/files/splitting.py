"""A text as its JSON and YAML documents, and what stands around them: prompts, headers or logs."""

import re
from collections.abc import Generator, Iterator

import msgspec
from msgspec import Raw

from akash_ext.errors import InputError
from akash_ext.sources.files.formats import ANY_JSON, yaml_start
from akash_ext.sources.files.limits import DOCUMENTS, MIB, YAML_BYTES

_NEXT_JSON = re.compile(rb'\s*+(?=\{\s*+"(?![A-Z_]|level"))')
_PIECE_OF_JSON = re.compile(rb'(?m)\A\s*+[]},]|^[ \t]*+(?:"[^"\n]*+" ?:|[]}],?$)')
_NOT_YAML = rb'\n(?! {%d}(?:[\s#]|-\s|---|"?[\w.-]++"?:(?:\s|\Z))| *+(?:\n|\Z))'
_YAML_GOES_ON = re.compile(rb"\n.*+\n(?: ++(?:- )?[\w./-]++|spec|status):\s")


def split_parts(text: bytearray) -> Iterator[Raw | bytes]:
    """Each document as JSON in a `Raw`, and each stretch of other text as `bytes`."""
    position, json_start = 0, -1
    for _ in range(DOCUMENTS):
        if json_start < position:
            found = _NEXT_JSON.match(text, position) or ANY_JSON.search(text, position)
            json_start = found.end() if found else len(text)
        yaml = yaml_start(text, position, json_start)
        start = yaml[0] if yaml else json_start
        if start > position:
            yield _other_text(text, position, start)
        if yaml:
            position = yield from _yaml_at(text, *yaml)
        elif start < len(text):
            document, position = json_at(text, start)
            yield document
        else:
            return
    raise InputError(f"it holds more than {DOCUMENTS:,} objects, which is the limit")


def _other_text(text: bytearray, start: int, end: int) -> bytes:
    other = bytes(memoryview(text)[start:end])
    if piece := _PIECE_OF_JSON.search(other):
        line = line_of(text, start + piece.end() - 1)
        raise InputError(f"line {line} is part of a JSON document whose beginning is missing")
    return other


def _yaml_at(text: bytearray, start: int, margin: int) -> Generator[Raw, None, int]:
    """Gives where it ends: at the first line that YAML with this margin cannot hold."""
    # Only YAML pays for importing its parser.
    from akash_ext.sources.files.yaml import NOT_VALID, YamlFault, split_yaml

    found = re.compile(_NOT_YAML % margin).search(text, start)
    end = found.start() + 1 if found else len(text)
    if found and _YAML_GOES_ON.match(text, found.start()):
        raise InputError(f"on line {line_of(text, end)} its YAML {NOT_VALID}")
    if end - start > YAML_BYTES:
        raise InputError(f"it is larger than {YAML_BYTES // MIB} MiB, the limit for YAML")
    body = bytes(memoryview(text)[start + margin : end])
    try:
        yield from split_yaml(body.replace(b"\n" + b" " * margin, b"\n") if margin else body)
    except YamlFault as fault:
        line = line_of(text, start) + fault.line
        raise InputError(f"on line {line} its YAML {fault.cause}") from None
    return end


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
