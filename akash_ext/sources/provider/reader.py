"""The provider's documents and its log, which are read together."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from akash_ext.config import Config
from akash_ext.kube.api import PODS
from akash_ext.kube.permissions import Permission
from akash_ext.sources.reader import Reader
from akash_ext.sources.world import World
from akash_ext.threads import spawn_worker

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube


class ProviderReader(Reader):
    names = ("provider", "inventory", "provider-log")

    def __init__(self, kube: "Kube", config: Config, world: World) -> None:
        # Imported late: checking a saved file needs `names`, but no HTTP library.
        from akash_ext.sources.provider.live_log import LiveLog
        from akash_ext.sources.provider.poller import Poller

        super().__init__(kube, config, world)
        self.poller = Poller(config.provider, kube, world)
        self.log = LiveLog(config.provider, kube, world, self.poller)

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        if (provider := config.provider).follow_log:
            yield Permission("get", PODS, provider.namespace, f"{provider.name}-0", "log")

    def read_once(self) -> None:
        self.poller.read_now()
        self.poller.close()
        self.log.read_once()

    def read_rest(self) -> None:
        self.log.read_last_error()

    def follow(self, stop: threading.Event) -> None:
        spawn_worker("poller", self.poller.follow, stop)
        spawn_worker("provider log", self.log.follow, stop)
        stop.wait()
        # Wake the poller, which may be in a long sleep, so that it stops.
        self.poller.read_soon()
