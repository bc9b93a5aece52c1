"""Every live source, read once or followed."""

import threading
from collections.abc import Callable

from akash_ext.config.schema import Config
from akash_ext.kube.client import Kube
from akash_ext.sources.kubernetes import KubernetesSources
from akash_ext.sources.provider import ProviderSource
from akash_ext.sources.provider_log import ProviderLogSource
from akash_ext.sources.world import World
from akash_ext.threads import attempt


class LiveSources:
    def __init__(self, kube: Kube, config: Config, world: World) -> None:
        self.kubernetes = KubernetesSources(kube, config, world)
        self.provider = ProviderSource(config.provider, kube, world)
        self.provider_log = ProviderLogSource(config.provider, kube, world, self.provider)

    def read_once(self) -> None:
        # Side by side, so that a cluster that does not answer costs one time-out and not seven.
        readers = [watch.read_once for watch in self.kubernetes.watches]
        for reading in [attempt("read", read) for read in (*readers, self._read_provider)]:
            reading.result()

    @property
    def followers(self) -> list[Callable[[threading.Event], None]]:
        """Each runs until the event is set."""
        watches = [watch.follow for watch in self.kubernetes.watches]
        return [*watches, self.provider.follow, self.provider_log.follow]

    def _read_provider(self) -> None:
        self.provider.read_now()
        self.provider.close()
        self.provider_log.read_once()
