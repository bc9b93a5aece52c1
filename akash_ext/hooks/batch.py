"""A run of calls to one hook of one plugin, on a thread that the loop need not wait for."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.results import Answer, read_results
from akash_ext.text import describe_crash
from akash_ext.threads import spawn


@dataclass
class Call:
    subject: str
    arguments: Mapping[str, object]
    answer: Answer | None = None
    error: str | None = None
    """With neither this nor an answer, the call was never made."""


class Batch:
    def __init__(
        self,
        plugin: Plugin,
        hook: str,
        calls: list[Call],
        *,
        unknown: frozenset[str],
        timeout: float,
        on_done: Callable[[], None],
    ) -> None:
        self.hook = hook
        self.calls = calls
        self.unknown = unknown
        """The sources that were unknown when the arguments were put together."""
        self.done = threading.Event()
        self.seconds = 0.0
        self.awaited = True
        """Cleared by the loop when it goes on; only then is `on_done` needed to bring it back."""
        self._plugin = plugin
        self._timeout = timeout
        self._on_done = on_done
        self._call_began = time.monotonic()
        spawn(plugin.name, self._run)

    @property
    def hung(self) -> bool:
        return not self.done.is_set() and time.monotonic() - self._call_began > self._timeout

    @property
    def lateness(self) -> str:
        return f"it did not answer within {self._timeout:g} s"

    def _run(self) -> None:
        began = time.monotonic()
        for call in self.calls:
            self._call_began = time.monotonic()
            try:
                given = self._plugin.call(self.hook, **call.arguments)
                call.answer = read_results(given, self._plugin)
            except BaseException as error:
                call.error = describe_crash(error)
            if self.hung:
                # What it and the calls after it would judge is out of date by now.
                call.answer, call.error = None, self.lateness
                break
        self.seconds = time.monotonic() - began
        self.done.set()
        if not self.awaited:
            self._on_done()
