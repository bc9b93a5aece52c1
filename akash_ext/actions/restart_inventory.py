"""Restarting the inventory operator, by deleting its pod."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property

from akash_ext.actions.budgets import Budget, Budgets
from akash_ext.actions.job import DAY, Job, Refusal, Target
from akash_ext.api.facts import Pod
from akash_ext.api.findings import Outcome, RestartInventory
from akash_ext.config import Config
from akash_ext.kube.api import PODS, tolerate
from akash_ext.kube.permissions import Permission


class RestartInventoryJob(Job[RestartInventory]):
    summary = "restart the inventory operator"
    words = ("Restart", "Restarted the inventory operator")
    needs = (*Job.needs, "provider-workload")
    at_most_once = needs_state_stored = True
    waits_for_provider = True

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        yield Permission("delete", PODS, config.provider.namespace)

    def refusal(self) -> Refusal | None:
        if self._pod and self._pod.ready:
            return None
        return Refusal("the inventory operator has no running pod to restart")

    def spend(self, budgets: Budgets) -> None:
        config = self.context.config.actions
        limit = config.restarts_per_day
        cooldown = timedelta(seconds=config.restart_cooldown_seconds)
        budgets.spend(Budget(name=self.action, limit=limit, window=DAY, cooldown=cooldown))

    def perform(self, target: Target) -> Outcome:
        assert self._pod
        with tolerate(404, 409):
            target.kube.delete(PODS.path(self._pod.namespace, self._pod.name), uid=self._pod.uid)
        # Whether it helped shows only in the finding going away.
        return "unknown"

    @cached_property
    def _pod(self) -> Pod | None:
        """The pod that ran when the job was planned. A pod that replaces it is left alone."""
        return self.context.world.cluster.inventory_operator
