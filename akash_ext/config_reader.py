"""Finds and reads `config.toml`, with errors that say what to write instead."""

import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli
from msgspec import inspect
from msgspec.structs import asdict

from akash_ext.config import Config, ConfigFile, validation_errors
from akash_ext.errors import ConfigError
from akash_ext.text import suggestion

MAX_BYTES = 2**20
_HINTS = (
    (r"^[^#]*[\u201c\u201d\u201e\u2018\u2019]", 'write plain quotes (") for the curly ones'),
    (
        r"^[^#]*[\xa0\u2000-\u200f\u202f\u3000\ufeff]",
        "retype the line: it has an invisible character",
    ),
    (r"^[^#]*[\u2010-\u2015\u2212]", "write a plain hyphen (-) for the dash"),
    (r"^\s*```", "take out the code fence that was pasted with it"),
    (r"^\s*(?:;|//)", "a comment starts with #"),
    (r"^\s*[\w-]+\s*:", "TOML has `key = value` under a `[table]`, where YAML has `key: value`"),
    (r"=\s*(?i:true|false|yes|no|on|off)\s*(?:#|$)", "a switch is true or false, in lower case"),
    (r"=\s*[\d.]+ ?[A-Za-z%]+\s*(?:#|$)", "write the number alone; the key's name gives its unit"),
    (r"=\s*\d+,\d", "write a number with a decimal point and no comma"),
    (r"=\s*\[?\s*(?:[A-Za-z/]|[\d.]*:)", 'text needs quotes (")'),
)


def load_config(path: str | os.PathLike[str] | Mapping[str, Any] | None = None) -> Config:
    """Reads `path`, else `$AKASH_EXT_CONFIG`, else `./config.toml`, else returns the defaults.

    A mapping is used as the file's tables, and no file is read. Raises `ConfigError`. The plugins'
    tables are validated when a `Host` is created.
    """
    if isinstance(path, Mapping):
        return config_from(path, "the given configuration")
    named = path or os.environ.get("AKASH_EXT_CONFIG")
    file = Path(named or "config.toml")
    if not named and not file.exists():
        return Config()
    return config_from(_read(file), str(file), str(file.absolute().parent))


def config_from(tables: Mapping[str, Any], origin: str, folder: str = ".") -> Config:
    read = asdict(convert_table(tables, ConfigFile, origin, ""))
    config = Config(**read, origin=origin, folder=folder)
    for error in validation_errors(config):
        raise ConfigError(f"{origin}: {error}")
    return config


def _read(file: Path) -> dict[str, Any]:
    text = _read_text(file)
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        raise ConfigError(f"{file}: not valid TOML: {error}{_hint(text, error.lineno)}") from None
    except RecursionError:
        raise ConfigError(f"{file}: not valid TOML: it is nested too deeply") from None
    except ValueError:
        raise ConfigError(f"{file}: not valid TOML: a number in it is too long") from None


def _read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file}: cannot read it: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{file}: it is larger than {MAX_BYTES >> 20} MiB, which is the limit")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{file}: line {line} is not UTF-8; save the file as UTF-8") from None


def _hint(text: str, line_number: int) -> str:
    """Returns a hint for a common syntax error. It never quotes the line, which may be secret."""
    line = text.split("\n")[line_number - 1][:1000]
    return next((f"; {hint}" for form, hint in _HINTS if re.search(form, line)), "")


T = TypeVar("T")
_TOML_WORDS = {
    "object": "table",
    "str": "string",
    "int": "whole number",
    "float": "number",
    "bool": "true or false",
}


def convert_table(
    table: Mapping[str, Any], shape: type[T], origin: str, at: str, also: Iterable[str] = ()
) -> T:
    """Converts a table to `shape`, or raises a `ConfigError` that names the key.

    `at` is the table's dotted name. `also` lists valid keys that the caller has removed.
    """
    try:
        _check(table, inspect.type_info(shape), at, tuple(also))
        return msgspec.convert(table, shape)
    except _UnknownKey as error:
        hint = suggestion(error.key, error.valid)
        if other_tables := list(_keys_named(error.key, inspect.type_info(shape), at)):
            hint = suggestion(error.path, other_tables)  # the key is in the wrong table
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
    """Replaces msgspec's `[...]` in an error path with the dict key that causes the error."""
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
    """Rejects values that msgspec would accept, or would reject without a hint."""
    shape = bare_type(shape)
    if isinstance(value, float) and not math.isfinite(value):
        raise ConfigError(f"{at}: expected a finite number, got {value}")
    elif isinstance(value, str) and "\0" in value:
        raise ConfigError(f"{at}: it has a NUL character")
    elif isinstance(shape, inspect.LiteralType) and isinstance(value, str):
        if value not in shape.values:
            hint = suggestion(value, map(str, shape.values))
            raise ConfigError(f"{at}: unknown value {value!r}; {hint}")
    elif isinstance(value, Mapping) and (types := types_by_key(value, shape)) is not None:
        for key, item in value.items():
            path = f"{at}.{key}".lstrip(".")
            if key not in types:
                raise _UnknownKey(path, key, [*types, *also])
            _check(item, types[key], path)
    elif isinstance(value, list) and isinstance(shape, inspect.CollectionType):
        for index, item in enumerate(value):
            _check(item, shape.item_type, f"{at}[{index}]")


def bare_type(shape: inspect.Type) -> inspect.Type:
    """Returns the type without its annotations and `| None`. A union of several others stays."""
    if isinstance(shape, inspect.Metadata):
        return bare_type(shape.type)
    if isinstance(shape, inspect.UnionType):
        options = [option for option in shape.types if not isinstance(option, inspect.NoneType)]
        if len(options) == 1:
            return bare_type(options[0])
    return shape


def types_by_key(table: Mapping[str, Any], shape: inspect.Type) -> dict[str, inspect.Type] | None:
    """Returns the type of each valid key of the table, or `None` if `shape` is no table's type."""
    if isinstance(shape, inspect.DictType):
        return dict.fromkeys(table, shape.value_type)
    if isinstance(shape, inspect.StructType | inspect.DataclassType):
        return {field.encode_name: field.type for field in shape.fields}
    return None
