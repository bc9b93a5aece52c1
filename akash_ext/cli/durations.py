"""A length of time on the command line, as in `90m`, `24h` or `1d12h`."""

import re
from datetime import timedelta

import click

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhd])")


def parse_duration(text: str, most_days: int) -> timedelta:
    if not text or _PART.sub("", text):
        raise click.BadParameter(f"{text!r} is not a length of time like 30m, 2h or 7d")
    seconds = sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(text))
    if not 0 < seconds <= most_days * _UNITS["d"]:
        raise click.BadParameter(f"it must be more than 0, and {most_days}d at most")
    return timedelta(seconds=seconds)
