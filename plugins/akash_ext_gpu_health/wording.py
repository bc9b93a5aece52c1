"""Small pieces of English."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from akash_ext import LeaseId

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 5) -> str:
    shown = [*items[:most], f"{len(items) - most} more"] if len(items) > most else list(items)
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def ordinal(number: int) -> str:
    if number <= len(_ORDINALS):
        return _ORDINALS[number - 1]
    endings = {} if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"


def within(span: timedelta) -> str:
    """As in "in 3 days". It is rounded up, so that it stays true."""
    hours = max(1, math.ceil(span / timedelta(hours=1)))
    return f"in {counted(hours, 'hour') if hours <= 48 else counted(math.ceil(hours / 24), 'day')}"


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def lease_name(namespace: str, id: LeaseId | None) -> str:
    """A saved file may give no more than the namespace, which is a long hash."""
    if id:
        return id.brief
    return namespace if len(namespace) < 16 else f"{namespace[:8]}.."
