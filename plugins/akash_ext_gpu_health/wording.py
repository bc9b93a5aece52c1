"""Small pieces of English."""

import math
from datetime import timedelta

from akash_ext import LeaseId, counted

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


def ordinal(number: int) -> str:
    if number <= len(_ORDINALS):
        return _ORDINALS[number - 1]
    endings = {} if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"


def within(span: timedelta) -> str:
    """As in "in 3 days". It is rounded up, so that it stays true."""
    hours = max(1, math.ceil(span / timedelta(hours=1)))
    return f"in {counted(hours, 'hour') if hours <= 48 else counted(math.ceil(hours / 24), 'day')}"


def lease_name(namespace: str, id: LeaseId | None) -> str:
    """A saved file may give no more than the namespace, which is a long hash."""
    if id:
        return id.brief
    return namespace if len(namespace) < 16 else f"{namespace[:8]}.."
