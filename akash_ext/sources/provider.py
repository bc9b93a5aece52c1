"""Polling `/status` and `/v1/inventory`, as a pair since plugins compare them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from akash_ext.backoff import backoff
from akash_ext.config.schema import ProviderConfig
from akash_ext.decode.provider import decode_inventory, decode_status
from akash_ext.errors import InputError, Unavailable
from akash_ext.facts.provider import ProviderStatus
from akash_ext.kube.client import Kube
from akash_ext.sources.kubernetes import WAITING
from akash_ext.sources.open_bids import OpenBids
from akash_ext.sources.provider_http import (
    Endpoint,
    ProviderHttp,
    inventory_endpoint,
    status_endpoint,
)
from akash_ext.sources.world import World

T = TypeVar("T")
_READS_TO_AGREE = 3
# Orders come from strangers, and a flood of them must not become a flood of reads.
_SHORTEST_PAUSE_SECONDS = 0.05


@dataclass
class _Feed(Generic[T]):
    endpoint: Endpoint
    decode: Callable[[bytes], T]
    document: bytes | None = None
    fact: T | None = None
    error: str | None = None

    def read(self, http: ProviderHttp) -> bool:
        """Gives whether the fact changed."""
        before = self.fact
        try:
            if (document := http.fetch(self.endpoint)) != self.document:
                self.fact, self.document = self.decode(document), document
            self.error = None
        except (Unavailable, InputError) as error:
            self.error = str(error)
        return self.fact != before


class ProviderSource:
    def __init__(self, config: ProviderConfig, kube: Kube, world: World) -> None:
        self._config = config
        self._world = world
        self._http = ProviderHttp(config, kube)
        self._status = _Feed(status_endpoint(config), decode_status)
        self._inventory = _Feed(inventory_endpoint(config), decode_inventory)
        self._open_bids = OpenBids()
        self._reading = threading.Lock()
        self._wanted = threading.Event()
        for name in ("provider", "inventory"):
            world.set_source(name, "unknown", WAITING)

    @property
    def status_document(self) -> bytes | None:
        """The provider's latest answer as it came, unless reading it has failed since."""
        return None if self._status.error else self._status.document

    def read_now(self) -> ProviderStatus | None:
        """Read both and tell the world. Gives the status, or `None` if it is unknown."""
        with self._reading:
            began = self._world.clock()
            # A change that falls between the two reads would look like a disagreement.
            for _ in range(_READS_TO_AGREE):
                changed = [feed.read(self._http) for feed in (self._inventory, self._status)]
                if not any(changed) or self._status.error or self._inventory.error:
                    break
            status = self._status.fact
            errors = {
                "provider": self._status.error or _emptiness(status),
                "inventory": self._inventory.error,
            }
            with self._world.lock:
                for name in filter(errors.get, errors):
                    self._world.set_source(name, "unknown", errors[name])
                self._world.update(status=status, inventory=self._inventory.fact)
                if status and not errors["provider"]:
                    bids = self._open_bids.settled(self._world.cluster, status, began)
                    self._world.update(bids=bids)
                for name, error in errors.items():
                    self._world.set_source(name, "unknown" if error else "ok", error)
            return None if errors["provider"] else status

    def read_soon(self) -> None:
        """Have the polling thread read now instead of at its next turn."""
        self._wanted.set()

    def follow(self, stop: threading.Event) -> None:
        failures = 0
        while not stop.is_set():
            self._wanted.clear()
            self.read_now()
            failures = failures + 1 if self._status.error and self._inventory.error else 0
            pause = self._config.poll_seconds
            pause = max(pause, backoff(failures, longest=5)) if failures else pause
            stop.wait(_SHORTEST_PAUSE_SECONDS)
            self._wanted.wait(pause - _SHORTEST_PAUSE_SECONDS)
        self.close()

    def close(self) -> None:
        self._http.close()


def _emptiness(status: ProviderStatus | None) -> str | None:
    """A provider that has lost its inventory operator shows an empty cluster, not an error."""
    if status and status.ready and status.nodes:
        return None
    return "/status lists no nodes: the provider has no snapshot, or every node is left out"
