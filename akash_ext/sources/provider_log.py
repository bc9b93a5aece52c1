"""PLACEHOLDER: following the provider's log."""

import threading

from akash_ext.config.schema import ProviderConfig
from akash_ext.kube.client import Kube
from akash_ext.sources.provider import ProviderSource
from akash_ext.sources.world import World


class ProviderLogSource:
    def __init__(
        self, config: ProviderConfig, kube: Kube, world: World, provider: ProviderSource
    ) -> None:
        pass

    def read_once(self) -> None:
        pass

    def follow(self, stop: threading.Event) -> None:
        pass
