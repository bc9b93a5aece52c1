"""Building a plugin from its table, in which `{ env = "NAME" }` stands for a secret."""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, inspect

from akash_ext.config import Config
from akash_ext.config_reader import bare_type, convert_table, types_by_key
from akash_ext.errors import ConfigError
from akash_ext.hooks.plugin import Plugin
from akash_ext.text import hide

_PART_OF_URL = re.compile(r"[^/:@?&=]{6,}")


class _NoSettings(Struct):
    pass


def configured(config: Config, plugin: Plugin, target: object, ours: list[str]) -> object:
    """Build the plugin from a module, an object or a class. `ours` are the host's own keys."""
    is_class = isinstance(target, type)
    has_settings = is_class and (issubclass(target, Struct) or dataclasses.is_dataclass(target))  # type: ignore[arg-type]
    shape: Any = target if has_settings else _NoSettings
    at = f"plugins.{plugin.name}"
    table = {k: v for k, v in config.plugins.get(plugin.name, {}).items() if k not in ours}
    table = _filled(table, inspect.type_info(shape), f"{config.origin}: {at}", plugin.secrets)
    try:
        built = convert_table(table, shape, config.origin, at, also=ours)
    except ConfigError as error:
        raise ConfigError(hide(str(error), plugin.secrets)) from None
    return built if has_settings else target() if isinstance(target, type) else target


def _filled(value: Any, shape: inspect.Type, at: str, secrets: list[str]) -> Any:
    """Resolve `env` tables, but only where text is expected: labels may have a key `env` too."""
    shape = bare_type(shape)
    if isinstance(value, list | tuple) and isinstance(shape, inspect.CollectionType):
        return [_filled(item, shape.item_type, at, secrets) for item in value]
    if not isinstance(value, Mapping):
        return value
    if isinstance(shape, inspect.StrType) and value.keys() == {"env"}:
        if (secret := os.environ.get(variable := str(value["env"]))) is None:
            raise ConfigError(f"{at}: the environment variable {variable} is not set")
        # A Secret that was made from a file ends in a line break.
        secrets.append(secret := secret.strip())
        # An error may quote no more of a URL than its password or its path.
        secrets += _PART_OF_URL.findall(secret) if "://" in secret else ()
        return secret
    shapes = types_by_key(value, shape) or {}
    return {
        key: _filled(item, shapes[key], f"{at}.{key}", secrets) if key in shapes else item
        for key, item in value.items()
    }
