"""Leader election with a Kubernetes Lease, timed by the monotonic clock alone.

The Lease also names the owner of the stored state. Only the owner's replicas take part in the
election, so that a script with another configuration cannot become leader during a rollout.
"""

import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

from akash_ext.clock import micro_time, system_time
from akash_ext.config import StateConfig
from akash_ext.errors import Unavailable
from akash_ext.kube.api import LEASES, ApiError, tolerate
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import create_in
from akash_ext.labels import OWNER, ROLE
from akash_ext.log import log
from akash_ext.threads import keep_trying

NAME = "akash-ext-leader"
_STANDBY_SECONDS = 0.5
Owner = Literal["chart", "run", "script"]
_OWNERS = {"chart": "the Helm chart", "run": "`akash-ext run`", "script": "an embedding script"}
_OLDER_RELEASE = "an older release"
"""Stands for release 0.1, which names no owner: the chart's controller, or an old script."""
# In Lease durations without a change. The owner's own standby takes over after one.
_ABANDONED, _OLDER_RELEASE_GONE = 2, 20


class Candidate(Struct, frozen=True):
    kind: Owner
    takes_over: bool = False
    """Whether it becomes the owner at start-up, and again when the owner has stopped leading."""


class Election:
    def __init__(
        self,
        kube: Kube,
        config: StateConfig,
        candidate: Candidate,
        on_change: Callable[[], None],
        on_deleted: Callable[[], None],
    ) -> None:
        self.identity = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self.term = 0
        """Incremented before we acquire the Lease, unless no other replica can have held it."""
        self.other_leader: str | None = None
        self.error: str | None = None
        self.tried = False
        """Whether the first attempt is over."""
        self._kube = kube
        self._config = config
        self._candidate = candidate
        self._owner: str | None = None
        """Kept when the Lease is deleted, so that an observer stays one."""
        self._on_change = on_change
        self._on_deleted = on_deleted
        self._path = LEASES.path(config.namespace, NAME)
        self._own_lease: dict[str, Any] | None = None
        self._was_leader = False
        self._safe_until = 0.0
        self._last_seen: tuple[str, float] = ("", 0.0)
        self._last_state: object = None
        self._lock = threading.Lock()

    @property
    def other_owner(self) -> str | None:
        """The owner of the stored state in words, if that makes this process an observer."""
        if self._owner in (None, self._candidate.kind):
            return None
        return _OWNERS.get(self._owner or "", self._owner)

    def held(self) -> bool:
        """Returns whether this replica is the leader.

        It turns false well before another replica may take over, even if this process was frozen.
        """
        return time.monotonic() < self._safe_until

    def run(self, stop: threading.Event) -> None:
        def attempt() -> float:
            with self._lock, tolerate(409):
                if not stop.is_set():
                    self._acquire_or_renew()
            self._record_attempt(None)
            return self._config.lease_seconds / 5 if self._own_lease else _STANDBY_SECONDS

        keep_trying(stop, attempt, self._record_attempt, longest=2)

    def resign(self) -> None:
        """Releases the Lease, so that a standby replica takes over at once."""
        with self._lock, suppress(Unavailable):
            self._safe_until = 0
            if self._own_lease:
                self._release(self._own_lease)

    def _release(self, lease: dict[str, Any]) -> None:
        self._kube.replace(self._path, lease | {"spec": {"holderIdentity": ""}})

    def _follow_owner(self, lease: dict[str, Any] | None) -> Any:
        """Records the Lease's owner, or takes ownership. Returns the Lease as it is now."""
        us, before, seen = self._candidate, self.other_owner, self._last_seen[0]
        idle = self._unchanged_for(lease) / self._config.lease_seconds
        named = (lease["metadata"].get("annotations") or {}).get(OWNER) if lease else None
        owner = named or self._owner
        was_renewed = (
            lease and lease["spec"].get("holderIdentity") and seen not in ("", self._last_seen[0])
        )
        if not owner and was_renewed and us.kind == "script":
            owner = _OLDER_RELEASE
        elif owner == _OLDER_RELEASE and idle > _OLDER_RELEASE_GONE:
            owner = None
        if us.takes_over and named != us.kind and (not self._owner or idle > _ABANDONED):
            owner = us.kind
            if lease:
                # A leader sees this at its next renewal, and releases the Lease.
                metadata = self._as_owner(lease["metadata"])
                lease = self._kube.replace(self._path, lease | {"metadata": metadata})
        self._owner = owner
        if self.other_owner and self.other_owner != before:
            log().warning("only observing: the stored state has another owner", owner=owner)
        return lease

    def _as_owner(self, metadata: dict[str, Any]) -> dict[str, Any]:
        annotations = (metadata.get("annotations") or {}) | {OWNER: self._candidate.kind}
        return metadata | {"annotations": annotations}

    def _record_attempt(self, error: Exception | None) -> None:
        self.error, self.tried = str(error) if error else None, True
        state = (self.held(), self.term, self.other_leader, self.other_owner, self.error)
        if state != self._last_state:
            self._last_state = state
            self._on_change()

    def _acquire_or_renew(self) -> None:
        if self._own_lease:
            try:
                return self._write_lease(self._own_lease)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                self._own_lease, self._safe_until = None, 0
        lease = self._follow_owner(self._kube.find(self._path))
        holder = (lease or {}).get("spec", {}).get("holderIdentity")
        leader = holder if holder and not self._has_expired(lease) else None
        if leader == self.identity and self.other_owner:
            self._release(lease)
            leader = None
        if self.other_owner or leader not in (None, self.identity):
            if leader != self.other_leader and not self.other_owner:
                log().info("standing by", leader=leader)
            self.other_leader, self._was_leader = leader, False
            return
        # A renewal can succeed although its reply was lost; then we were the leader all along. If
        # the Lease was deleted, so was the state that a new term would load.
        deleted = lease is None and self._was_leader
        if holder != self.identity and not deleted:
            self.term += 1
        self._write_lease(lease)
        if deleted:
            self._on_deleted()
        log().info("leading", identity=self.identity)

    def _has_expired(self, lease: dict[str, Any]) -> bool:
        lasts: int = lease["spec"].get("leaseDurationSeconds", self._config.lease_seconds)
        return self._unchanged_for(lease) > lasts

    def _unchanged_for(self, lease: dict[str, Any] | None) -> float:
        version = lease["metadata"]["resourceVersion"] if lease else "missing"
        if version != self._last_seen[0]:
            self._last_seen = (version, time.monotonic())
        return time.monotonic() - self._last_seen[1]

    def _write_lease(self, lease: dict[str, Any] | None) -> None:
        began = time.monotonic()
        metadata = lease["metadata"] if lease else {"name": NAME, "labels": {ROLE: "leader"}}
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._config.lease_seconds,
            "renewTime": micro_time(system_time()),
        }
        body = {"metadata": self._as_owner(metadata), "spec": spec}
        namespace = self._config.namespace
        if lease:
            self._own_lease = self._kube.replace(self._path, body)
        else:
            self._own_lease = create_in(self._kube, namespace, LEASES.path(namespace), body)
        self._safe_until = began + self._config.lease_seconds * 2 / 3
        self.other_leader, self._was_leader, self._owner = None, True, self._candidate.kind


def running_leader(kube: Kube, namespace: str) -> str | None:
    """Returns the identity of the leader, or `None` if its Lease has expired."""
    spec = (kube.find(LEASES.path(namespace, NAME)) or {}).get("spec", {})
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return None
    lasts = timedelta(seconds=spec.get("leaseDurationSeconds", 0))
    alive = datetime.fromisoformat(spec["renewTime"]) + lasts > kube.server_time()
    return str(spec["holderIdentity"]) if alive else None


def renewing_leader(kube: Kube, namespace: str) -> str | None:
    """Returns `running_leader` after waiting until the Lease is renewed or expires.

    `helm uninstall` takes the controller's permissions away before it can release its Lease.
    """
    path = LEASES.path(namespace, NAME)
    first = kube.find(path)
    while (leader := running_leader(kube, namespace)) and kube.find(path) == first:
        time.sleep(_STANDBY_SECONDS)
    return leader and running_leader(kube, namespace)
