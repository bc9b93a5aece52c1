"""Shared decoding: JSON into a typed shape, and quantities such as `500m` and `64Gi`."""

import re
from collections.abc import Mapping
from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from math import ceil
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from akash_ext.api.facts import Resources
from akash_ext.errors import InputError
from akash_ext.text import clip

T = TypeVar("T")
Time = Annotated[datetime, Meta(tz=True)]
Quantity = str | int | float

# The provider adds these up as one counter.
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu", "nvidia.com/pgpu")

_FORM = re.compile(
    r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?",
    re.ASCII,
)
_SCALES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num kMGTPE", start=-3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}


class Shape(Struct, rename="camel", gc=False):
    pass


def decode_shape(data: bytes | Raw, shape: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"not a valid {what}: {error}") from None
    except RecursionError:
        raise InputError(f"not a valid {what}: it is nested too deeply") from None


@lru_cache(maxsize=4096)
def parse_quantity(quantity: Quantity, scale: int = 1) -> int:
    """Returns the amount times `scale` (1000 for millicores), rounded away from 0."""
    exact = exact_quantity(quantity) * scale
    # Kubernetes rounds the same way.
    return ceil(exact) if exact >= 0 else -ceil(-exact)


@lru_cache(maxsize=4096)
def exact_quantity(quantity: Quantity) -> Fraction:
    match = _FORM.fullmatch(str(quantity).strip())
    if not match:
        raise InputError(f"{clip(str(quantity), 40)!r} is not a Kubernetes quantity")
    number, exponent, suffix = match.groups()
    return Fraction(number) * Fraction(10) ** int(exponent or 0) * _SCALES[suffix or " "]


def parse_resources(amounts: Mapping[str, Quantity]) -> Resources:
    """Parses a node's `allocatable`, or a container's `requests` or `limits`."""
    return _parse_resources(tuple(amounts.items()))


# Replicas ask for the same amounts, so thousands of pods share a few values.
@lru_cache(maxsize=4096)
def _parse_resources(pairs: tuple[tuple[str, Quantity], ...]) -> Resources:
    amounts = dict(pairs)
    return Resources(
        cpu=parse_quantity(amounts.get("cpu", 0), 1000),
        gpu=sum(parse_quantity(amounts.get(name, 0)) for name in GPU_RESOURCES),
        memory=parse_quantity(amounts.get("memory", 0)),
        storage=parse_quantity(amounts.get("ephemeral-storage", 0)),
    )
