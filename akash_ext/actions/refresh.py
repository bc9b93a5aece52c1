"""Making the inventory operator push, and seeing in the log or `/status` whether it did."""

import time

from akash_ext.actions.refresh_pod import RefreshPod
from akash_ext.config.schema import Config
from akash_ext.contract.requests import Outcome, RefreshInventory
from akash_ext.errors import Unavailable
from akash_ext.facts.provider import ProviderStatus
from akash_ext.facts.resources import NOTHING, Resources
from akash_ext.kube.client import Kube
from akash_ext.sources.live import LiveSources
from akash_ext.sources.open_bids import amounts_on_nodes
from akash_ext.sources.world import World

# Seconds before each read. A push has no timer on its way, so it usually shows in the first.
_PAUSES = (0.05, 0.2, 0.55)


class Refresher:
    def __init__(self, kube: Kube, config: Config, world: World, sources: LiveSources) -> None:
        self._pod = RefreshPod(kube, config, world.clock)
        self._world = world
        self._provider = sources.provider
        self._pushed = sources.provider_log.pushed

    def refresh(self, request: RefreshInventory) -> Outcome:
        cluster, orders = self._world.cluster, self._orders_taken()
        if (before := cluster.status) is None or not cluster.knows("provider"):
            raise Unavailable("the provider's /status is unknown")
        self._pushed.clear()
        touch = self._pod.annotate if request.method == "annotate" else self._pod.create_and_delete
        touch(self._inventoried(before))
        # A log that has just told of a drop is not stalled, so its silence is an answer too.
        if cluster.dropped:
            return "worked" if self._pushed.wait(sum(_PAUSES)) else "no-effect"
        outcome = self._watch(before)
        # An order can take what the push gave back, and drop it again, between two reads.
        return "unknown" if outcome == "no-effect" and self._orders_taken() != orders else outcome

    def _watch(self, before: ProviderStatus) -> Outcome:
        outcome: Outcome = "no-effect"
        for pause in _PAUSES:
            time.sleep(pause)
            if (after := self._provider.read_now()) is None:
                return "unknown"
            if shows_a_push(before, after):
                return "worked"
            if after != before:
                before, outcome = after, "unknown"
            # More reads would settle nothing, and a newer ghost is waiting for its refresh.
            if outcome == "unknown" and pause > _PAUSES[0]:
                break
        return outcome

    def _inventoried(self, status: ProviderStatus) -> list[str]:
        """The nodes whose pods make the operator push, the soundest first."""
        cluster = self._world.cluster
        # The provider's list may be the very thing that is out of date.
        listed = cluster.inventory.nodes if cluster.inventory else status.nodes
        nodes = [node for each in listed if (node := cluster.nodes.get(each.name or ""))]
        nodes.sort(key=lambda node: not node.takes_pods)
        if names := [n.name for n in nodes if n.name and n.ready and not n.unschedulable]:
            return names
        raise Unavailable("no node of the inventory is Ready and schedulable in this cluster")

    def _orders_taken(self) -> object:
        """Changes with each reservation that the price script or the log tells of."""
        cluster = self._world.cluster
        reserved = (order.reserved_at for order in cluster.orders if order.reserved_at)
        return cluster.bids and cluster.bids[-1].at, max(reserved, default=None)


def shows_a_push(before: ProviderStatus, after: ProviderStatus) -> bool:
    """Orders move capacity from available to pending and then lose it. Only a push adds any."""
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
    return sum((*available, *map(amounts_on_nodes, status.pending)), NOTHING)
