"""Finding and reading `config.toml`."""

import os
from pathlib import Path
from typing import Any

import tomli
from msgspec.structs import asdict

from akash_ext.config.rules import broken_rules
from akash_ext.config.schema import Config, ConfigFile
from akash_ext.config.tables import convert_table
from akash_ext.errors import ConfigError


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """Read `path`, else `$AKASH_EXT_CONFIG`, else `./config.toml`, else give the defaults.

    Raises `ConfigError`. The plugins' tables are checked when a `Host` is made.
    """
    named = path or os.environ.get("AKASH_EXT_CONFIG")
    file = Path(named or "config.toml")
    if not named and not file.exists():
        return Config()
    return config_from(_read(file), str(file))


def config_from(tables: dict[str, Any], origin: str) -> Config:
    config = Config(**asdict(convert_table(tables, ConfigFile, origin, "")), origin=origin)
    for broken in broken_rules(config):
        raise ConfigError(f"{origin}: {broken}")
    return config


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomli.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{file}: cannot read it: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: not valid TOML: {error}") from None
