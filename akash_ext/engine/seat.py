"""One plugin's place in the loop: what it is owed, what it is working on, how it has failed."""

from collections import defaultdict
from dataclasses import dataclass, field

from akash_ext.hooks.batch import Batch
from akash_ext.hooks.plugin import Plugin
from akash_ext.log import log
from akash_ext.state.records import Origin


@dataclass
class Seat:
    plugin: Plugin
    owed: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By hook, the subjects that have changed since it was last called for them."""
    batch: Batch | None = None
    slow: set[str] = field(default_factory=set)
    """Hooks whose last batch outlasted the loop's patience, which is not spent on them again."""
    failures: dict[Origin, str] = field(default_factory=dict)
    hung: str | None = None

    @property
    def failure(self) -> str | None:
        """Safe to read from any thread."""
        return self.plugin.error or self.hung or next(iter(list(self.failures.values())), None)

    def is_up_to_date(self, hooks: tuple[str, ...]) -> bool:
        busy = self.batch is not None and self.batch.hook in hooks
        return not busy and not self.failure and not any(self.owed[hook] for hook in hooks)

    def fail(self, origin: Origin, cause: str) -> None:
        # One bug can fail a call for each of thousands of leases.
        if origin not in self.failures and cause != self.hung and len(self.failures) < 3:
            self.log_failure(origin.hook, cause, origin.subject)
        self.failures[origin] = cause

    def log_failure(self, hook: str, cause: str, subject: str = "") -> None:
        about = {"subject": subject} if subject else {}
        log().error("plugin failed", plugin=self.plugin.name, hook=hook, error=cause, **about)
