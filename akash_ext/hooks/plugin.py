"""One plugin, in a pluggy manager of its own so that results and errors have a name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pluggy

from akash_ext.contract import hookspecs
from akash_ext.contract.requests import Action

HOOKS = (
    "declare_actions",
    "gpu_health",
    "inventory_gate",
    "reservation_release",
    "pod_status",
    "screen_bid",
    "notify",
)


@dataclass
class Plugin:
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
