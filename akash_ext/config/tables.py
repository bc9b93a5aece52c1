"""Turning a TOML table into its typed settings, with errors that say what to write instead."""

import math
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from akash_ext.errors import ConfigError

T = TypeVar("T")
_TOML_WORDS = {"object": "table", "str": "string", "int": "whole number", "float": "number"}


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    nearest = get_close_matches(wrong.lower(), list(valid), n=1, cutoff=0)
    return f"the nearest valid name is {nearest[0]!r}" if nearest else "there are no valid names"


def convert_table(
    table: Mapping[str, Any], shape: type[T], origin: str, at: str, also: Iterable[str] = ()
) -> T:
    """`at` is the table's dotted name. `also` names keys that the caller has taken out."""
    try:
        _check(table, inspect.type_info(shape), at, tuple(also))
        return msgspec.convert(table, shape)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        cause = re.sub(r"`(\w+)`", lambda word: _TOML_WORDS.get(word[1], word[1]), cause)
        key = (at + path.rstrip("`")).lstrip(".")
        raise ConfigError(f"{origin}: {key}: {cause[:1].lower()}{cause[1:]}") from None


def _check(value: object, shape: inspect.Type, at: str, also: tuple[str, ...] = ()) -> None:
    """Find what msgspec lets through, or reports without a hint."""
    if isinstance(shape, inspect.Metadata):
        _check(value, shape.type, at)
    elif isinstance(shape, inspect.UnionType):
        options = [option for option in shape.types if not isinstance(option, inspect.NoneType)]
        _check(value, options[0] if len(options) == 1 else inspect.AnyType(), at)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ConfigError(f"{at}: expected a finite number, got {value}")
    elif isinstance(shape, inspect.LiteralType) and isinstance(value, str):
        if value not in shape.values:
            hint = suggestion(value, map(str, shape.values))
            raise ConfigError(f"{at}: unknown value {value!r}; {hint}")
    elif isinstance(value, Mapping):
        _check_keys(value, shape, at, also)
    elif isinstance(value, list) and isinstance(shape, inspect.CollectionType):
        for index, item in enumerate(value):
            _check(item, shape.item_type, f"{at}[{index}]")


def _check_keys(
    table: Mapping[str, Any], shape: inspect.Type, at: str, also: tuple[str, ...]
) -> None:
    for key, value in table.items():
        path = f"{at}.{key}".lstrip(".")
        if isinstance(shape, inspect.DictType):
            _check(value, shape.value_type, path)
        elif isinstance(shape, inspect.StructType | inspect.DataclassType):
            fields = {field.encode_name: field.type for field in shape.fields}
            if key not in fields:
                raise ConfigError(f"unknown key {path!r}; {suggestion(key, [*fields, *also])}")
            _check(value, fields[key], path)
