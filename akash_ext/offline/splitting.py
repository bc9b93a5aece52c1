"""Splits text into JSON documents, YAML documents and the text between them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Raw

from akash_ext.errors import InputError
from akash_ext.offline.limits import DOCUMENTS, YAML_BYTES
from akash_ext.offline.text import too_large

_KEYS = rb"apiVersion|kind|items|metadata|cluster|inventory|nodes"
# Output also starts right behind curl's progress meter.
_LINE_START = rb"(?m)(?:^[ \t]*+|(?<=--:--:-- ) *+[\d.]++[kM]?)"
_OUR_JSON = re.compile(
    _LINE_START + rb'(?:\[\s*+)?\{\s*+"(?:%b|spec|status|available|active|address)"\s*+:' % _KEYS
)
ANY_JSON = re.compile(
    _LINE_START + rb"""(?=\{\s*+(?:"(?![A-Z_]|level")|[}'/]|\Z|\xe2\x80)|\[\s*+[{\]])"""
)
"""The start of a JSON document, but not a JSON log line, `[  12.3]` or a prompt's `[me@host`."""
_NEXT_JSON = re.compile(rb'\s*+(?=\{\s*+"(?![A-Z_]|level"))')
_JSON_LINE = rb'(?:[ \t]*+(?:["{}\]]|\[ *+[{"\n]|\.\.\.|\xe2\x80)|[^\s"]*+\S*?":).*+'
# The extent of broken JSON. A single non-JSON line inside it is the rest of a wrapped line.
_BROKEN_JSON = re.compile(rb'.*+(?:\n%b|\n(?!```|\$ ).++(?=\n[ \t]++["}\]]))*' % _JSON_LINE)
_OUR_YAML = re.compile(rb"(?m)^( {0,8})(?:- )?(?:%b):(?: ++\S++)? *+$" % _KEYS)
_NOT_YAML = rb'\n(?! {%d}(?:[ \t#]|-\s|---|"?[a-z][\w.-]*+"?:(?:\s|\Z))| *+(?:\n|\Z))'
_YAML_CONTINUES = re.compile(rb"\n(?!```|\$ ).*+(?=\n(?: ++(?:- )?[a-z][\w./-]*+|spec|status):\s)")
_POSITION = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
_CURLY_QUOTE = re.compile("[\u201c\u201d]")


class Part(NamedTuple):
    line: int
    text: memoryview
    documents: tuple[Raw, ...] = ()
    """The part's documents as JSON. Empty for other text."""
    error: str | None = None
    """Why the part is invalid, if it starts like a document."""


def document_start(head: bytes) -> tuple[int, bool] | None:
    """Returns the offset of the first document with a known key, and whether it is YAML."""
    any_json = ANY_JSON.search(head)
    if yaml := _yaml_start(head, 0, any_json.start() if any_json else len(head)):
        return yaml[0], True
    ours = _OUR_JSON.search(head)
    return (ours.start(), False) if ours else None


def split_parts(text: bytes | bytearray) -> Iterator[Part]:
    position, line, json_start = 0, 1, -1
    for _ in range(DOCUMENTS):
        if json_start < position:
            found = _NEXT_JSON.match(text, position) or ANY_JSON.search(text, position)
            json_start = found.end() if found else len(text)
        yaml = _yaml_start(text, position, json_start)
        start = yaml[0] if yaml else json_start
        if start > position:
            yield Part(line, memoryview(text)[position:start])
            line += text.count(b"\n", position, start)
        if start == len(text):
            return
        yield (part := _yaml_at(text, *yaml, line) if yaml else _json_at(text, start, line))
        if (position := start + len(part.text)) == len(text):
            return
        line += text.count(b"\n", start, position)
    raise InputError(f"it holds more than {DOCUMENTS:,} objects, which is the limit")


def _yaml_start(text: bytes | bytearray, start: int, end: int) -> tuple[int, int] | None:
    """Returns the offset and indentation of the first YAML document in the range."""
    found = _OUR_YAML.search(text, start, end)
    if not found:
        return None
    begin, margin = found.start(), len(found[1])
    # The document may start above the key that matched.
    yaml_line = re.compile(rb" {%d}(?: |- |[a-z]\w*:\s)" % margin)
    while begin > start and yaml_line.match(text, above := text.rfind(b"\n", 0, begin - 1) + 1):
        begin = max(above, start)
    return begin, margin


def _yaml_at(text: bytes | bytearray, start: int, margin: int, line: int) -> Part:
    """Parses the YAML at `start`, up to the first line that cannot be YAML at this margin."""
    # Imported here, so that input without YAML does not load the parser.
    from akash_ext.offline.yaml import NOT_VALID, YamlError, split_yaml

    not_yaml, wrapped_at = re.compile(_NOT_YAML % margin), None
    found = not_yaml.search(text, start)
    while found and (odd := _YAML_CONTINUES.match(text, found.start())):
        wrapped_at = wrapped_at or found.end()
        found = not_yaml.search(text, odd.end())
    part = Part(line, memoryview(text)[start : found.end() if found else len(text)])
    if len(part.text) > YAML_BYTES:
        raise too_large(YAML_BYTES, "YAML")
    if wrapped_at:
        line += text.count(b"\n", start, wrapped_at)
        return part._replace(error=f"on line {line} its YAML {NOT_VALID}")
    body = bytes(part.text[margin:])
    try:
        documents = split_yaml(body.replace(b"\n" + b" " * margin, b"\n") if margin else body)
        return part._replace(documents=tuple(documents))
    except YamlError as error:
        return part._replace(error=f"on line {line + error.line} its YAML {error.cause}")


def _json_at(text: bytes | bytearray, start: int, line: int) -> Part:
    rest = memoryview(text)[start:]
    try:
        return Part(line, rest, (msgspec.json.decode(rest, type=Raw),))
    except RecursionError:
        cause = "its JSON is nested too deeply"
    except msgspec.DecodeError as error:
        if not (position := _POSITION.match(str(error))):
            last = line + text.count(b"\n", start, -1)
            return Part(line, rest, error=f"its JSON is cut off: it ends unfinished on line {last}")
        if position[1] == "trailing characters":
            document = rest[: int(position[2]) - 1]
            return Part(line, document, (Raw(document),))
        cause = _json_error(text, start, line, position[1], start + int(position[2]))
    broken = _BROKEN_JSON.match(text, start)
    assert broken  # every part is optional
    return Part(line, rest[: broken.end() - start], error=cause)


def _json_error(text: bytes | bytearray, start: int, line: int, cause: str, at: int) -> str:
    if _CURLY_QUOTE.search(text[max(start, at - 3) : at + 3].decode(errors="ignore")):
        cause = 'a curly quote stands for a plain "'
    elif cause == "invalid character" and text[at : at + 1] == b"\n":
        cause = "the line is cut off or wrapped inside a string"
    line += text.count(b"\n", start, at)
    return f"not valid JSON on line {line}: {cause}"
