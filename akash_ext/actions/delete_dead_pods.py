"""Deleting a node's ended tenant pods, a batch at a time.

From v0.6.9 the inventory operator subtracts a whole core for each deleted pod that asked for a
fraction of one, and then sells CPU that is in use. It counts again whenever the node's allocatable
changes. So the node carries a resource of ours while we delete, and a follow-up removes it. That
mark survives a crash, and where we may not set it, such pods are not deleted.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from akash_ext.actions.budgets import Budget, Budgets
from akash_ext.actions.job import DAY, Job, Refusal, Target
from akash_ext.api.facts import Pod
from akash_ext.api.findings import DeleteDeadPods, Outcome
from akash_ext.api.helpers import counted
from akash_ext.config import Config
from akash_ext.hooks.tracker import Progress
from akash_ext.kube.api import NODES, PODS, tolerate
from akash_ext.kube.permissions import Permission
from akash_ext.labels import RECOUNT

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

# At each recount the operator abandons a watch, and keeps what still arrives on it in memory.
RECOUNTS = Budget(name="recount", limit=24, window=DAY)
_BETWEEN_BATCHES = timedelta(seconds=0.25)
_LOOK_FOR_MORE = timedelta(seconds=5)


class DeleteDeadPodsJob(Job[DeleteDeadPods]):
    settle = _BETWEEN_BATCHES
    # The pods' exits must be stored before the pods are deleted.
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
        return f"delete {counted(len(self._pods), 'dead pod')} on {self.node_name}"

    @property
    def key(self) -> str:
        return f"{self.action}|{self.node_name}"

    @property
    def has_work(self) -> bool:
        return bool(self._pods)

    @property
    def disruptive(self) -> bool:
        return self.has_work

    @property
    def waits_for_provider(self) -> bool:
        return not self.request.only_while_cordoned

    def due_again(self, progress: Progress) -> datetime:
        return progress.at + (_BETWEEN_BATCHES if progress.result == "worked" else _LOOK_FOR_MORE)

    def refusal(self) -> Refusal | None:
        node = self.current_node
        if self.request.only_while_cordoned and not (node and node.unschedulable):
            return Refusal("the node is not cordoned", look_again=True)
        return None

    def spend(self, budgets: Budgets) -> None:
        limit, window = self.context.config.actions.deletes_per_minute, timedelta(minutes=1)
        pace = Budget(name=self.action, limit=limit, window=window, is_pace=True)
        budgets.spend(pace, len(self._pods))
        if (node := self.current_node) and not node.awaits_recount and _needs_recount(self._pods):
            budgets.spend(RECOUNTS)

    def perform(self, target: Target) -> Outcome:
        if _needs_recount(self._pods):
            mark_for_recount(target.kube, self.node_name)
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

    @cached_property
    def _pods(self) -> tuple[Pod, ...]:
        """The batch.

        It is chosen on the loop, so that its history is staged before the job starts.
        """
        config = self.context.config.actions
        most = min(config.delete_batch, config.deletes_per_minute)
        return self.context.world.deletable_pods(self.node_name, most)


def mark_for_recount(kube: "Kube", node: str) -> None:
    _set_mark(kube, node, "1")


def unmark_for_recount(kube: "Kube", node: str) -> None:
    _set_mark(kube, node, None)


def _needs_recount(pods: Iterable[Pod]) -> bool:
    return any(pod.requests.cpu % 1000 for pod in pods)


def _set_mark(kube: "Kube", node: str, amount: str | None) -> None:
    # The kubelet drops from allocatable whatever is not in capacity.
    status = {figure: {RECOUNT: amount} for figure in ("capacity", "allocatable")}
    with tolerate(404):
        kube.patch(NODES.path(name=node) + "/status", {"status": status})
