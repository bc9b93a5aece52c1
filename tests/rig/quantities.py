"""Kubernetes quantities and times, as far as the stand-ins need them."""

import datetime
import re
from fractions import Fraction

GI = 2**30
_SUFFIXES = {"": 1, "m": Fraction(1, 1000)}
_SUFFIXES |= {suffix: 1000**power for power, suffix in enumerate("kMGTP", 1)}
_SUFFIXES |= {f"{suffix}i": 1024**power for power, suffix in enumerate("KMGTP", 1)}


def amount(quantity):
    """Bytes or a count, from a number or from text such as "16Gi"."""
    return int(_exact(quantity))


def millicores(quantity):
    """From cores (0.5) or from text such as "500m"."""
    return int(_exact(quantity) * 1000)


def cpu_text(milli):
    return f"{milli}m" if milli % 1000 else str(milli // 1000)


def bytes_text(count):
    for suffix in ("Ti", "Gi", "Mi", "Ki"):
        if count and count % _SUFFIXES[suffix] == 0:
            return f"{count // _SUFFIXES[suffix]}{suffix}"
    return str(count)


def timestamp(seconds_ago=0):
    moment = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=seconds_ago)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _exact(quantity):
    number, suffix = re.fullmatch(r"(-?[\d.]+(?:e\d+)?)(\D*)", str(quantity)).groups()
    return Fraction(number) * _SUFFIXES[suffix]
