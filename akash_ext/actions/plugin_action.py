"""Running an action that a plugin has declared."""

from typing import get_args

from akash_ext.actions.budgets import Budget, Budgets
from akash_ext.actions.job import DAY, Job, Target, digest
from akash_ext.api.findings import Outcome, PluginAction


class PluginActionJob(Job[PluginAction]):
    at_most_once = needs_state_stored = True

    @property
    def words(self) -> tuple[str, str]:
        return self.action, f"Ran {self.action}"

    @property
    def summary(self) -> str:
        return f"run {self.action}"

    @property
    def request_key(self) -> str:
        return f"{self.action}:{digest(self.request.arguments)}"

    def spend(self, budgets: Budgets) -> None:
        own = self.context.declared[self.action]
        budgets.spend(
            Budget(name=self.action, limit=own.per_day, window=DAY, cooldown=own.cooldown)
        )

    def perform(self, target: Target | None = None) -> Outcome:
        outcome = self.context.declared[self.action].run(self.request.arguments)
        if outcome not in get_args(Outcome):
            raise TypeError(f"it answered with none of {get_args(Outcome)}")
        return outcome

    def simulate(self) -> Outcome:
        """Run the action in a `Replay` too, since it is what the plugin's author is testing."""
        return self.perform()
