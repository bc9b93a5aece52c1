"""Asking for a refresh whenever the provider has dropped a reservation, or may have."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

import msgspec

from akash_ext import (
    ActionRecord,
    Cluster,
    Memory,
    ProviderStatus,
    RefreshInventory,
    Remember,
    Result,
    Wake,
)
from akash_ext_reservation_release import findings
from akash_ext_reservation_release.ghost import Gap, measure, unexplained_gpus
from akash_ext_reservation_release.pursuit import Method, Pursuit

T = TypeVar("T")
# So that annotating, the lighter method, gets another chance after an upgrade.
_KEEP_METHOD = timedelta(days=1)
_JUST_NOW = timedelta(seconds=5)
_KEEP_DROP = timedelta(minutes=1)
# No refresh has worked for this long: they fail, are not allowed, or the operator is mute.
_TOO_LONG = timedelta(minutes=5)


def release(cluster: Cluster, memory: Memory, now: datetime) -> Iterator[Result]:
    status = cluster.status
    if status is None or not status.nodes or not cluster.knows("provider"):
        return
    gap = measure(status, cluster.inventory if cluster.knows("inventory") else None)
    if cluster.one_pass:
        yield from _diagnose(cluster, status, gap)
        return
    refreshes = [record for record in cluster.actions if _is_refresh(record)]
    remembered: Method = "recreate" if memory.get("method") == "recreate" else "annotate"
    method = _method_that_just_worked(refreshes, now) or remembered
    if method != remembered:
        yield Remember("method", method, _KEEP_METHOD)
    pursuit = _pursuit(_recall(memory, "pursuit", Pursuit), gap, refreshes, now)
    yield Remember("pursuit", pursuit)
    chasing = bool(pursuit and gap.ghost and pursuit.due() <= now)
    if pursuit:
        yield from _pursue(pursuit, method, now, chasing=chasing)
    dropped_at = _recall(memory, "dropped_at", datetime)
    if gap.may_hide_a_drop(_recall(memory, "gap", Gap) or Gap(), status):
        dropped_at = now
        yield Remember("dropped_at", now, _KEEP_DROP)
    yield Remember("gap", None if gap == Gap() else gap)
    if not chasing:
        yield from _refresh_on_suspicion(cluster, dropped_at, refreshes, method, now)


def _diagnose(cluster: Cluster, status: ProviderStatus, gap: Gap) -> Iterator[Result]:
    if gap.ghost:
        yield findings.ghost_seen_once(gap.ghost)
    elif cluster.inventory is None and (gpus := unexplained_gpus(cluster, status)):
        yield findings.ghost_suspected(gpus)


def _pursuit(
    before: Pursuit | None, gap: Gap, refreshes: Sequence[ActionRecord], now: datetime
) -> Pursuit | None:
    if gap.ghost is None:
        # The ghost is neither gone nor there, unless a refresh has worked meanwhile.
        after = before and before.after(refreshes, before.size)
        return None if before and after and after.since > before.since else after
    if not gap.ghost:
        return None
    return (before or Pursuit(size=gap.ghost, since=now, judged=now)).after(refreshes, gap.ghost)


def _pursue(pursuit: Pursuit, method: Method, now: datetime, *, chasing: bool) -> Iterator[Result]:
    requests = (pursuit.request(method),) if chasing else ()
    overdue_at = pursuit.since + _TOO_LONG
    if pursuit.residue is not None:
        yield findings.ghost_beyond_help(pursuit.size, requests)
    else:
        yield findings.ghost(pursuit.size, requests, overdue=overdue_at <= now)
    yield from (Wake(at) for at in (pursuit.due(), overdue_at) if at > now)


def _refresh_on_suspicion(
    cluster: Cluster,
    dropped_at: datetime | None,
    refreshes: Sequence[ActionRecord],
    method: Method,
    now: datetime,
) -> Iterator[Result]:
    """One refresh after a drop that the figures do not show, or two if annotating does nothing."""
    refused_at = next((bid.at for bid in reversed(cluster.bids) if bid.refusal), None)
    latest = max(filter(None, (dropped_at, refused_at)), default=None)
    if latest is None or latest + _KEEP_DROP <= now:
        return
    made = [record for record in refreshes if record.started_at >= latest]
    if any(record.result == "worked" or _method_of(record) == "recreate" for record in made):
        return
    request = RefreshInventory(method="recreate" if made else method, key=latest.isoformat())
    yield findings.reservation_dropped(request)
    yield Wake(latest + _KEEP_DROP)


def _method_that_just_worked(refreshes: Sequence[ActionRecord], now: datetime) -> Method | None:
    latest = next((record for record in reversed(refreshes) if record.result == "worked"), None)
    return _method_of(latest) if latest and now - latest.finished_at < _JUST_NOW else None


def _is_refresh(record: ActionRecord) -> bool:
    return isinstance(record.request, RefreshInventory) and record.result not in ("held", "failed")


def _method_of(record: ActionRecord) -> Method:
    assert isinstance(record.request, RefreshInventory)
    return record.request.method


def _recall(memory: Memory, key: str, shape: type[T]) -> T | None:
    try:
        return msgspec.convert(memory[key], shape)
    except (KeyError, msgspec.ValidationError):
        return None
