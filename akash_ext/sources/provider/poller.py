"""Polls `/status` seldom and `/v1/inventory` often, and publishes them as a consistent pair.

The provider keeps every request to its gateway in memory until it restarts
(akash-network/support#658), so reads of `/status` are rate limited. The inventory operator has no
such gateway.
"""

import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import Generic, TypeVar

from msgspec import Struct

from akash_ext.api.facts import ProviderStatus
from akash_ext.config import ProviderConfig
from akash_ext.errors import InputError, Unavailable, Waiting
from akash_ext.kube.client import Kube
from akash_ext.rates import TokenBucket, backoff
from akash_ext.sources.provider.bids import OpenBids
from akash_ext.sources.provider.http import (
    Endpoint,
    ProviderHttp,
    inventory_endpoint,
    status_endpoint,
)
from akash_ext.sources.provider.status import decode_inventory, decode_status
from akash_ext.sources.world import World

T = TypeVar("T")
_READS_TO_AGREE = 3
# The pause also gives a change of the inventory time to reach the provider.
_SHORTEST_PAUSE_SECONDS = 0.05
# With the default of 30 s, this allows 8,660 reads of `/status` a day.
_READS_PER_PERIOD, _BURST = 3, 20


def read_allowance(period: float, clock: Callable[[], float] = time.monotonic) -> TokenBucket:
    return TokenBucket(_READS_PER_PERIOD / period, _BURST, clock)


class _Feed(Struct, Generic[T]):
    endpoint: Endpoint
    decode: Callable[[bytes], T]
    document: bytes | None = None
    fact: T | None = None
    error: str | None = None

    def read(self, http: ProviderHttp) -> bool:
        """Returns whether the fact changed."""
        before = self.fact
        try:
            if (document := http.fetch(self.endpoint)) != self.document:
                self.fact, self.document = self.decode(document), document
            self.error = None
        except (Unavailable, InputError) as error:
            self.error = str(error)
        return self.fact != before


class Poller:
    def __init__(self, config: ProviderConfig, kube: Kube, world: World) -> None:
        self._config = config
        self._world = world
        self._http = ProviderHttp(config, kube)
        self._status = _Feed(status_endpoint(config), decode_status)
        self._inventory = _Feed(inventory_endpoint(config), decode_inventory)
        self._allowance = read_allowance(config.status_seconds)
        self._open_bids = OpenBids()
        self._status_due = 0.0
        self._status_failures = 0
        self._reading = threading.Lock()
        self._woken = threading.Event()
        for name in ("provider", "inventory"):
            world.set_source(name, "unknown", Waiting())

    @property
    def status_document(self) -> bytes | None:
        """The raw body of the latest `/status`, or `None` if a read has failed since."""
        return None if self._status.error else self._status.document

    def read_now(self) -> ProviderStatus | None:
        """Reads and publishes both. Returns `None` if `/status` is unknown or rate limited."""
        with self._reading:
            if not self._allowance.take():
                self._status_due = 0
                return None
            # Set this first, so that a `read_soon` during the read causes another read.
            self._status_due = time.monotonic() + self._config.status_seconds
            began = self._world.clock()
            self._read_pair()
            status = self._status.fact
            error = self._status.error or _error_if_empty(status)
            self._status_failures = self._status_failures + 1 if error else 0
            if error:
                retry = backoff(
                    self._status_failures,
                    first=0.25,
                    longest=self._config.status_seconds,
                    jitter=True,
                )
                self._status_due = min(self._status_due, time.monotonic() + retry)
            self._publish(error, began)
            return None if error else status

    def read_soon(self) -> None:
        """Makes the polling thread read `/status` as soon as the rate limit allows."""
        self._status_due = 0
        self._woken.set()

    def follow(self, stop: threading.Event) -> None:
        failures = 0
        while not stop.is_set():
            self._woken.clear()
            if self._seconds_to_status() > 0:
                self._poll_inventory()
            else:
                self.read_now()
            failures = failures + 1 if self._inventory.error else 0
            pause = max(
                self._config.poll_seconds,
                backoff(failures, first=0.25, longest=5, jitter=True) if failures else 0,
            )
            stop.wait(_SHORTEST_PAUSE_SECONDS)
            self._woken.wait(min(pause - _SHORTEST_PAUSE_SECONDS, self._seconds_to_status()))
        self.close()

    def close(self) -> None:
        self._http.close()

    def _seconds_to_status(self) -> float:
        with self._reading:
            return max(self._status_due - time.monotonic(), self._allowance.seconds_until())

    def _read_pair(self) -> None:
        """Reads `/status` between two equal inventories, so that the pair is consistent."""
        self._inventory.read(self._http)
        for attempt in range(1, _READS_TO_AGREE + 1):
            self._status.read(self._http)
            if self._inventory.error or not self._inventory.read(self._http):
                return
            if attempt == _READS_TO_AGREE or not self._allowance.take():
                break
        self._status_due = 0

    def _poll_inventory(self) -> None:
        """Reads the inventory. A change waits for the next `/status`, unless that is unknown."""
        with self._reading:
            if self._inventory.read(self._http):
                self._status_due = 0
            paired = self._inventory.fact == self._world.cluster.inventory
            if paired or self._inventory.error or self._status_failures:
                self._publish_inventory()

    def _publish(self, error: str | None, began: datetime) -> None:
        world, status = self._world, self._status.fact
        with world.lock:
            if error:
                world.set_source("provider", "unknown", error)
            self._publish_inventory()
            world.update(status=status)
            if status and not error:
                bids = self._open_bids.settled(world.cluster, status, began)
                world.update(bids=bids, status_read_at=began)
                world.set_source("provider", "ok")

    def _publish_inventory(self) -> None:
        world, error = self._world, self._inventory.error
        with world.lock:
            world.set_source("inventory", "unknown" if error else "ok", error)
            if not error:
                world.update(inventory=self._inventory.fact)


def _error_if_empty(status: ProviderStatus | None) -> str | None:
    """Returns an error for an empty `/status`, which is how a lost inventory operator shows."""
    if status and status.ready and status.nodes:
        return None
    return "/status lists no nodes: the provider has no snapshot, or every node is left out"
