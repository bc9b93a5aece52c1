"""Finding and reading `config.toml`."""

import os
import re
from pathlib import Path
from typing import Any

import tomli
from msgspec.structs import asdict

from akash_ext.config.rules import broken_rules
from akash_ext.config.schema import Config, ConfigFile
from akash_ext.config.tables import convert_table
from akash_ext.errors import ConfigError
from akash_ext.text_encoding import encoding_of

MAX_BYTES = 2**20
_CODE = re.compile(r"""(?:[^#"']++|"(?:[^"\\]|\\.)*+"?|'[^']*+'?)*+""")
"""A line up to its comment."""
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
    text = _text_of(file)
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        raise ConfigError(f"{file}: not valid TOML: {error}{_hint(text, error.lineno)}") from None
    except RecursionError:
        raise ConfigError(f"{file}: not valid TOML: it is nested too deeply") from None
    except ValueError:
        raise ConfigError(f"{file}: not valid TOML: a number in it is too long") from None


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file}: cannot read it: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{file}: it is larger than {MAX_BYTES >> 20} MiB, which is the limit")
    text = data.decode(encoding_of(data), errors="replace").lstrip("\ufeff")
    text = re.sub(r"\r\r?\n|\r", "\n", text).rstrip("\0\x1a")
    for number, line in enumerate(text.split("\n"), start=1):
        # A comment may be in any encoding, but a value must not be guessed at.
        if "\ufffd" in _CODE.match(line)[0]:  # type: ignore[index]
            raise ConfigError(f"{file}: line {number} is not UTF-8; save the file as UTF-8")
    return text


def _hint(text: str, line_number: int) -> str:
    """The usual causes. The line itself is not quoted, since it may hold a secret."""
    line = text.split("\n")[line_number - 1][:1000]
    return next((f"; {hint}" for form, hint in _HINTS if re.search(form, line)), "")
