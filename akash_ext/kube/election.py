"""Leader election with a Kubernetes Lease, timed by the monotonic clock alone."""

import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from akash_ext.clock import micro_time, system_time
from akash_ext.config import StateConfig
from akash_ext.errors import Unavailable
from akash_ext.kube.api import LEASES, ApiError, tolerate
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import create_in
from akash_ext.labels import ROLE
from akash_ext.log import log
from akash_ext.threads import keep_trying

NAME = "akash-ext-leader"
_STANDBY_SECONDS = 0.5


class Election:
    def __init__(
        self,
        kube: Kube,
        config: StateConfig,
        on_change: Callable[[], None],
        on_deleted: Callable[[], None],
    ) -> None:
        self.identity = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self.term = 0
        """Rises before we take the lease, unless it is sure that nobody else has had it."""
        self.other_leader: str | None = None
        self.error: str | None = None
        self.tried = False
        """Whether the first attempt is over."""
        self._kube = kube
        self._config = config
        self._on_change = on_change
        self._on_deleted = on_deleted
        self._path = LEASES.path(config.namespace, NAME)
        self._ours: dict[str, Any] | None = None
        self._led_last = False
        self._safe_until = 0.0
        self._rival: tuple[str, float] = ("", 0.0)
        self._told: object = None
        self._lock = threading.Lock()

    def held(self) -> bool:
        """False well before another copy may take over, also if this process was frozen."""
        return time.monotonic() < self._safe_until

    def run(self, stop: threading.Event) -> None:
        def attempt() -> float:
            with self._lock, tolerate(409):
                if not stop.is_set():
                    self._try()
            self._note(None)
            return self._config.lease_seconds / 5 if self._ours else _STANDBY_SECONDS

        keep_trying(stop, attempt, self._note, longest=2)

    def resign(self) -> None:
        """Let a waiting copy take over at once."""
        with self._lock, suppress(Unavailable):
            self._safe_until = 0
            if self._ours:
                self._kube.replace(self._path, self._ours | {"spec": {"holderIdentity": ""}})

    def _note(self, error: Exception | None) -> None:
        self.error, self.tried = str(error) if error else None, True
        if (state := (self.held(), self.term, self.other_leader, self.error)) != self._told:
            self._told = state
            self._on_change()

    def _try(self) -> None:
        if self._ours:
            try:
                return self._claim(self._ours)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                self._ours, self._safe_until = None, 0
        lease = self._kube.find(self._path)
        holder = (lease or {}).get("spec", {}).get("holderIdentity")
        if holder and holder != self.identity and not self._has_lapsed(lease):
            if holder != self.other_leader:
                log().info("standing by", leader=holder)
            self.other_leader, self._led_last = holder, False
            return
        # A renewal can arrive although its answer was lost; then we have led all along.
        # And if the lease was deleted under us, so was the state that a new term would load.
        deleted = lease is None and self._led_last
        if holder != self.identity and not deleted:
            self.term += 1
        self._claim(lease)
        if deleted:
            self._on_deleted()
        log().info("leading", identity=self.identity)

    def _has_lapsed(self, lease: dict[str, Any]) -> bool:
        version = lease["metadata"]["resourceVersion"]
        if version != self._rival[0]:
            self._rival = (version, time.monotonic())
        lasts: int = lease["spec"].get("leaseDurationSeconds", self._config.lease_seconds)
        return time.monotonic() - self._rival[1] > lasts

    def _claim(self, lease: dict[str, Any] | None) -> None:
        began = time.monotonic()
        metadata = lease["metadata"] if lease else {"name": NAME, "labels": {ROLE: "leader"}}
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._config.lease_seconds,
            "renewTime": micro_time(system_time()),
        }
        body, namespace = {"metadata": metadata, "spec": spec}, self._config.namespace
        if lease:
            self._ours = self._kube.replace(self._path, body)
        else:
            self._ours = create_in(self._kube, namespace, LEASES.path(namespace), body)
        self._safe_until = began + self._config.lease_seconds * 2 / 3
        self.other_leader, self._led_last = None, True


def running_leader(kube: Kube, namespace: str) -> str | None:
    """The copy that holds the lease, if it is alive."""
    spec = (kube.find(LEASES.path(namespace, NAME)) or {}).get("spec", {})
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return None
    lasts = timedelta(seconds=spec.get("leaseDurationSeconds", 0))
    alive = datetime.fromisoformat(spec["renewTime"]) + lasts > kube.server_time()
    return str(spec["holderIdentity"]) if alive else None
