"""Turning a TOML table into its typed settings, with errors that say what to write instead."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from akash_ext.errors import ConfigError

T = TypeVar("T")
_TOML_WORDS = {
    "object": "table",
    "str": "string",
    "int": "whole number",
    "float": "number",
    "bool": "true or false",
}


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    nearest = get_close_matches(wrong[:200].lower(), list(valid), n=1, cutoff=0)
    return f"the nearest valid name is {nearest[0]!r}" if nearest else "there are no valid names"


def convert_table(
    table: Mapping[str, Any], shape: type[T], origin: str, at: str, also: Iterable[str] = ()
) -> T:
    """`at` is the table's dotted name. `also` names keys that the caller has taken out."""
    try:
        _check(table, inspect.type_info(shape), at, tuple(also))
        return msgspec.convert(table, shape)
    except _UnknownKey as error:
        hint = suggestion(error.key, error.valid)
        if homes := list(_keys_named(error.key, inspect.type_info(shape), at)):
            hint = suggestion(error.path, homes)  # it is in the wrong table
        raise ConfigError(f"{origin}: unknown key {error.path!r}; {hint}") from None
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        cause = re.sub(
            r"`(\w+)(?: \| null)?`", lambda word: _TOML_WORDS.get(word[1], word[1]), cause
        )
        key = (at + _named_path(table, shape, path.rstrip("`"), str(error))).lstrip(".")
        raise ConfigError(f"{origin}: {key}: {cause[:1].lower()}{cause[1:]}") from None


@dataclass
class _UnknownKey(Exception):
    path: str
    key: str
    valid: list[str]


def _keys_named(key: str, shape: inspect.Type, at: str) -> Iterator[str]:
    for field in shape.fields if isinstance(shape, inspect.StructType) else ():
        path = f"{at}.{field.encode_name}".lstrip(".")
        if field.encode_name == key:
            yield path
        elif not at:
            yield from _keys_named(key, field.type, path)


def _named_path(table: Mapping[str, Any], shape: type, path: str, error: str) -> str:
    """msgspec writes `[...]` for a free key. It is the one that gives the same error alone."""
    field, dots, rest = path.lstrip(".").partition("[...]")
    entries = table.get(field) if dots else None
    for key, value in entries.items() if isinstance(entries, Mapping) else ():
        try:
            msgspec.convert({**table, field: {key: value}}, shape)
        except msgspec.ValidationError as alone:
            if str(alone) == error:
                return f".{field}.{key}{rest}"
    return path


def _check(value: object, shape: inspect.Type, at: str, also: tuple[str, ...] = ()) -> None:
    """Find what msgspec lets through, or reports without a hint."""
    if isinstance(shape, inspect.Metadata):
        _check(value, shape.type, at)
    elif isinstance(shape, inspect.UnionType):
        options = [option for option in shape.types if not isinstance(option, inspect.NoneType)]
        _check(value, options[0] if len(options) == 1 else inspect.AnyType(), at)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ConfigError(f"{at}: expected a finite number, got {value}")
    elif isinstance(value, str) and "\0" in value:
        raise ConfigError(f"{at}: it has a NUL character")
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
                raise _UnknownKey(path, key, [*fields, *also])
            _check(value, fields[key], path)
