"""Kubernetes quantities and times, as far as the stand-ins need them."""

import datetime
import re
from fractions import Fraction

GI = 2**30
_SUFFIXES = {"": 1, "m": Fraction(1, 1000)}
_SUFFIXES |= {suffix: 1000**power for power, suffix in enumerate("kMGTP", 1)}
_SUFFIXES |= {f"{suffix}i": 1024**power for power, suffix in enumerate("KMGTP", 1)}


def amount(quantity):
    """Bytes or a count, from a number or from text such as "16Gi". "0.1Gi" gives a fraction."""
    exact = _exact(quantity)
    return int(exact) if exact.denominator == 1 else exact


def millicores(quantity):
    """From cores (0.5) or from text such as "500m"."""
    return int(_exact(quantity) * 1000)


def cpu_text(milli):
    return f"{milli}m" if milli % 1000 else str(milli // 1000)


def bytes_text(count):
    return f"{count * 1000}m" if count % 1 else str(count)


def timestamp(seconds_ago=0):
    moment = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=seconds_ago)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _exact(quantity):
    number, suffix = re.fullmatch(r"(-?[\d.]+(?:e\d+)?)(\D*)", str(quantity)).groups()
    return Fraction(number) * _SUFFIXES[suffix]
