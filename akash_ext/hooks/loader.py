"""Loads the plugins that `config.toml` enables: installed, passed by a script, or in a file."""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache, lru_cache, partial
from importlib.machinery import SourceFileLoader
from importlib.metadata import Distribution, EntryPoint, distribution, entry_points
from importlib.util import module_from_spec, spec_from_loader
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import Struct, inspect
from msgspec.structs import replace

from akash_ext.api.findings import BUILT_IN_ACTIONS, HOST
from akash_ext.api.hookspecs import PROJECT
from akash_ext.config import Config
from akash_ext.config_reader import bare_type, convert_table, types_by_key
from akash_ext.errors import ConfigError
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.timed_calls import Late, TimedCalls
from akash_ext.log import log
from akash_ext.text import hide, suggestion

_DISTRIBUTION = "akash-ext"
# A first import on a small, busy node can take far longer than a hook may.
_IMPORT_TIMEOUTS = 3
# A built-in does not hang, and must not be left out because its node is busy after a boot.
_BUILT_IN_SECONDS = 3600
# Similarity above which a name counts as a typo. `gpu-heat` stays below it.
_MISSPELT = 0.9
_FILE = re.compile(r"\A(.+\.py)(?::(\w+))?\Z")
# In the name of a package's plugin that is refused for having a built-in's name. Nobody enabled it.
_CLAIMED_BY = "@"
_PART_OF_URL = re.compile(r"[^/:@?&=]{6,}")
_numbers = count(1)


def load_plugins(
    config: Config, given: Mapping[str, object], *, installed_too: bool = True
) -> list[Plugin]:
    """Returns every plugin that is installed, passed in or in a file, enabled or not.

    They come in the order of their tables, then in the order given. A given plugin replaces an
    installed one of the same name. A configuration error raises `ConfigError`. A broken plugin is
    marked and logged.
    """
    installed = _installed() if installed_too else {}
    for name in _not_found(config, config.plugins, [*installed, *given]):
        hint = suggestion(name, [*installed, *given])
        if "file" in config.plugins[name]:
            hint = 'file must be like "my_plugin.py" or "my_plugin.py:Class"'
        raise ConfigError(f"{config.origin}: plugins.{name}: no such plugin is installed; {hint}")
    plugins: list[Plugin] = []
    for name in dict.fromkeys((*config.plugins, *given, *sorted(installed))):
        if name in given:
            plugins.append(_load_uninstalled(config, name, partial(given.get, name)))
        elif name in installed:
            plugins += _load_installed(config, name, installed[name])
        else:
            load = partial(_load_file, config, name)
            plugins.append(_load_uninstalled(config, name, load, "file"))
    for plugin in plugins:
        plugin.is_default = plugin.name in _built_in_names()
    _check_allowed_actions(config, plugins)
    return plugins


def require_loaded(config: Config, plugins: Iterable[Plugin]) -> None:
    """Raise `ConfigError` for an enabled plugin that failed to load, so that a rollout stops."""
    for plugin in plugins:
        if plugin.enabled and plugin.error and _CLAIMED_BY not in plugin.name:
            raise ConfigError(
                f"{config.origin}: plugins.{plugin.name}: it failed to load: {plugin.error}. "
                "Fix it, or set enabled = false in its table."
            )


def without_wrappers_plugins(
    config: Config, given: Collection[str] = ()
) -> tuple[Config, list[str]]:
    """Returns the config without the plugins that only a script supplies, and their names.

    A misspelt name stays in, so that it is reported.
    """
    installed, allow = list(_installed()), config.actions.allow
    with_actions = (action.partition("/")[0] for action in allow if "/" in action)
    absent = [
        name
        for name in _not_found(config, dict.fromkeys((*config.plugins, *with_actions)), installed)
        if name in given
        or not get_close_matches(name.lower().replace("_", "-"), installed, cutoff=_MISSPELT)
    ]
    tables = {name: table for name, table in config.plugins.items() if name not in absent}
    allow = tuple(action for action in allow if action.partition("/")[0] not in absent)
    return replace(config, plugins=tables, actions=replace(config.actions, allow=allow)), absent


def _installed() -> dict[str, list[EntryPoint]]:
    installed: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=PROJECT):
        installed.setdefault(point.name, []).append(point)
    return installed


@cache
def _built_in_names() -> set[str]:
    return distribution(_DISTRIBUTION).entry_points.select(group=PROJECT).names


def _not_found(config: Config, names: Iterable[str], known: Collection[str]) -> list[str]:
    return [name for name in names if name not in known and not _names_a_file(config, name)]


def _load_uninstalled(
    config: Config, name: str, load: Callable[[], object], *host_keys: str
) -> Plugin:
    """Load a plugin that a script passed in, or that is in a file. It is enabled by default."""
    plugin = Plugin(name, enabled=_is_enabled(config, name, default=True))
    if plugin.enabled:
        _build(config, plugin, load, *host_keys)
    return plugin


def _load_installed(config: Config, name: str, points: list[EntryPoint]) -> Iterator[Plugin]:
    ours = [point for point in points if _package(point.dist)[0] == _DISTRIBUTION]
    point = (ours or points)[0]
    plugin = Plugin(
        name,
        version=_package(point.dist)[1],
        built_in=bool(ours),
        enabled=_is_enabled(config, name, default=bool(ours)),
    )
    targets = sorted({point.value for point in ours or points})
    if plugin.enabled and len(targets) > 1:
        _fail(plugin, f"several packages claim this name: {', '.join(targets)}")
    elif plugin.enabled or plugin.built_in:
        _build(config, plugin, point.load)
    yield plugin
    # A third-party package cannot replace a built-in by taking its name.
    for other, version in (_package(each.dist) for each in points if ours and each not in ours):
        refused = Plugin(f"{name}{_CLAIMED_BY}{other}", version=version)
        _fail(refused, f"{name} is built in; rename the entry point of {other}, or remove it")
        yield refused


