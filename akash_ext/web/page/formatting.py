"""Formatting values for the page. Untrusted input is always rendered as text."""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from itertools import islice
from typing import Any

from markupsafe import Markup

from akash_ext.api.facts import NOTHING, LeaseId
from akash_ext.api.findings import Finding
from akash_ext.api.helpers import format_amount, format_duration
from akash_ext.clock import with_minute_times
from akash_ext.text import clip, printable

MAX_TEXT_BYTES = 1000
_MAX_DETAILS, _MAX_ITEMS, _MAX_DEPTH = 12, 20, 3
_WORD = re.compile(r"[\w-]+")
_RESOURCES = tuple(NOTHING.as_dict())


def sanitize(value: object) -> object:
    """Sanitizes and truncates a string. Jinja applies it to every value, so none is missed."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return clip(printable(value[: MAX_TEXT_BYTES + 1]), MAX_TEXT_BYTES)
    return value


def prose(text: str) -> Markup:
    """Renders text, with the parts between backticks as `<code>`."""
    parts = str(sanitize(text)).split("`")
    if len(parts) % 2 == 0:
        parts[-2:] = ["`".join(parts[-2:])]
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if n % 2 else part for n, part in enumerate(parts))


def span(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))


class LeaseNames:
    """Replaces a lease's namespace or full id in a text with its dseq and shortened owner."""

    def __init__(self, ids: Mapping[str, LeaseId | None]) -> None:
        self.ids = {name: id for name, id in ids.items() if id}
        self._by_full_id = {str(id): id for id in self.ids.values()}

    def __call__(self, text: str) -> str:
        if id := self._by_full_id.get(text):
            return id.brief
        return with_minute_times(_WORD.sub(self._name, text[: MAX_TEXT_BYTES + 1]))

    def _name(self, word: re.Match[str]) -> str:
        return f"lease {self.ids[word[0]].brief}" if word[0] in self.ids else word[0]


def evidence(finding: Finding, names: LeaseNames) -> Iterator[tuple[str, str]]:
    """Yields a finding's details as (label, text).

    A number takes its unit from its key, or from the finding's `resource`.
    """
    unit = finding.impact.resource
    for key, value in islice(finding.details.items(), _MAX_DETAILS):
        if value not in (None, []):
            text = _format_value(value, key if key in _RESOURCES else unit, names, _MAX_DEPTH)
            yield key.replace("_", " "), text or "none"


def _format_value(value: Any, unit: object, names: LeaseNames, depth: int) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case int() if unit in _RESOURCES and abs(value) < 2**65:
            return format_amount(str(unit), value)
        case Mapping() | list() | tuple() if not depth:
            return "..."
        case Mapping():
            pairs = islice(value.items(), _MAX_ITEMS)
            items = [f"{key} {_format_value(each, key, names, depth - 1)}" for key, each in pairs]
        case list() | tuple():
            items = [_format_value(each, unit, names, depth - 1) for each in value[:_MAX_ITEMS]]
        case _:
            return "none" if value is None else names(str(value))
    left = len(value) - len(items)
    return ", ".join(items) + (f" and {left} more" if left else "")
