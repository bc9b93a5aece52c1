"""When each of a finding's requests and remedies is next due."""

from datetime import datetime, timedelta
from hashlib import blake2b

import msgspec

from akash_ext.contract.requests import (
    DeleteDeadPods,
    PluginAction,
    PublishEvent,
    RefreshInventory,
    Remedy,
    Request,
    action_name,
)
from akash_ext.state.records import Progress

# Kubernetes drops an Event after an hour.
RENEW_EVENT = timedelta(minutes=45)
FAILURES_PER_REMEDY = 5
AFTER_FAILURES = timedelta(minutes=5)
_BETWEEN_BATCHES = timedelta(seconds=0.25)
_LOOK_FOR_DEAD_PODS = timedelta(seconds=5)


def request_key(request: Request, plugin: str) -> str:
    """Requests with one key are the same piece of work, whatever their waits and texts."""
    name = action_name(request, plugin)
    if isinstance(request, PublishEvent):
        return f"{name}:{request.key}"
    if isinstance(request, RefreshInventory):
        return f"{name}:{request.method}:{request.key}"
    if isinstance(request, PluginAction):
        return f"{name}:{digest(request.arguments)}"
    return name


def digest(value: object) -> str:
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).hexdigest()


def request_due(request: Request, progress: Progress | None, now: datetime) -> datetime | None:
    """For one of `Finding.requests`; `None` once it is done."""
    if progress is None:
        return now
    if progress.result in ("held", "failed"):
        return _retry_at(progress)
    if isinstance(request, PublishEvent) and request.keep_current:
        stale = progress.digest != digest(request)
        return progress.at + (min(request.min_interval, RENEW_EVENT) if stale else RENEW_EVENT)
    if isinstance(request, DeleteDeadPods):
        worked = progress.result == "worked"
        return progress.at + (_BETWEEN_BATCHES if worked else _LOOK_FOR_DEAD_PODS)
    return None


def remedy_due(remedy: Remedy, progress: Progress | None, now: datetime) -> datetime | None:
    """For one of `Finding.remedies`: when to run it or look again; `None` once it is spent."""
    if progress is None:
        return now
    settled = progress.at + (
        _BETWEEN_BATCHES if isinstance(remedy, DeleteDeadPods) else remedy.settle
    )
    if progress.result == "worked":
        # The finding outlives a remedy that works: there is more of the same to mend.
        return settled
    if progress.result == "unknown":
        return settled if settled > now else None
    if progress.result == "no-effect":
        return None
    if progress.failures >= FAILURES_PER_REMEDY:
        return now if now >= progress.at + AFTER_FAILURES else None
    return _retry_at(progress)


def _retry_at(progress: Progress) -> datetime:
    if progress.result == "held":
        return progress.at
    return progress.at + timedelta(seconds=min(30, 2 ** min(progress.failures, 10) / 4))
