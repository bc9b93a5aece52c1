"""`akash-ext plugins`."""

import dataclasses
import json
import logging
import re
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from akash_ext.api.helpers import sentences
from akash_ext.api.hookspecs import DECLARATIONS
from akash_ext.api.report import FORMAT, Row
from akash_ext.cli.common import config_option, set_up_logging
from akash_ext.cli.layout import echo_sections, heading, paragraph
from akash_ext.config import Config
from akash_ext.hooks.loader import load_plugins
from akash_ext.hooks.plugin import Plugin
from akash_ext.text import HIDDEN, hide

# A command line or a URL often carries a password, whatever its setting is called.
_SECRET_NAME = re.compile(
    r"ur[li]|token|secret|pass|pwd|key|credential|auth|webhook|header|command|dsn", re.IGNORECASE
)
_COLOURS = {"enabled": "green", "disabled": None, "failed": "red"}


@click.command()
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def plugins(config: Config, as_json: bool) -> None:
    """List the plugins with their hooks and settings.

    Exit status: 0, or 1 if an enabled plugin cannot be loaded.
    """
    set_up_logging(logging.CRITICAL)
    loaded = sorted(load_plugins(config, {}), key=lambda plugin: plugin.name)
    rows = [_row(plugin, config) for plugin in loaded]
    if as_json:
        click.echo(json.dumps({"format": FORMAT, "plugins": rows}, indent=2))
    else:
        echo_sections(map(_lines, rows))
    raise SystemExit(int(any(row["state"] == "failed" for row in rows)))


def _row(plugin: Plugin, config: Config) -> Row:
    actions = [f"{plugin.name}/{name}" for name in plugin.actions]
    return {
        "name": plugin.name,
        "version": plugin.version,
        "built_in": plugin.built_in,
        "state": "disabled" if not plugin.enabled else "failed" if plugin.error else "enabled",
        "error": plugin.error,
        "hooks": [hook for hook in plugin.hooks if hook not in DECLARATIONS],
        "settings": _without_secrets(_settings(plugin.implementation), plugin.secrets),
        "sources": list(plugin.polls),
        "actions": [{"name": name, "allowed": name in config.actions.allow} for name in actions],
    }


def _settings(implementation: object) -> Any:
    if isinstance(implementation, msgspec.Struct):
        fields = msgspec.structs.fields(implementation)
        names = {field.encode_name: field.name for field in fields}
    elif dataclasses.is_dataclass(implementation):
        names = {
            field.name: field.name for field in dataclasses.fields(implementation) if field.init
        }
    else:
        return {}
    values = {key: getattr(implementation, name) for key, name in names.items()}
    return msgspec.json.decode(msgspec.json.encode(values, enc_hook=str))


def _without_secrets(value: Any, secrets: list[str], key: str = "") -> Any:
    if value and isinstance(value, str | list | dict) and _SECRET_NAME.search(key):
        return HIDDEN
    if isinstance(value, dict):
        return {name: _without_secrets(each, secrets, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_secrets(each, secrets) for each in value]
    if isinstance(value, str) and ("://" in value or hide(value, secrets) != value):
        return HIDDEN
    return value


def _lines(row: Row) -> Iterator[str]:
    title = sentences(row["name"], row["version"], "(built in)" if row["built_in"] else None)
    yield heading(f"{title}: {row['state']}", _COLOURS[row["state"]])
    yield from paragraph(row["error"] or "", "  Error:    ")
    if row["state"] == "disabled":
        yield from paragraph(f"Set enabled = true under [plugins.{row['name']}] to use it.", "  ")
    yield from paragraph(", ".join(row["hooks"]), "  Hooks:    ")
    yield from paragraph(", ".join(row["sources"]), "  Reads:    ")
    for action in row["actions"]:
        allowed = "allowed" if action["allowed"] else "not in actions.allow"
        yield from paragraph(f"{action['name']} ({allowed})", "  Action:   ")
    for number, (key, value) in enumerate(row["settings"].items()):
        shown = HIDDEN if value == HIDDEN else json.dumps(value, ensure_ascii=False)
        yield from paragraph(f"{key} = {shown}", "  Settings: " if number == 0 else " " * 12)
