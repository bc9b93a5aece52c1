"""Taking our mark off a node once the deleting of its pods has paused, whatever paused it."""

from datetime import datetime, timedelta

from akash_ext.actions.jobs import Job
from akash_ext.actions.workers import Run
from akash_ext.contract.requests import DeleteDeadPods
from akash_ext.engine.courier import Courier
from akash_ext.hooks.loader import HOST
from akash_ext.sources.world import World

# Longer than the time between two batches.
_PAUSE = timedelta(seconds=1)


class Recounts:
    def __init__(self, world: World, courier: Courier) -> None:
        self._world = world
        self._courier = courier
        self._due: dict[str, datetime] = {}

    def reconcile(self, now: datetime) -> None:
        """Called on every turn, and a turn comes at least once a second."""
        workers, before, self._due = self._courier.workers, self._due, {}
        for name, node in self._world.cluster.nodes.items():
            if not node.awaits_recount:
                continue
            job = Job(request=DeleteDeadPods(), plugin=HOST, node=node)
            running = workers.in_lane(job.lane)
            if running and running.job.key == job.key:
                continue
            # The earlier of the two, in case the clock was set back.
            self._due[name] = due = min(before.get(name, now + _PAUSE), now + _PAUSE)
            if due <= now and not running and not self._courier.guard.refusal(job):
                workers.add(Run(job, [], frozenset(), now))
                del self._due[name]
