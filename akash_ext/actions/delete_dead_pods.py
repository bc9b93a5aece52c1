"""Deleting a node's ended tenant pods, a batch at a time."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property

from akash_ext.actions.budgets import Budget, Budgets
from akash_ext.actions.job import Job, Refusal, Target
from akash_ext.actions.recount import RECOUNTS, mark, upsets_the_count
from akash_ext.api.facts import Node, Pod
from akash_ext.api.findings import DeleteDeadPods, Outcome
from akash_ext.config import Config
from akash_ext.hooks.tracker import Progress
from akash_ext.kube.api import NODES, PODS, tolerate
from akash_ext.kube.permissions import Permission

_BETWEEN_BATCHES = timedelta(seconds=0.25)
_LOOK_FOR_MORE = timedelta(seconds=5)


class DeleteDeadPodsJob(Job[DeleteDeadPods]):
    settle = _BETWEEN_BATCHES
    # The pods' history must outlive them.
    needs_state_stored = True

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        yield Permission("patch", NODES, subresource="status")
        yield Permission("delete", PODS)

    @property
    def words(self) -> tuple[str, str]:
        return "Deleting dead pods", f"Deleted dead pods on {self.node_name}"

    @property
    def summary(self) -> str:
        count = len(self._pods)
        return f"delete {count} dead pod{'s' * (count != 1)} on {self.node_name}"

    @property
    def key(self) -> str:
        return f"{self.action}|{self.node_name}"

    @property
    def has_work(self) -> bool:
        return bool(self._pods)

    @property
    def disruptive(self) -> bool:
        return self.has_work

    def due_again(self, progress: Progress) -> datetime:
        return progress.at + (_BETWEEN_BATCHES if progress.result == "worked" else _LOOK_FOR_MORE)

    def refusal(self) -> Refusal | None:
        if not self.request.only_while_cordoned:
            return self._unless_provider_stopped()
        if self._node and self._node.unschedulable:
            return None
        return Refusal("the node is not cordoned", look_again=True)

    def spend(self, budgets: Budgets) -> None:
        limit, window = self.context.config.actions.deletes_per_minute, timedelta(minutes=1)
        pace = Budget(name=self.action, limit=limit, window=window, is_pace=True)
        budgets.spend(pace, len(self._pods))
        if (node := self._node) and not node.awaits_recount and upsets_the_count(self._pods):
            budgets.spend(RECOUNTS)

    def perform(self, target: Target) -> Outcome:
        if upsets_the_count(self._pods):
            mark(target.kube, self.node_name)
        for pod in self._pods:
            target.recheck()
            # A pod that has ended never starts again, so its uid is all there is to check.
            with tolerate(404, 409):
                target.kube.delete(PODS.path(pod.namespace, pod.name), uid=pod.uid)
        return "worked"

    def simulate(self) -> Outcome:
        for pod in self._pods:
            self.context.world.remove_pod(pod)
        return "worked"

    @property
    def _node(self) -> Node | None:
        return self.context.world.cluster.nodes.get(self.node_name)

    @cached_property
    def _pods(self) -> tuple[Pod, ...]:
        """Chosen on the loop, so that their history is staged before the job starts."""
        config = self.context.config.actions
        most = min(config.delete_batch, config.deletes_per_minute)
        return self.context.world.deletable_pods(self.node_name, most)
