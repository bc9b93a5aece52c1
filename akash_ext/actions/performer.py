"""Carrying out the built-in actions in the cluster."""

from collections.abc import Callable

from akash_ext.actions.events import publish_event
from akash_ext.actions.holds import change_hold
from akash_ext.actions.jobs import Job
from akash_ext.actions.recount import mark, unmark, upsets_the_count
from akash_ext.actions.refresh import Refresher
from akash_ext.clock import Clock
from akash_ext.contract.requests import (
    Cordon,
    DeleteDeadPods,
    Outcome,
    PublishEvent,
    RefreshInventory,
)
from akash_ext.facts.pods import Pod
from akash_ext.kube.api import PODS, tolerate
from akash_ext.kube.client import Kube


class ClusterPerformer:
    def __init__(self, kube: Kube, refresher: Refresher, clock: Clock) -> None:
        self._kube = kube
        self._refresher = refresher
        self._clock = clock

    def perform(self, job: Job, still_allowed: Callable[[], None]) -> Outcome:
        request, now = job.request, self._clock()
        if isinstance(request, PublishEvent) and job.namespace:
            return publish_event(self._kube, job.plugin, job.namespace, request, now)
        if isinstance(request, Cordon) and job.node and job.change:
            return change_hold(self._kube, job.node, job.change, request.reason, now)
        if isinstance(request, RefreshInventory):
            return self._refresher.refresh(request)
        if node := job.node and job.node.name:
            if job.is_recount:
                unmark(self._kube, node)
            elif upsets_the_count(job.pods):
                mark(self._kube, node)
        for pod in job.pods:
            still_allowed()
            self._delete(pod)
        # Whether a restart helped shows only in the finding going away.
        return "worked" if isinstance(request, DeleteDeadPods) else "unknown"

    def _delete(self, pod: Pod) -> None:
        # A pod that has ended never starts again, so its uid is all there is to check.
        with tolerate(404, 409):
            self._kube.delete(PODS.path(pod.namespace, pod.name), uid=pod.uid)