@lru_cache(maxsize=8)
def _package(dist: Distribution | None) -> tuple[str, str | None]:
    """Returns the package's name and version. Cached, since each read parses its metadata."""
    return (dist.name, dist.version) if dist else ("", None)


def _is_enabled(config: Config, name: str, default: bool) -> bool:
    table = config.plugins.get(name, {})
    enabled = table.get("enabled", default)
    if not isinstance(enabled, bool):
        raise ConfigError(f"{config.origin}: plugins.{name}.enabled: expected true or false")
    if not enabled and table and "enabled" not in table:
        raise ConfigError(
            f"{config.origin}: plugins.{name}: it has settings but no 'enabled' key "
            f"(found {', '.join(map(repr, table))}); add enabled = true or enabled = false"
        )
    return enabled


def _build(config: Config, plugin: Plugin, load: Callable[[], object], *host_keys: str) -> None:
    """Load and register the plugin. `enabled` and `host_keys` in its table are not its settings."""
    if plugin.name == HOST or "/" in plugin.name or "|" in plugin.name:
        _fail(plugin, f"a plugin's name must not be {HOST!r} or contain '/' or '|'")
        return

    def register() -> None:
        plugin.register(_configured(config, plugin, load(), ["enabled", *host_keys]))

    seconds = _IMPORT_TIMEOUTS * config.hooks.timeout_seconds
    if plugin.built_in:
        seconds = _BUILT_IN_SECONDS
    error = TimedCalls(plugin.name, [register], seconds).reply()
    if isinstance(error, ConfigError):
        raise error
    if isinstance(error, Late):
        _fail(plugin, f"it did not finish loading within {seconds:g} s")
    elif error:
        _fail(plugin, plugin.describe(error))


class _NoSettings(Struct):
    pass


def _configured(config: Config, plugin: Plugin, target: object, host_keys: list[str]) -> object:
    """Build the plugin from a module, an object or a class, and from its table."""
    is_class = isinstance(target, type)
    has_settings = is_class and (issubclass(target, Struct) or dataclasses.is_dataclass(target))  # type: ignore[arg-type]
    shape: Any = target if has_settings else _NoSettings
    at = f"plugins.{plugin.name}"
    table = {k: v for k, v in config.plugins.get(plugin.name, {}).items() if k not in host_keys}
    table = _filled(table, inspect.type_info(shape), f"{config.origin}: {at}", plugin.secrets)
    try:
        built = convert_table(table, shape, config.origin, at, also=host_keys)
    except ConfigError as error:
        raise ConfigError(hide(str(error), plugin.secrets)) from None
    return built if has_settings else target() if isinstance(target, type) else target


def _filled(value: Any, shape: inspect.Type, at: str, secrets: list[str]) -> Any:
    """Replace each `{ env = "NAME" }` with the secret that it stands for.

    That is done only where text is expected, since labels may have a key `env` too.
    """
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


def _fail(plugin: Plugin, cause: str) -> None:
    plugin.error = cause
    log().error("plugin failed to load", plugin=plugin.name, error=cause)


def _check_allowed_actions(config: Config, plugins: list[Plugin]) -> None:
    valid = [*BUILT_IN_ACTIONS, *(f"{p.name}/{name}" for p in plugins for name in p.actions)]
    # What a plugin that is off or broken would declare cannot be known.
    unread = {plugin.name for plugin in plugins if plugin.implementation is None or plugin.error}
    for action in config.actions.allow:
        if action not in valid and action.partition("/")[0] not in unread:
            hint = suggestion(action, valid)
            raise ConfigError(f"{config.origin}: actions.allow: unknown action {action!r}; {hint}")


def _names_a_file(config: Config, name: str) -> bool:
    """Whether `file` names a plugin's source. A script's plugin may use that key for a log."""
    setting = config.plugins.get(name, {}).get("file")
    return isinstance(setting, str) and bool(_FILE.match(setting))


def _load_file(config: Config, name: str) -> object:
    """Load `x.py:Class`, or from `x.py` the module's own hooks or its only class with hooks."""
    at = f"{config.origin}: plugins.{name}.file"
    file, wanted = _FILE.findall(config.plugins[name]["file"])[0]
    if not (path := Path(config.folder, file)).is_file():
        raise ConfigError(f"{at}: there is no file {path}")
    module = _run(path)
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module.__name__ and _has_hooks(value)
    }
    if wanted and not hasattr(module, wanted):
        raise ConfigError(f"{at}: {file} has no {wanted}; {suggestion(wanted, classes)}")
    if wanted:
        return getattr(module, wanted)
    if len(classes) + _has_hooks(module) > 1:
        named = " or ".join(f'"{file}:{each}"' for each in classes)
        raise ConfigError(f"{at}: it holds several plugins; write {named}")
    return next(iter(classes.values()), module)


def _run(path: Path) -> ModuleType:
    # Use a unique module name, so that a file called json.py replaces nothing.
    name = f"akash_ext_file_{next(_numbers)}"
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec
    # Dataclasses and the types of settings are looked up there.
    sys.modules[name] = module = module_from_spec(spec)
    # Compile the source directly: bytecode would be left beside the config, and could be stale.
    exec(loader.source_to_code(path.read_bytes(), path), vars(module))
    return module


def _has_hooks(holder: object) -> bool:
    members = (getattr(holder, name, None) for name in dir(holder))
    return any(isinstance(getattr(each, f"{PROJECT}_impl", None), dict) for each in members)
