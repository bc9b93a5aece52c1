"""Having the inventory operator label a node again after our cordon.

The operator takes its labels off a cordoned node, and no lease's pod is placed without them. It
looks again only when the node changes. So one that starts after the lift, as it does when it ran on
the rebooted node, would wait for the kubelet's next report: 5 minutes, which a lease does not have.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from akash_ext.actions.executor import Executor, Run
from akash_ext.actions.job import Context, Job, Target
from akash_ext.api.findings import Cordon, Outcome
from akash_ext.clock import earliest
from akash_ext.config import Config
from akash_ext.kube.api import NODES, tolerate
from akash_ext.kube.permissions import Permission
from akash_ext.labels import AKASH, TOUCH

# They come to an end, since the node may have been put in the operator's exclude list.
_WAITS = [timedelta(seconds=seconds) for seconds in (2, 4, 8, 16, 32, 64)]


class RelabelJob(Job[Cordon]):
    """The last step of a lift, and allowed as that is."""

    follow_up = True
    disruptive = waits_for_maintenance = is_screened = False

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        yield Permission("patch", NODES)

    @property
    def summary(self) -> str:
        return f"have the inventory operator label {self.node_name} again"

    @property
    def lane(self) -> str:
        return f"relabel|{self.node_name}"

    def perform(self, target: Target) -> Outcome:
        for value in ("true", None):
            with tolerate(404):
                change = {"metadata": {"annotations": {TOUCH: value}}}
                target.kube.patch(NODES.path(name=self.node_name), change)
        return "unknown"


@dataclass
class _Owed:
    operator_since: datetime | None = None
    tries: int = 0
    due: datetime | None = None


class Relabels:
    """Touches each node that was under our cordon, until it has its labels back."""

    def __init__(self, context: Context, executor: Executor) -> None:
        self._context = context
        self._executor = executor
        self._owed: dict[str, _Owed] = {}
        self._left_out: set[str] = set()
        """Without labels while open, so not for a cordon of ours."""

    @property
    def next_due(self) -> datetime | None:
        return earliest(*(owed.due for owed in self._owed.values()))

    def reconcile(self, now: datetime) -> None:
        cluster = self._context.world.cluster
        since = cluster.inventory_operator.running_since if cluster.inventory_operator else None
        before, self._owed = self._owed, {}
        for name, node in cluster.nodes.items():
            is_open = node.ready and not node.unschedulable
            if node.unschedulable and node.held and name not in self._left_out:
                self._owed[name] = _Owed()
            elif AKASH in node.labels:
                self._left_out.discard(name)
            elif owed := before.get(name):
                can_label = since and is_open
                goes_on = can_label and owed.operator_since == since
                self._owed[name] = owed = owed if goes_on else _Owed(since)
                if can_label and owed.tries < len(_WAITS):
                    self._touch_if_due(name, owed, now)
            elif is_open:
                self._left_out.add(name)

    def _touch_if_due(self, name: str, owed: _Owed, now: datetime) -> None:
        if owed.due and owed.due <= now:
            owed.due = None
            request = Cordon(reason="its labels have not come back")
            job = RelabelJob(request=request, context=self._context, node_name=name)
            if not self._executor.in_lane(job.lane) and not self._executor.guard.refusal(job):
                self._executor.add(Run(job, [], frozenset(), now))
                owed.tries += 1
        if owed.tries < len(_WAITS):
            # The earlier of the two, in case the clock was set back.
            owed.due = earliest(owed.due, now + _WAITS[owed.tries])
