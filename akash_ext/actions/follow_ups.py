"""The stored queue of steps that the host takes after an action, without a plugin's request."""

from collections.abc import Callable, Container, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.actions.delete_dead_pods import unmark_for_recount
from akash_ext.actions.executor import Executor, Run
from akash_ext.actions.job import LOOK_AGAIN, Context, Job, Target
from akash_ext.actions.publish_event import PublishEventJob
from akash_ext.api.facts import Node
from akash_ext.api.findings import Cordon, DeleteDeadPods, Outcome, PublishEvent, plugin_of
from akash_ext.api.helpers import format_time
from akash_ext.clock import earliest
from akash_ext.hooks.tracker import Tracked, Tracker
from akash_ext.kube.api import NODES, tolerate
from akash_ext.kube.store import Store
from akash_ext.labels import AKASH, TOUCH

FOLLOW_UP = "follow-up"
"""The prefix in the store."""
_EVENT_LASTS = timedelta(hours=1)


class FollowUp(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Literal["all-clear", "relabel", "recount"]
    node: str = ""
    namespace: str = ""
    finding: str = ""
    """The id of the closed finding. If it opens again, the follow-up is dropped."""
    event: PublishEvent | None = None
    until: datetime | None = None

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.node or self.finding}/{self.event.key if self.event else ''}"


class _FollowUpJob(Job[Any]):
    delays: ClassVar[tuple[float, ...]] = (0,)
    """Seconds before each attempt. Another follows only after the outcome `unknown`."""

    @property
    def is_needed(self) -> bool:
        return True

    @property
    def ready_since(self) -> object:
        """`None` while the job must wait. When it changes, the attempts start over."""
        return True


class _AllClearJob(PublishEventJob, _FollowUpJob):
    """Replaces an Event whose finding has closed, or the tenant would see it for another hour."""


class _RelabelJob(_FollowUpJob):
    """Touches a node after our cordon, so that the inventory operator labels it again.

    The operator removes its labels from a cordoned node, and no lease's pod is placed without
    them. It looks again only when the node changes. If it starts after the uncordon, as it does
    when it ran on the rebooted node, it would wait 5 minutes for the kubelet's next report.
    """

    # The attempts are limited, since the node may now be on the operator's exclude list.
    delays = (2, 4, 8, 16, 32, 64)
    follow_up = True
    disruptive = waits_for_maintenance = False

    @property
    def summary(self) -> str:
        return f"have the inventory operator label {self.node_name} again"

    @property
    def lane(self) -> str:
        return f"relabel|{self.node_name}"

    @property
    def is_needed(self) -> bool:
        node = self.current_node
        return node is not None and (_is_held_and_cordoned(node) or AKASH not in node.labels)

    @property
    def ready_since(self) -> object:
        node, operator = self.current_node, self.context.world.cluster.inventory_operator
        can_label = node and node.ready and not node.unschedulable
        return operator.running_since if operator and can_label else None

    def perform(self, target: Target) -> Outcome:
        for value in ("true", None):
            with tolerate(404):
                change = {"metadata": {"annotations": {TOUCH: value}}}
                target.kube.patch(NODES.path(name=self.node_name), change)
        return "unknown"


class _RecountJob(_FollowUpJob):
    """Removes our mark from a node once the deletion of its dead pods has paused."""

    # Longer than the time between two batches.
    delays = (1,)
    waits_for_provider = True
    follow_up = True
    disruptive = waits_for_maintenance = False

    @property
    def summary(self) -> str:
        return f"have the inventory operator count the pods of {self.node_name} again"

    @property
    def is_needed(self) -> bool:
        return self.current_node is not None and self.current_node.awaits_recount

    def perform(self, target: Target) -> Outcome:
        unmark_for_recount(target.kube, self.node_name)
        return "worked"

    def simulate(self) -> Outcome:
        return "worked"


class _Schedule(Struct):
    ready_since: object
    due: datetime | None
    attempts: int = 0


