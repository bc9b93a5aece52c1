"""Making the inventory operator push, by touching one request-less pod of our own."""

import time

from akash_ext.clock import micro_time
from akash_ext.config.schema import Config
from akash_ext.contract.requests import Outcome, RefreshInventory
from akash_ext.errors import Unavailable
from akash_ext.facts.provider import ProviderStatus
from akash_ext.kube.client import PODS, Kube, tolerate
from akash_ext.labels import PREFIX, ROLE
from akash_ext.sources.provider import ProviderSource
from akash_ext.sources.world import World

POD_NAME = "akash-ext-refresh"
_EFFECT_SECONDS = 1.5


class Refresher:
    def __init__(self, kube: Kube, config: Config, world: World, provider: ProviderSource) -> None:
        self._kube = kube
        self._config = config
        self._world = world
        self._provider = provider
        self._path = PODS.path(config.state.namespace, POD_NAME)

    def refresh(self, request: RefreshInventory) -> Outcome:
        before = self._provider.read_now()
        if before is None:
            raise Unavailable("the provider's /status is unknown")
        self._touch(request, [node.name for node in before.nodes if node.name])
        deadline = time.monotonic() + _EFFECT_SECONDS
        while time.monotonic() < deadline:
            if (after := self._provider.read_now()) is None:
                return "unknown"
            if _has_risen(before, after):
                return "worked"
            before = after
            time.sleep(0.03)
        return "no-effect"

    def _touch(self, request: RefreshInventory, inventoried: list[str]) -> None:
        pod = self._kube.find(self._path)
        if pod and request.method == "annotate" and pod["spec"].get("nodeName") in inventoried:
            stamp = {PREFIX + "refreshed": micro_time(self._world.clock())}
            self._kube.patch(self._path, {"metadata": {"annotations": stamp}})
            return
        with tolerate(404):
            self._kube.delete(self._path, at_once=True)
        container = {"name": "idle", "image": self._config.actions.refresh_image}
        self._kube.create(
            PODS.path(self._config.state.namespace),
            {
                "metadata": {"name": POD_NAME, "labels": {ROLE: "refresh"}},
                "spec": {"nodeName": inventoried[0], "containers": [container]},
            },
        )


def _has_risen(before: ProviderStatus, after: ProviderStatus) -> bool:
    """Only a push ever raises what is available."""
    had = {node.name: node.available for node in before.nodes}
    return any((n.available - had.get(n.name, n.available)).floored() for n in after.nodes)
