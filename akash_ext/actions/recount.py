"""Making the inventory operator count a node's pods anew once we have deleted some.

From v0.6.9 it subtracts a whole core for each deleted pod that asked for a fraction of one, and
then sells CPU that is in use. It lists the pods again whenever the node's allocatable changes. So
the node carries a resource of ours while we delete, and loses it afterwards. Being on the node,
the mark outlasts a crash; and where we may not set it, such pods are not deleted.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from akash_ext.actions.budgets import Budget
from akash_ext.actions.executor import Executor, Run
from akash_ext.actions.job import DAY, Context, Job, Refusal, Target
from akash_ext.api.facts import Pod
from akash_ext.api.findings import DeleteDeadPods, Outcome
from akash_ext.config import Config
from akash_ext.kube.api import NODES, tolerate
from akash_ext.kube.permissions import Permission
from akash_ext.labels import RECOUNT

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

# Longer than the time between two batches.
_PAUSE = timedelta(seconds=1)
# Each time that it lists, the operator abandons a watch, and keeps what still arrives on it.
RECOUNTS = Budget(name="recount", limit=24, window=DAY)


def upsets_the_count(pods: Iterable[Pod]) -> bool:
    return any(pod.requests.cpu % 1000 for pod in pods)


def mark(kube: "Kube", node: str) -> None:
    _advertise(kube, node, "1")


def unmark(kube: "Kube", node: str) -> None:
    _advertise(kube, node, None)


def _advertise(kube: "Kube", node: str, amount: str | None) -> None:
    # The kubelet drops from allocatable whatever is not in capacity.
    status = {figure: {RECOUNT: amount} for figure in ("capacity", "allocatable")}
    with tolerate(404):
        kube.patch(NODES.path(name=node) + "/status", {"status": status})


class RecountJob(Job[DeleteDeadPods]):
    """The last step of deleting a node's dead pods. It is allowed, and queues, as they are."""

    follow_up = True
    disruptive = waits_for_maintenance = False

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        yield Permission("patch", NODES, subresource="status")

    @property
    def summary(self) -> str:
        return f"have the inventory operator count the pods of {self.node_name} anew"

    def refusal(self) -> Refusal | None:
        return self._unless_provider_stopped()

    def perform(self, target: Target) -> Outcome:
        unmark(target.kube, self.node_name)
        return "worked"

    def simulate(self) -> Outcome:
        return "worked"


class Recounts:
    """Takes our mark off a node once the deleting of its pods has paused, whatever paused it."""

    def __init__(
        self, context: Context, executor: Executor, on_finish: Callable[[Run, datetime], None]
    ) -> None:
        """`on_finish` lets the next batch have the lane."""
        self._on_finish = on_finish
        self._context = context
        self._executor = executor
        self._due: dict[str, datetime] = {}

    def reconcile(self, now: datetime) -> None:
        """Called on every turn, and a turn comes at least once a second."""
        before, self._due = self._due, {}
        for name, node in self._context.world.cluster.nodes.items():
            if not node.awaits_recount:
                continue
            job = RecountJob(request=DeleteDeadPods(), context=self._context, node_name=name)
            running = self._executor.in_lane(job.lane)
            if running and running.job.node_name == name:
                continue
            # The earlier of the two, in case the clock was set back.
            self._due[name] = due = min(before.get(name, now + _PAUSE), now + _PAUSE)
            if due <= now and not running and not self._executor.guard.refusal(job):
                self._executor.add(Run(job, [], frozenset(), now, self._on_finish))
                del self._due[name]
