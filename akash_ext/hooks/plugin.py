"""One loaded plugin: its hooks, what it declares, and how its errors are described."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from traceback import walk_tb
from typing import Any, TypeVar

import pluggy
from msgspec.structs import replace

from akash_ext.api import hookspecs
from akash_ext.api.findings import Action, Destination, Poll
from akash_ext.errors import Unavailable
from akash_ext.hooks.timed_calls import Late
from akash_ext.log import log
from akash_ext.sources.readers import SOURCES
from akash_ext.text import describe_crash

D = TypeVar("D", Action, Poll, Destination)
_SHORTEST_POLL = timedelta(seconds=0.05)
_NOT_THE_PLUGIN = {"akash_ext", "pluggy", "msgspec", *sys.stdlib_module_names}


@dataclass
class Plugin:
    """Each plugin has its own pluggy manager, so that results and errors can be attributed."""

    name: str
    version: str | None = None
    built_in: bool = False
    is_default: bool = False
    """The plugin is a built-in or has a built-in's name. Any other's diagnosis outranks its own."""
    enabled: bool = True
    error: str | None = None
    """Why the plugin could not be loaded."""
    implementation: object = None
    hooks: tuple[str, ...] = ()
    actions: Mapping[str, Action] = field(default_factory=dict)
    polls: Mapping[str, Poll] = field(default_factory=dict)
    """The plugin's polls, by source name: `plugin/name`."""
    destinations: Mapping[str, Destination] = field(default_factory=dict)
    """The plugin's destinations, by `plugin/name`."""
    secrets: list[str] = field(default_factory=list, repr=False)
    """The values of its settings that came from the environment."""
    _manager: pluggy.PluginManager = field(
        default_factory=lambda: pluggy.PluginManager(hookspecs.PROJECT), repr=False
    )

    def implements(self, hook: str) -> bool:
        return self.enabled and self.error is None and hook in self.hooks

    def takes(self, hook: str, parameter: str) -> bool:
        return any(parameter in each.argnames for each in self._implementations(hook))

    def register(self, implementation: object) -> None:
        """Register the hooks.

        Raises if one is misspelt or could never be called, or there is none.
        """
        self._manager.add_hookspecs(hookspecs)
        self._manager.register(implementation, name=self.name)
        self._manager.check_pending()
        hooks = tuple(hook for hook in hookspecs.HOOKS if self._implementations(hook))
        if not hooks:
            raise TypeError("it has no hook; is @hookimpl missing?")
        for hook in hooks:
            _check_form(hook, self._implementations(hook))
        actions = self._declared("declare_actions", Action, "run")
        polls = self._declared("declare_sources", Poll, "read")
        self.actions = {a.name: replace(a, run=partial(self._run, a.run)) for a in actions}
        self.polls = {f"{self.name}/{poll.name}": _checked(poll) for poll in polls}
        destinations = self._declared("declare_destinations", Destination, "send")
        self.destinations = {f"{self.name}/{each.name}": each for each in destinations}
        self.implementation, self.hooks = implementation, hooks

    def call(self, hook: str, **arguments: object) -> list[Any]:
        """Call the hook, and return each implementation's result that is not `None`."""
        replies = map(awaited, getattr(self._manager.hook, hook)(**arguments))
        return [reply for reply in replies if reply is not None]

    def ask_reason(self, hook: str, **arguments: object) -> str | None:
        """Call a screening hook, and return its first reason to refuse."""
        for reply in self.call(hook, **arguments):
            if not isinstance(reply, str):
                raise TypeError(f"it returned a {type(reply).__name__}, not a reason")
            if reply:
                return reply
        return None

    def describe(self, error: BaseException) -> str:
        """Describe an error from the plugin's code, without its secrets."""
        if isinstance(error, Late):
            return str(error)
        said = describe_crash(error, self.secrets) + _place(error)
        if (cause := _first_cause(error)) is not error:
            said += f", caused by {describe_crash(cause, self.secrets)}{_place(cause)}"
        return said

    def log_failure(self, hook: str, cause: str, subject: str = "") -> None:
        about = {"subject": subject} if subject else {}
        log().error("plugin failed", plugin=self.name, hook=hook, error=cause, **about)

    def _implementations(self, hook: str) -> list[pluggy.HookImpl]:
        caller: pluggy.HookCaller = getattr(self._manager.hook, hook)
        return caller.get_hookimpls()

    def _declared(self, hook: str, kind: type[D], work: str) -> Iterable[D]:
        declared: dict[str, D] = {}
        for each in (each for reply in self.call(hook) for each in reply):
            if not isinstance(each, kind) or not callable(getattr(each, work)):
                raise TypeError(f"{hook} gave a {type(each).__name__}; it takes {kind.__name__}s")
            if kind is Poll and each.name in declared:
                raise ValueError(f"{hook} gave two polls named {each.name!r}")
            declared[each.name] = each
        return declared.values()

    def _run(self, action: Callable[[Mapping[str, Any]], Any], arguments: Mapping[str, Any]) -> Any:
        try:
            return awaited(action(arguments))
        except BaseException as error:
            raise Unavailable(self.describe(error)) from None


def awaited(reply: Any) -> Any:
    """Await the result of an `async` hook. It runs on its own thread, with its own event loop."""
    if not inspect.iscoroutine(reply):
        return reply
    import asyncio

    return asyncio.run(reply)


def _check_form(hook: str, implementations: list[pluggy.HookImpl]) -> None:
    plain = [each.function for each in implementations if not (each.wrapper or each.hookwrapper)]
    if not plain:
        raise TypeError(f"{hook} has wrapper=True, but a plugin cannot wrap another's hook")
    if any(each.tryfirst or each.trylast for each in implementations):
        raise TypeError(
            f"{hook} has tryfirst or trylast, which have no effect: "
            "plugins are called in the order of their tables in config.toml"
        )
    for function in plain:
        yields_async = inspect.isasyncgenfunction(function)
        yields = yields_async or inspect.isgeneratorfunction(function)
        if yields and hook in ("notify", "heartbeat"):
            raise TypeError(f"{hook} has a yield, so its body would never run")
        may_wait = hook in hookspecs.SENDING_HOOKS
        if yields_async or (inspect.iscoroutinefunction(function) and not may_wait):
            raise TypeError(f"{hook} is async; do I/O in a Poll, an Action or notify")


def _checked(poll: Poll) -> Poll:
    if not re.fullmatch(r"[\w.-]+", poll.name):
        raise ValueError(f"the poll {poll.name!r} needs a name of letters, digits, '-' and '_'")
    if poll.name in SOURCES:
        raise ValueError(f"the poll {poll.name} has the name of one of akash-ext's own sources")
    if not poll.period >= _SHORTEST_POLL:
        raise ValueError(f"the poll {poll.name} is to be read more often than every 0.05 s")
    return poll


def _first_cause(error: BaseException) -> BaseException:
    """Returns the root cause. It stops at `from None`, with which authors hide passwords."""
    chain = [error]
    while True:
        last = chain[-1]
        inner = last.__cause__ if last.__suppress_context__ else last.__context__
        if inner is None or inner in chain:
            return last
        chain.append(inner)


def _place(error: BaseException) -> str:
    """Returns the last line that ran in the plugin's own package, ignoring libraries."""
    frames = [
        (package, f" ({Path(frame.f_code.co_filename).name}, line {line})")
        for frame, line in walk_tb(error.__traceback__)
        if (package := str(frame.f_globals.get("__name__")).partition(".")[0])
        not in _NOT_THE_PLUGIN
    ]
    return next((place for package, place in reversed(frames) if package == frames[0][0]), "")
