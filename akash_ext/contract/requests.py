"""What a finding may ask for. Requests are plain data; only the guard turns one into an action."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

Outcome = Literal["worked", "no-effect", "unknown"]
"""An action's answer. After `unknown`, a finding that outlasts `settle` means no effect."""
ActionResult = Literal["worked", "no-effect", "unknown", "failed", "held"]


class PublishEvent(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="publish-event"):
    """Show a note to the tenant of the finding's namespace, once for each `key`."""

    key: str
    reason: str
    note: str
    """Cut to 1024 bytes. The provider's gateway drops an Event's times, so write them here."""
    pod: str
    service: str
    warning: bool = True
    keep_current: bool = False
    """Replace it when the note changes, and before Kubernetes expires it."""
    min_interval: timedelta = timedelta(minutes=1)
    """With `keep_current`: how long a changed note waits after the one before."""


class Cordon(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="cordon"):
    """Keep new pods off the finding's node for as long as an open finding asks."""

    reason: str
    tenants: tuple[str, ...] = ()
    """Owners whose workloads were on the faulty part. Each can cost one node at most."""
    gpus_unusable: bool = False
    """No GPU pod could start there, so one that waits is no reason to lift the cordon."""
    or_taint: bool = False
    """Where the cap forbids a cordon, set a NoSchedule taint."""
    insist: bool = False
    """Keep it although a lease's pod waits for the node. Set it only on the operator's word."""


class RefreshInventory(
    Struct, frozen=True, kw_only=True, omit_defaults=True, tag="refresh-inventory"
):
    """Make the inventory operator push a snapshot, by touching a pod of our own."""

    method: Literal["annotate", "recreate"] = "annotate"
    settle: timedelta = timedelta(seconds=1)
    key: str = ""
    """As one of `Finding.requests`, it happens once for each key."""


class RestartInventory(
    Struct, frozen=True, kw_only=True, omit_defaults=True, tag="restart-inventory"
):
    """Delete the inventory operator's pod. The provider sees no nodes until it is back."""

    settle: timedelta = timedelta(minutes=5)


class DeleteDeadPods(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="delete-dead-pods"):
    """Delete tenants' ended pods on the finding's node in batches, once their history is stored."""

    only_while_cordoned: bool = False


class PluginAction(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="plugin-action"):
    """Run an action that this plugin declared. It is allowed as `plugin/name`."""

    name: str
    arguments: Mapping[str, Any] = {}
    settle: timedelta = timedelta(minutes=5)


Remedy = RefreshInventory | RestartInventory | DeleteDeadPods | PluginAction
Request = PublishEvent | Cordon | Remedy

BUILT_IN_ACTIONS = (
    "publish-event",
    "refresh-inventory",
    "restart-inventory",
    "cordon",
    "delete-dead-pods",
)


def action_name(request: Request, plugin: str) -> str:
    """The name by which `actions.allow` permits a request."""
    if isinstance(request, PluginAction):
        return f"{plugin}/{request.name}"
    return str(request.__struct_config__.tag)


class Action(Struct, frozen=True, kw_only=True):
    """A plugin's own action. `run` gets the request's arguments, may do I/O and may raise."""

    name: str
    run: Callable[[Mapping[str, Any]], Outcome]
    per_day: int = 3
    cooldown: timedelta = timedelta(minutes=10)


class ActionRecord(Struct, frozen=True, kw_only=True):
    """An action that ran, or that the guard held back."""

    action: str
    summary: str
    result: ActionResult
    started_at: datetime
    finished_at: datetime
    request: Request
    findings: tuple[str, ...] = ()
    """Ids of the findings that asked for it."""
    detail: str | None = None
    """Why it failed or was held back."""
