"""One plugin's pending calls, its running calls, and their failures and metrics."""

from collections import defaultdict
from typing import Any

from msgspec import Struct, field

from akash_ext.api.facts import Source
from akash_ext.api.findings import Metric
from akash_ext.hooks.plugin import Plugin
from akash_ext.hooks.results import Answer
from akash_ext.hooks.timed_calls import TimedCalls
from akash_ext.hooks.tracker import Origin


class Batch(Struct):
    """Calls to one hook that are under way."""

    hook: str
    arguments: dict[Origin, dict[str, Any]]
    unknown: frozenset[Source]
    """The sources that were unknown when the arguments were put together."""
    calls: TimedCalls[Answer]


class PluginQueue(Struct, eq=False):
    plugin: Plugin
    due: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By hook, the subjects that have changed since it was last called for them."""
    batch: Batch | None = None
    slow: set[str] = set()
    """Hooks whose last batch was slow. The loop does not wait for them again."""
    hung: str | None = None
    expected_gpus: dict[Origin, dict[str, int]] = {}
    asked_exits: dict[str, set[str]] = {}
    """By lease, the exits that `diagnose` was asked about, whether or not it answered."""
    _failures: dict[Origin, str] = {}
    _metrics: dict[Origin, list[Metric]] = {}

    @property
    def failure(self) -> str | None:
        """The plugin's current error, if any. Safe to read from any thread."""
        return self.plugin.error or self.hung or next(iter(list(self._failures.values())), None)

    @property
    def metrics(self) -> list[Metric]:
        """The metrics of calls that work.

        A failing call's last value would look like a steady one.
        """
        if self.hung:
            return []
        return [each for given in list(self._metrics.values()) for each in given]

    def is_up_to_date(self, hooks: list[str]) -> bool:
        busy = self.batch is not None and self.batch.hook in hooks
        return not busy and not self.failure and not any(self.due[hook] for hook in hooks)

    def succeed(self, answer: Answer) -> None:
        self._failures.pop(answer.origin, None)
        if answer.metrics:
            self._metrics[answer.origin] = answer.metrics
        else:
            self._metrics.pop(answer.origin, None)
        if answer.expected_gpus:
            self.expected_gpus[answer.origin] = answer.expected_gpus
        else:
            self.expected_gpus.pop(answer.origin, None)

    def fail(self, origin: Origin, cause: str) -> None:
        # One bug can fail a call for each of thousands of leases.
        if origin not in self._failures and cause != self.hung and len(self._failures) < 3:
            self.plugin.log_failure(origin.hook, cause, origin.subject)
        self._failures[origin] = cause
        self._metrics.pop(origin, None)
