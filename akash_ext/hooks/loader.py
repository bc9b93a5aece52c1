"""Choosing plugins by the tables of `config.toml`, and building each from its settings."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy
from msgspec import Struct

from akash_ext import hookspecs
from akash_ext.config import Config
from akash_ext.config_reader import convert_table
from akash_ext.errors import ConfigError
from akash_ext.findings import BUILT_IN_ACTIONS, HOST, Action
from akash_ext.hooks.timed_calls import Late, TimedCalls
from akash_ext.hookspecs import HOOKS, PROJECT
from akash_ext.log import log
from akash_ext.text import describe_crash, suggestion

_DISTRIBUTION = "akash-ext"
# A first import on a small, busy node can take far longer than a hook may.
_IMPORT_TIMEOUTS = 3


@dataclass
class Plugin:
    """One plugin, in a pluggy manager of its own so that results and errors have a name."""

    name: str
    version: str | None = None
    built_in: bool = False
    enabled: bool = True
    error: str | None = None
    """Why it could not be loaded."""
    implementation: object = None
    hooks: tuple[str, ...] = ()
    actions: Mapping[str, Action] = field(default_factory=dict)
    _manager: pluggy.PluginManager = field(
        default_factory=lambda: pluggy.PluginManager(hookspecs.PROJECT), repr=False
    )

    def implements(self, hook: str) -> bool:
        return self.enabled and self.error is None and hook in self.hooks

    def register(self, implementation: object) -> None:
        """Raises if a hook or one of its parameters is misspelt, or there is no hook at all."""
        self._manager.add_hookspecs(hookspecs)
        self._manager.register(implementation, name=self.name)
        self._manager.check_pending()
        found = {caller.name for caller in self._manager.get_hookcallers(implementation) or ()}
        if not found:
            raise TypeError("it has no hook; is @hookimpl missing?")
        self.implementation = implementation
        self.hooks = tuple(hook for hook in HOOKS if hook in found)
        self.actions = _by_name(self.call("declare_actions") or ())

    def call(self, hook: str, **arguments: object) -> Any:
        results = getattr(self._manager.hook, hook)(**arguments)
        return results[0] if results else None


def _by_name(actions: Iterable[object]) -> dict[str, Action]:
    declared = {}
    for action in actions:
        if not isinstance(action, Action) or not callable(action.run):
            raise TypeError(f"declare_actions gave a {type(action).__name__}, not an Action")
        declared[action.name] = action
    return declared


class _NoSettings(Struct):
    pass


def load_plugins(
    config: Config, given: Mapping[str, object], *, installed_too: bool = True
) -> list[Plugin]:
    """Every installed or given plugin, enabled or not. A given one replaces its namesake.

    A mistake in the configuration raises `ConfigError`; a broken plugin is marked and logged.
    """
    installed: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=PROJECT) if installed_too else ():
        installed.setdefault(point.name, []).append(point)
    names = sorted({*installed, *given})
    for name in config.plugins:
        if name not in names:
            hint = suggestion(name, names)
            raise ConfigError(
                f"{config.origin}: plugins.{name}: no such plugin is installed; {hint}"
            )
    plugins = [
        _load_given(config, name, given[name])
        if name in given
        else _load_installed(config, name, installed[name])
        for name in names
    ]
    _check_allowed_actions(config, plugins)
    return plugins


def _load_given(config: Config, name: str, target: object) -> Plugin:
    plugin = Plugin(name, enabled=_is_enabled(config, name, default=True))
    if plugin.enabled:
        _build(config, plugin, lambda: target)
    return plugin


def _load_installed(config: Config, name: str, points: list[EntryPoint]) -> Plugin:
    # A stranger's package cannot take a built-in's place by taking its name.
    ours = [point for point in points if point.dist and point.dist.name == _DISTRIBUTION]
    point = (ours or points)[0]
    plugin = Plugin(
        name,
        version=point.dist.version if point.dist else None,
        built_in=bool(ours),
        enabled=_is_enabled(config, name, default=bool(ours)),
    )
    targets = sorted({point.value for point in ours or points})
    if plugin.enabled and len(targets) > 1:
        _fail(plugin, f"several packages claim this name: {', '.join(targets)}")
    elif plugin.enabled or plugin.built_in:
        _build(config, plugin, point.load)
    return plugin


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


def _build(config: Config, plugin: Plugin, find: Callable[[], object]) -> None:
    if plugin.name == HOST or "/" in plugin.name or "|" in plugin.name:
        _fail(plugin, f"a plugin's name must not be {HOST!r} or contain '/' or '|'")
        return

    def load() -> None:
        plugin.register(_configured(config, plugin, find()))

    seconds = _IMPORT_TIMEOUTS * max(config.hooks.timeout_seconds, 5 if plugin.built_in else 0)
    error = TimedCalls(plugin.name, [load], seconds).reply()
    if isinstance(error, ConfigError):
        raise error
    if isinstance(error, Late):
        _fail(plugin, f"it did not finish loading within {seconds:g} s")
    elif error:
        _fail(plugin, describe_crash(error))


def _configured(config: Config, plugin: Plugin, target: object) -> object:
    table: dict[str, Any] = dict(config.plugins.get(plugin.name, {}))
    table.pop("enabled", None)
    at = f"plugins.{plugin.name}"
    if isinstance(target, type) and (
        issubclass(target, Struct) or dataclasses.is_dataclass(target)
    ):
        return convert_table(table, target, config.origin, at, also=["enabled"])
    convert_table(table, _NoSettings, config.origin, at, also=["enabled"])
    return target() if isinstance(target, type) else target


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
