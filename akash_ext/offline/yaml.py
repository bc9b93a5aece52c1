"""Converts YAML to JSON event by event, which bounds its nesting, aliases and memory use."""

import re
from collections.abc import Iterator

import msgspec
import yaml
from msgspec import Raw, Struct

from akash_ext.offline.limits import MIB, YAML_ALIAS_BYTES, YAML_DEPTH

NOT_VALID = "is not valid; is it cut off, wrapped or re-indented?"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?", re.ASCII)
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), b"null"),
    **dict.fromkeys(("true", "True", "TRUE"), b"true"),
    **dict.fromkeys(("false", "False", "FALSE"), b"false"),
}
_TERMINAL_CONTROLS = bytes([*range(9), 11, 12, *range(14, 32), 127])


class YamlError(Exception):
    """Invalid YAML. `cause` completes the phrase "its YAML ...", and `line` counts from 0."""

    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


def split_yaml(text: bytes) -> Iterator[Raw]:
    try:
        events = yaml.parse(text.translate(None, _TERMINAL_CONTROLS), Loader=_Loader)
        yield from _Rewriter().documents(events)
    except yaml.YAMLError as error:
        # The library's message quotes the line, which may contain a tenant's secret.
        mark = getattr(error, "problem_mark", None)
        raise YamlError(mark.line if mark else 0, NOT_VALID) from None


class _OpenCollection(Struct):
    """A mapping or a sequence that has not ended yet."""

    is_mapping: bool
    start: int
    anchor: str | None
    length: int = 0


class _Rewriter:
    def __init__(self) -> None:
        self._json = bytearray()
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, tuple[int, int]] = {}
        self._top_keys: set[str] = set()
        self._alias_bytes = 0

    def documents(self, events: Iterator[yaml.Event]) -> Iterator[Raw]:
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                if len(self._open) == 1 and self._repeats_top_key(event):
                    # Two outputs in a row, with no `---` between them.
                    self._end()
                    yield self._take()
                    self._begin(is_mapping=True, anchor=None)
                    self._repeats_top_key(event)
                self._add(event)
            elif isinstance(event, yaml.CollectionEndEvent):
                self._end()
            elif (
                isinstance(event, yaml.DocumentEndEvent) and bytes(done := self._take()) != b"null"
            ):
                yield done

    def _repeats_top_key(self, event: yaml.NodeEvent) -> bool:
        if not (isinstance(event, yaml.ScalarEvent) and self._expects_key()):
            return False
        known = event.value in self._top_keys
        self._top_keys.add(event.value)
        return known

    def _expects_key(self) -> bool:
        return bool(self._open) and self._open[-1].is_mapping and self._open[-1].length % 2 == 0

    def _add(self, event: yaml.NodeEvent) -> None:
        is_key = self._expects_key()
        if is_key and (not isinstance(event, yaml.ScalarEvent) or event.value == "<<"):
            raise _error(event, "has a merge key or a key that is not plain text")
        if self._open:
            parent = self._open[-1]
            if parent.length:
                self._json += b":" if parent.is_mapping and not is_key else b","
            parent.length += 1
        if isinstance(event, yaml.ScalarEvent):
            start = len(self._json)
            self._json += _scalar(event, is_key)
            if event.anchor:
                self._anchors[event.anchor] = start, len(self._json)
        elif isinstance(event, yaml.AliasEvent):
            self._expand_alias(event)
        elif len(self._open) >= YAML_DEPTH:
            raise _error(event, f"is nested more than {YAML_DEPTH} deep, which is the limit")
        else:
            self._begin(isinstance(event, yaml.MappingStartEvent), event.anchor)

    def _expand_alias(self, alias: yaml.AliasEvent) -> None:
        if alias.anchor not in self._anchors:
            raise _error(alias, "has an alias of nothing, or of itself")
        start, end = self._anchors[alias.anchor]
        self._alias_bytes += end - start
        if self._alias_bytes > YAML_ALIAS_BYTES:
            raise _error(alias, f"has aliases for over {YAML_ALIAS_BYTES // MIB} MiB, the limit")
        self._json += self._json[start:end]

    def _begin(self, is_mapping: bool, anchor: str | None) -> None:
        self._open.append(_OpenCollection(is_mapping, len(self._json), anchor))
        self._json += b"{" if is_mapping else b"["

    def _end(self) -> None:
        ended = self._open.pop()
        self._json += b"}" if ended.is_mapping else b"]"
        if ended.anchor:
            self._anchors[ended.anchor] = ended.start, len(self._json)

    def _take(self) -> Raw:
        document, self._json = self._json, bytearray()
        self._anchors.clear()
        self._top_keys.clear()
        return Raw(document)


def _scalar(event: yaml.ScalarEvent, is_key: bool) -> bytes:
    value = event.value
    if event.implicit[0] and not is_key:  # neither quoted nor tagged
        if value in _WORDS:
            return _WORDS[value]
        if _NUMBER.fullmatch(value):
            return value.encode()
    return msgspec.json.encode(value)


def _error(event: yaml.Event, cause: str) -> YamlError:
    return YamlError(event.start_mark.line if event.start_mark else 0, cause)
