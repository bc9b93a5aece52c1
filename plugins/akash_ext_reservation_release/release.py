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
    Resources,
    Result,
    Wake,
)
from akash_ext_reservation_release import findings
from akash_ext_reservation_release.amounts import NOTHING, least, most
from akash_ext_reservation_release.attempts import (
    Method,
    RefreshAttempts,
    are_enough,
    begun_since,
    is_past,
    method_just_proved,
    next_unhurried,
    refreshes_made,
)
from akash_ext_reservation_release.ghost import Gap, measure, on_offer, unexplained_gpus

T = TypeVar("T")
_ATTEMPTS = "pursuit"
"""The stored key."""
# So that annotating, the lighter method, gets another chance after an upgrade.
_KEEP_METHOD = timedelta(days=1)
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
    made = refreshes_made(cluster, now)
    method: Method = "recreate" if memory.get("method") == "recreate" else "annotate"
    if proved := method_just_proved(made, now):
        yield Remember("method", method := proved, _KEEP_METHOD)

    before = _recall(memory, _ATTEMPTS, RefreshAttempts)
    ghost = _ghost(cluster, gap, made, (before and before.residue) or NOTHING)
    attempts = _attempts_now(before, ghost, made, now)
    yield Remember(_ATTEMPTS, attempts)
    chasing = False
    if attempts:
        due = attempts.due()
        if attempts.size.fits_in(on_offer(status)):
            due = max(due, next_unhurried(made, now))
        chasing = ghost is not None and due <= now
        yield from _report(attempts, (attempts.next_refresh(method, made),) if chasing else (), now)
        yield from [Wake(due)] if due > now else []

    dropped_at = _recall(memory, "dropped_at", datetime)
    if gap.may_hide_a_drop(_recall(memory, "gap", Gap) or Gap(), status):
        yield Remember("dropped_at", dropped_at := now, _KEEP_DROP)
    yield Remember("gap", None if gap == Gap() else gap)
    if not chasing:
        yield from _refresh_on_suspicion(cluster, dropped_at, made, method, now)


def _diagnose(cluster: Cluster, status: ProviderStatus, gap: Gap) -> Iterator[Result]:
    if cluster.knows_part_of("reservations"):
        return
    if gap.ghost and not cluster.knows_part_of("provider"):
        yield findings.ghost_seen_once(gap.ghost)
    elif cluster.inventory is None and (gpus := unexplained_gpus(cluster, status)):
        yield findings.ghost_suspected(gpus)


def _ghost(
    cluster: Cluster, gap: Gap, made: Sequence[ActionRecord], residue: Resources
) -> Resources | None:
    """What `/status` showed, brought up to date by the refreshes and the log since then."""
    shown, read_at = gap.ghost, cluster.status_read_at
    if shown and read_at and are_enough(begun_since(made, read_at)):
        shown = least(shown, residue)
    return shown if cluster.dropped is None else most(shown or NOTHING, cluster.dropped)


def _attempts_now(
    before: RefreshAttempts | None,
    ghost: Resources | None,
    made: Sequence[ActionRecord],
    now: datetime,
) -> RefreshAttempts | None:
    if before and not is_past(before.judged, now):
        before = None
    if ghost is None:
        # The ghost is neither gone nor there, unless a refresh has worked meanwhile.
        after = before and before.after(made, before.size)
        return None if before and after and after.since > before.since else after
    if not ghost:
        return None
    return (before or RefreshAttempts(size=ghost, since=now, judged=now)).after(made, ghost)


def _report(
    attempts: RefreshAttempts, requests: tuple[RefreshInventory, ...], now: datetime
) -> Iterator[Result]:
    overdue_at = attempts.since + _TOO_LONG
    if attempts.residue is not None:
        yield findings.ghost_beyond_help(attempts.size, requests)
        return
    yield findings.ghost(attempts.size, requests, overdue=overdue_at <= now)
    if overdue_at > now:
        yield Wake(overdue_at)


def _refresh_on_suspicion(
    cluster: Cluster,
    dropped_at: datetime | None,
    made: Sequence[ActionRecord],
    method: Method,
    now: datetime,
) -> Iterator[Result]:
    """One refresh after a drop that the figures do not show, or two if annotating does nothing."""
    refused_at = next((bid.at for bid in reversed(cluster.bids) if bid.refusal), None)
    times = [at for at in (dropped_at, refused_at) if at and is_past(at, now)]
    if not times or (latest := max(times)) + _KEEP_DROP <= now:
        return
    if are_enough(since := begun_since(made, latest)):
        return
    request = RefreshInventory(method="recreate" if since else method, key=latest.isoformat())
    due = next_unhurried(made, now)
    yield findings.reservation_dropped((request,) if due <= now else ())
    yield Wake(due if due > now else latest + _KEEP_DROP)


def _recall(memory: Memory, key: str, shape: type[T]) -> T | None:
    try:
        return msgspec.convert(memory[key], shape)
    except (KeyError, msgspec.ValidationError):
        return None
