"""The source `chain`: finds the RPC node, and has it polled."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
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
        """Yields none, since `WorkloadReader` reads the node's address."""
        return iter(())

    def read_once(self) -> None:
        """Does nothing, since the provider's settings are known only in `read_rest`."""

    def read_rest(self) -> None:
        # A wait that always says "stop" ends the polling after one round.
        self._poll(self._settings(), lambda _seconds: True)

    def follow(self, stop: threading.Event) -> None:
        while self.config.chain.url != "off" and not stop.wait(_LOOK_FOR_NODE_SECONDS):
            if self._can_begin():
                settings = self._settings()
                self._poll(settings, partial(self._wait, settings, stop))

    def _wait(self, settings: ChainSettings, stop: threading.Event, seconds: float) -> bool:
        """Sleeps. Returns true early on `stop` or new settings, even from a long back-off."""
        end = time.monotonic() + seconds
        while not stop.is_set() and settings == self._settings():
            if (left := end - time.monotonic()) <= 0:
                return False
            stop.wait(min(left, _LOOK_AT_SETTINGS_SECONDS))
        return True

    def _can_begin(self) -> bool:
        """Returns whether the first reads of the leases and the provider's settings are over."""
        world = self.world
        has_own_url = bool(self.config.chain.url)
        needs_no_settings = has_own_url and not world.is_waiting("provider-workload")
        return world.leases.listed and (world.provider_settings is not None or needs_no_settings)

    def _settings(self) -> ChainSettings:
        return chain_settings(self.world.provider_settings or {}, self.config.chain)

    def _poll(self, settings: ChainSettings, wait: Callable[[float], bool]) -> None:
        """Polls the node in rounds, until `wait` returns true."""
        if not settings.url:
            return self._idle_without_node(None, wait)
        # Imported late: checking a saved file needs neither HTTP nor protobuf.
        from akash_ext.sources.chain.poller import ChainPoller
        from akash_ext.sources.chain.rpc import Rpc

        config, namespace = self.config.chain, self.config.provider.namespace
        try:
            rpc = Rpc(settings.url, namespace, self.kube, config.timeout_seconds)
        except InputError as error:
            return self._idle_without_node(str(error), wait)
        with closing(rpc):
            poller = ChainPoller(rpc, settings, config, self.world, wait)
            while not wait(poller.poll()):
                pass

    def _idle_without_node(self, problem: str | None, wait: Callable[[float], bool]) -> None:
        with self.world.lock:
            self.world.set_source("chain", "unknown" if problem else "absent", problem)
            self.world.update(chain=None)
        wait(math.inf)
