"""Asking the plugins about an order. Whatever goes wrong, the provider bids."""

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from akash_ext.hooks.plugin import Plugin
from akash_ext.log import log
from akash_ext.text import clip, describe_crash, printable
from akash_ext.threads import attempt

# The price script's wrapper gives up after 1 s.
_PATIENCE_SECONDS = 0.5


class Screen:
    def __init__(self, plugins: Iterable[Plugin]) -> None:
        self._plugins = [plugin for plugin in plugins if plugin.implements("screen_bid")]
        self._calls: dict[str, Future[Any]] = {}
        self.failures: dict[str, str] = {}
        """By plugin, until its next good answer."""

    def refusal(self, arguments_for: Callable[[str], Mapping[str, object]]) -> str | None:
        """The first reason that any plugin gives. Not to be called from two threads at once."""
        # One that still hangs on an earlier order is left out.
        free = [p for p in self._plugins if p.name not in self._calls or self._calls[p.name].done()]
        for plugin in free:
            call = partial(plugin.call, "screen_bid", **arguments_for(plugin.name))
            self._calls[plugin.name] = attempt(plugin.name, call)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        reasons = [self._reason(plugin.name, deadline) for plugin in free]
        return next(filter(None, reasons), None)

    def _reason(self, plugin: str, deadline: float) -> str | None:
        call = self._calls[plugin]
        if not wait([call], max(0, deadline - time.monotonic())).done:
            cause = f"it did not answer within {_PATIENCE_SECONDS:g} s"
        elif error := call.exception():
            cause = describe_crash(error)
        elif not isinstance(reason := call.result(), str | None):
            cause = f"it returned a {type(reason).__name__}, not a reason"
        else:
            self.failures.pop(plugin, None)
            return clip(printable(reason), 500) if reason else None
        if self.failures.get(plugin) != cause:
            log().error("plugin failed", plugin=plugin, hook="screen_bid", error=cause)
        self.failures[plugin] = cause
        return None
