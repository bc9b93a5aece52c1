"""The source `chain`: finds the RPC node, and has it polled."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from akash_ext.config import Config
from akash_ext.errors import InputError, Waiting
from akash_ext.kube.permissions import Permission
from akash_ext.sources.provider.workload import ChainSettings, chain_settings
from akash_ext.sources.reader import Reader
from akash_ext.sources.world import World

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

_LOOK_FOR_NODE_SECONDS, _LOOK_AT_SETTINGS_SECONDS = 0.25, 5


class ChainReader(Reader):
    names = ("chain",)

    def __init__(self, kube: "Kube", config: Config, world: World) -> None:
        super().__init__(kube, config, world)
        # Not absent, or a restart would close the findings that depend on the chain.
        if config.chain.url != "off":
            world.set_source("chain", "unknown", Waiting())

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        """`WorkloadReader` reads the node's address."""
        return iter(())

    def read_once(self) -> None:
        """Nothing can be read before the provider's settings are."""

    def read_rest(self) -> None:
        with self._polling(self._settings(), lambda _seconds: True) as poll:
            poll()

    def follow(self, stop: threading.Event) -> None:
        while self.config.chain.url != "off" and not stop.wait(_LOOK_FOR_NODE_SECONDS):
            if self._can_begin():
                self._follow_node(self._settings(), stop)

    def _follow_node(self, settings: ChainSettings, stop: threading.Event) -> None:
        """Polls until the settings change, which also ends a long back-off."""

        def wait(seconds: float) -> bool:
            end = time.monotonic() + seconds
            while not stop.is_set() and settings == self._settings():
                if (left := end - time.monotonic()) <= 0:
                    return False
                stop.wait(min(left, _LOOK_AT_SETTINGS_SECONDS))
            return True

        with self._polling(settings, wait) as poll:
            while not wait(poll()):
                pass

    def _can_begin(self) -> bool:
        """Whether the provider's settings and the leases' namespaces are as known as they get."""
        world = self.world
        needs_no_settings = bool(self.config.chain.url) and not world.is_waiting(
            "provider-workload"
        )
        return world.leases.listed and (world.provider_settings is not None or needs_no_settings)

    def _settings(self) -> ChainSettings:
        return chain_settings(self.world.provider_settings or {}, self.config.chain)

    @contextmanager
    def _polling(
        self, settings: ChainSettings, wait: Callable[[float], bool]
    ) -> Iterator[Callable[[], float]]:
        """Yields a function that reads one round, and returns the seconds until the next."""
        if not settings.url:
            yield lambda: self._without_node(None)
            return
        # Imported late: checking a saved file needs neither HTTP nor protobuf.
        from akash_ext.sources.chain.poller import ChainPoller
        from akash_ext.sources.chain.rpc import Rpc

        config = self.config.chain
        try:
            rpc = Rpc(
                settings.url, self.config.provider.namespace, self.kube, config.timeout_seconds
            )
        except InputError as error:
            cause = str(error)
            yield lambda: self._without_node(cause)
            return
        with closing(rpc):
            yield ChainPoller(rpc, settings, config, self.world, wait).poll

    def _without_node(self, problem: str | None) -> float:
        with self.world.lock:
            self.world.set_source("chain", "unknown" if problem else "absent", problem)
            self.world.update(chain=None)
        return math.inf
