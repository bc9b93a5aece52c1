"""Makes the inventory operator push a snapshot, and checks in the log or `/status` that it did."""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from math import ceil
from typing import TYPE_CHECKING, Any

from akash_ext.actions.budgets import Budget, Budgets
from akash_ext.actions.job import Job, Target
from akash_ext.api.facts import NOTHING, ProviderStatus, Resources
from akash_ext.api.findings import Outcome, RefreshInventory
from akash_ext.clock import Clock, micro_time
from akash_ext.config import Config
from akash_ext.errors import Unavailable
from akash_ext.kube.api import PODS, tolerate
from akash_ext.kube.permissions import Permission
from akash_ext.labels import PREFIX, ROLE
from akash_ext.sources.provider.reader import ProviderReader

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

POD_NAME = "akash-ext-refresh"
_NOBODY = 65534
# Seconds before each read. A push has no timer on its way, so it usually shows in the first.
_PAUSES = (0.05, 0.2, 0.55)


class RefreshInventoryJob(Job[RefreshInventory]):
    waits_for_maintenance = False
    waits_for_provider = True
    disruptive = False
    needs = (*Job.needs, "provider-workload")

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        ours = config.state.namespace
        # RBAC cannot tie `create` to a name.
        yield Permission("create", PODS, ours)
        yield from (Permission(verb, PODS, ours, POD_NAME) for verb in ("get", "patch", "delete"))

    @property
    def words(self) -> tuple[str, str]:
        return "Refresh", "Refreshed the inventory"

    @property
    def summary(self) -> str:
        return f"refresh the inventory ({self.request.method} our pod)"

    @property
    def request_key(self) -> str:
        return f"{self.action}:{self.request.method}:{self.request.key}"

    def spend(self, budgets: Budgets) -> None:
        # A short window, so that a burst cannot use up a minute's worth and then starve.
        per_minute = self.context.config.actions.refreshes_per_minute
        burst = ceil(per_minute / 12)
        window = timedelta(minutes=burst / per_minute)
        budgets.spend(Budget(name=self.action, limit=burst, window=window, is_pace=True))

    def perform(self, target: Target) -> Outcome:
        world, pushed = self.context.world, target.provider.log.pushed
        cluster, orders = world.cluster, self._orders_taken()
        if (before := cluster.status) is None or not cluster.knows("provider"):
            raise Unavailable("the provider's /status is unknown")
        pushed.clear()
        pod = RefreshPod(target.kube, self.context.config, world.clock)
        touch = pod.annotate if self.request.method == "annotate" else pod.create_and_delete
        touch(self._inventoried(before))
        # A log that has just shown a dropped reservation is live, so no line means no push.
        if cluster.dropped:
            return "worked" if pushed.wait(sum(_PAUSES)) else "no-effect"
        outcome = self._watch(before, target.provider)
        # An order can take what the push gave back, and drop it again, between two reads.
        return "unknown" if outcome == "no-effect" and self._orders_taken() != orders else outcome

    def _watch(self, before: ProviderStatus, provider: ProviderReader) -> Outcome:
        outcome: Outcome = "no-effect"
        for pause in _PAUSES:
            time.sleep(pause)
            if (after := provider.poller.read_now()) is None:
                return "unknown"
            if shows_a_push(before, after):
                return "worked"
            if after != before:
                before, outcome = after, "unknown"
            # More reads would settle nothing, and a newer leak may be waiting for its refresh.
            if outcome == "unknown" and pause > _PAUSES[0]:
                break
        return outcome

    def _inventoried(self, status: ProviderStatus) -> list[str]:
        """Returns the nodes whose pods make the inventory operator push, the healthiest first."""
        cluster = self.context.world.cluster
        # The provider's list may be the very thing that is out of date.
        listed = cluster.inventory.nodes if cluster.inventory else status.nodes
        nodes = [node for each in listed if (node := cluster.nodes.get(each.name or ""))]
        nodes.sort(key=lambda node: not node.takes_pods)
        if names := [n.name for n in nodes if n.name and n.ready and not n.unschedulable]:
            return names
        raise Unavailable("no node of the inventory is Ready and schedulable in this cluster")

    def _orders_taken(self) -> object:
        """Returns a value that changes with each reservation in the bids or in the log."""
        cluster = self.context.world.cluster
        reserved = (order.reserved_at for order in cluster.orders if order.reserved_at)
        return cluster.bids and cluster.bids[-1].at, max(reserved, default=None)


def shows_a_push(before: ProviderStatus, after: ProviderStatus) -> bool:
    """Whether capacity was added between two reads. Orders only move or lose it; a push adds it."""
    if _sizes(before) != _sizes(after):
        return True
    had = {node.name: node.available for node in before.nodes}
    if any((node.available - had[node.name]).floored() for node in after.nodes):
        return True
    return bool((_in_all(after) - _in_all(before)).floored())


def _sizes(status: ProviderStatus) -> dict[str | None, Resources | None]:
    return {node.name: node.allocatable for node in status.nodes}


def _in_all(status: ProviderStatus) -> Resources:
    available = (node.available for node in status.nodes)
    return sum((*available, *(each.on_nodes for each in status.pending)), NOTHING)


class RefreshPod:
    """The one pod that a refresh touches. It never runs, and its name is fixed."""

    def __init__(self, kube: "Kube", config: Config, clock: Clock) -> None:
        self._kube = kube
        self._clock = clock
        self._namespace = config.state.namespace
        self._image = config.actions.refresh_image
        self._path = PODS.path(self._namespace, POD_NAME)

    def annotate(self, nodes: Sequence[str]) -> None:
        """Annotate the pod. If it is not on one of these nodes, create it on the first."""
        pod = self._kube.find(self._path)
        if pod and pod["spec"].get("nodeName") in nodes:
            stamp = {PREFIX + "refreshed": micro_time(self._clock())}
            self._kube.patch(self._path, {"metadata": {"annotations": stamp}})
        else:
            self._replace(pod, nodes[0])

    def create_and_delete(self, nodes: Sequence[str]) -> None:
        self._delete(self._replace(self._kube.find(self._path), nodes[0]))

    def _replace(self, pod: Any, node: str) -> Any:
        if pod:
            self._delete(pod)
        return self._kube.create(PODS.path(self._namespace), self._manifest(node))

    def _delete(self, pod: Any) -> None:
        # The inventory operator rounds its CPU count whenever a pod with requests is deleted.
        if any(each.get("resources", {}).get("requests") for each in pod["spec"]["containers"]):
            raise Unavailable(
                f"a LimitRange or webhook gave the pod {self._namespace}/{POD_NAME} resource "
                "requests; exempt it, then delete the pod"
            )
        with tolerate(404, 409):
            self._kube.delete(self._path, uid=pod["metadata"]["uid"], at_once=True)

    def _manifest(self, node: str) -> dict[str, Any]:
        container = {
            "name": "idle",
            "image": self._image,
            "imagePullPolicy": "Never",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        spec = {
            "nodeName": node,
            # No node has this label, so the kubelet rejects the pod before it builds a sandbox.
            "nodeSelector": {PREFIX + "no-such-node": "true"},
            "containers": [container],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _NOBODY,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        return {"metadata": {"name": POD_NAME, "labels": {ROLE: "refresh"}}, "spec": spec}