class FollowUps:
    def __init__(
        self,
        context: Context,
        store: Store,
        tracker: Tracker,
        executor: Executor,
        plugins: Container[str],
        free_lane: Callable[[Run, datetime], None],
    ) -> None:
        """`plugins` are those in use. `free_lane` lets the planner's next job have the lane."""
        self._context, self._store, self._tracker = context, store, tracker
        self._executor, self._plugins, self._free_lane = executor, plugins, free_lane
        self._queue: dict[str, FollowUp] = store.read(FOLLOW_UP)
        self._schedules: dict[str, _Schedule] = {}

    @property
    def next_due(self) -> datetime | None:
        """The next deadline. Overdue jobs are left out: whatever unblocks them causes a turn."""
        now = self._context.world.clock()
        return earliest(*(s.due for s in self._schedules.values() if s.due and s.due > now))

    def reconcile(self, now: datetime) -> None:
        """Queue what has become necessary, and start what is due. Called on every turn."""
        for follow_up in self._new(now):
            if self._queue.get(follow_up.key) != follow_up:
                self._set(follow_up.key, follow_up)
        # An unknown cluster has no nodes, which must not empty the queue.
        is_known = self._context.world.cluster.knows("kubernetes")
        for key, follow_up in list(self._queue.items()):
            job = self._job(follow_up)
            is_outdated = follow_up.finding in self._tracker.current
            has_expired = follow_up.until is not None and follow_up.until <= now
            if is_outdated or has_expired or (is_known and not job.is_needed):
                self._set(key, None)
            else:
                self._start_if_due(key, job, now)

    def _new(self, now: datetime) -> Iterator[FollowUp]:
        for tracked in self._tracker.take_closed():
            # Turning a plugin off closes its findings, and fixes nothing.
            if tracked.finding.plugin in self._plugins:
                yield from self._all_clears(tracked, now)
        for name, node in self._context.world.cluster.nodes.items():
            if node.awaits_recount:
                yield FollowUp(kind="recount", node=name)
            if node.hold and node.hold.labels and _is_held_and_cordoned(node):
                yield FollowUp(kind="relabel", node=name)

    def _all_clears(self, tracked: Tracked, now: datetime) -> Iterator[FollowUp]:
        for event in tracked.finding.requests:
            if not isinstance(event, PublishEvent) or not event.afterwards:
                continue
            note = f"{event.afterwards} This is as of {format_time(now)}."
            follow_up = FollowUp(
                kind="all-clear",
                namespace=tracked.finding.namespace or "",
                finding=tracked.finding.id,
                event=replace(event, note=note, warning=False, keep_current=True),
                until=now + _EVENT_LASTS,
            )
            published = tracked.progress.get(self._job(follow_up).request_key)
            if published and published.result != "held":
                yield follow_up

    def _job(self, follow_up: FollowUp) -> _FollowUpJob:
        """A follow-up is allowed under the name of the action whose last step it is."""
        context, node = self._context, follow_up.node
        match follow_up.kind:
            case "relabel":
                request = Cordon(reason="its labels have not come back")
                return _RelabelJob(request=request, context=context, node_name=node)
            case "recount":
                return _RecountJob(request=DeleteDeadPods(), context=context, node_name=node)
        assert follow_up.event
        plugin, namespace = plugin_of(follow_up.finding), follow_up.namespace
        return _AllClearJob(
            request=follow_up.event, context=context, plugin=plugin, namespace=namespace
        )

    def _start_if_due(self, key: str, job: _FollowUpJob, now: datetime) -> None:
        running, schedule = self._executor.in_lane(job.lane), self._schedules.get(key)
        # The action that it follows is still under way.
        is_early = running and not running.job.follow_up and running.job.node_name == job.node_name
        if (since := job.ready_since) is None or (is_early and job.node_name):
            self._schedules.pop(key, None)
            return
        if schedule is None or schedule.ready_since != since:
            schedule = _Schedule(since, now + timedelta(seconds=job.delays[0]))
            self._schedules[key] = schedule
        if schedule.due is None or schedule.due > now:
            return
        if not running and not self._executor.guard.refusal(job):
            schedule.due = None
            self._executor.add(Run(job, [], frozenset(), now, partial(self._finish, key, job)))

    def _finish(self, key: str, job: _FollowUpJob, run: Run, now: datetime) -> None:
        self._free_lane(run, now)
        if (schedule := self._schedules.get(key)) is None:
            return
        if isinstance(run.result, BaseException):
            schedule.due = now + LOOK_AGAIN
        elif run.result != "unknown":
            self._set(key, None)
        elif (attempts := schedule.attempts + 1) < len(job.delays):
            schedule.attempts = attempts
            schedule.due = now + timedelta(seconds=job.delays[attempts])

    def _set(self, key: str, follow_up: FollowUp | None) -> None:
        self._schedules.pop(key, None)
        self._queue.pop(key, None)
        if follow_up:
            self._queue[key] = follow_up
        self._store.put(FOLLOW_UP, key, follow_up)


def _is_held_and_cordoned(node: Node) -> bool:
    return node.held and node.unschedulable
