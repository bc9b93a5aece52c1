"""Pods and the exits of their containers. No field holds text that a tenant's code wrote."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from akash_ext.facts.resources import NOTHING, Resources

Oom = Literal["yes", "maybe", "no"]


class Diagnosis(Struct, frozen=True, kw_only=True, gc=False):
    """What a tenant is told about a failure."""

    cause: str
    side: Literal["tenant", "provider", "unknown"]
    next_step: str


class Exit(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One end of a container, or of a whole pod that was evicted or rejected."""

    id: str
    """The same for one exit however often, and in whichever state, Kubernetes shows it."""
    service: str
    pod: str
    at: datetime
    """`finished_at`, or the nearest known time where no container ran."""
    container: str | None = None
    init: bool = False
    node: str | None = None
    exit_code: int | None = None
    reason: str | None = None
    """The pod's reason (`Evicted`), else the termination's (`OOMKilled`, `Error`)."""
    message: str | None = None
    """What the kubelet said about the pod. Never the container's termination message."""
    signs: tuple[str, ...] = ()
    """Names of known phrases in the container runtime's message, listed in docs/hooks.md."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    restarted_at: datetime | None = None
    restart_count: int = 0
    """The container's count when `restarted_at` was seen, else when the exit was."""
    limits: Resources = NOTHING
    seen_at: datetime | None = None
    """When it entered the history. The two fields from here on are set only there."""
    diagnosis: Diagnosis | None = None

    @property
    def oom(self) -> Oom:
        """137 only means SIGKILL, so nothing but the reason `OOMKilled` is certain."""
        if self.reason == "OOMKilled":
            return "yes"
        return "maybe" if self.exit_code == 137 and self.reason == "Error" else "no"


class Pod(Struct, frozen=True, kw_only=True, gc=False):
    """A pod. The container fields describe its failing container, an init container first."""

    namespace: str
    name: str
    uid: str = ""
    service: str = ""
    """The SDL service; empty outside leases."""
    app: str = ""
    """The label `app.kubernetes.io/name`, else `app`."""
    node: str | None = None
    phase: str = "Running"
    ready: bool = True
    deleting: bool = False
    created_at: datetime | None = None
    controller_kind: str | None = None
    controller_name: str | None = None
    requests: Resources = NOTHING
    limits: Resources = NOTHING
    required_labels: tuple[str, ...] = ()
    """Labels that a node must carry to run it."""
    has_volumes: bool = False
    """It claims a persistent volume, which may tie it to its node."""
    reason: str | None = None
    """The pod's reason, else the termination's, else the waiting one, else the scheduler's."""
    message: str | None = None
    """What the kubelet or the scheduler said about the pod."""
    container: str | None = None
    init: bool = False
    restart_count: int = 0
    waiting_reason: str | None = None
    running_since: datetime | None = None
    exits: tuple[Exit, ...] = ()
    """The exits that its status still shows; the failing container's latest comes last."""

    @property
    def ended(self) -> bool:
        return self.phase in ("Failed", "Succeeded")

    @property
    def last_exit(self) -> Exit | None:
        return self.exits[-1] if self.exits else None
