"""The public surface as lines of text. `python -m tests.project.surface` prints today's."""

import inspect
import re
import typing
from importlib.metadata import entry_points

import click
import msgspec

import akash_ext
import akash_ext.testing
from akash_ext import hookspecs
from akash_ext.cli import main
from akash_ext.config import ConfigFile
from akash_ext.findings import BUILT_IN_ACTIONS
from akash_ext.hookspecs import HOOKS
from akash_ext.sources.readers import SOURCES

from .sources import finding_codes


def built_ins():
    points = entry_points(group="akash_ext")
    return {point.name: point.load() for point in points if point.dist.name == "akash-ext"}


def settings():
    """Each table of `config.toml`, with the type of its settings."""
    tables = {f.name: f.type for f in msgspec.structs.fields(ConfigFile) if f.name != "plugins"}
    return tables | {f"plugins.{name}": shape for name, shape in built_ins().items()}


def surface():
    yield from _python(akash_ext)
    yield from _python(akash_ext.testing)
    for hook in HOOKS:
        yield from _callable(f"hook {hook}", getattr(hookspecs, hook))
    yield from _commands()
    for table, shape in settings().items():
        yield from (f"config {table}.{f.encode_name}" for f in msgspec.structs.fields(shape))
    yield from (f"action {name}" for name in BUILT_IN_ACTIONS)
    yield from (f"source {name}" for name in SOURCES)
    yield from (f"finding {code}" for code in finding_codes())


def _python(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"python {module.__name__}.{name}"
        yield path
        if inspect.isfunction(value):
            yield from _callable(path, value)
        elif typing.get_origin(value) is typing.Literal:
            yield from (f"{path} {choice!r}" for choice in typing.get_args(value))
        elif inspect.isclass(value) and not issubclass(value, Exception):
            yield from _class(path, value)


def _class(path, cls):
    yield from _callable(path, cls)
    for name, member in vars(cls).items():
        if not name.startswith("_") or name in ("__enter__", "__exit__"):
            if inspect.isfunction(member):
                yield from _callable(f"{path}.{name}", member)
            elif isinstance(member, property):
                yield f"{path}.{name}"


def _callable(path, function):
    """A line for each parameter, so that adding an optional one changes no pinned line."""
    yield f"{path}()"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, each in enumerate(parameters):
        place = f"{position}:" if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        yield f"{path}({place}{stars}{each.name}{'' if each.default is each.empty else '=...'})"


def _commands():
    context = click.Context(main)
    for name in main.list_commands(context):
        yield f"command {name}"
        for parameter in main.get_command(context, name).params:
            yield from (f"command {name} {spelling}" for spelling in parameter.opts)


def json_keys(value, path):
    """Every path of keys in a document. What is under `details` and `settings` is a plugin's."""
    if isinstance(value, list):
        for item in value:
            yield from json_keys(item, f"{path}[]")
    elif isinstance(value, dict) and not re.search(r"\.(details|settings)$", path):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from json_keys(item, f"{path}.{key}")


if __name__ == "__main__":
    print("\n".join(sorted(set(surface()))))
