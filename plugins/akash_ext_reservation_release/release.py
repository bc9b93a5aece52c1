"""Requests an inventory refresh whenever the provider has dropped a reservation, or may have."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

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
    recall,
)
from akash_ext_reservation_release.amounts import NOTHING, least, most
from akash_ext_reservation_release.findings import (
    leak_finding,
    leak_seen_once,
    leak_suspected,
    reservation_dropped,
    unreleasable_leak,
)
from akash_ext_reservation_release.leak import Gap, measure, on_offer, unexplained_gpus

Method = Literal["annotate", "recreate"]

# Refreshes come in pairs, one of each method: three pairs, and from then on one pair an hour.
_MAX_MISSES = 6
_FIRST_PAUSE, _LATER_PAUSE = timedelta(seconds=2), timedelta(seconds=8)
_AFTER_GIVING_UP = timedelta(hours=1)
_RECENT = timedelta(seconds=5)
_BURST, _PACE = 5, timedelta(seconds=1)
_LEAK_KEY_PREFIX = "ghost "
_NEVER = datetime.min.replace(tzinfo=UTC)


class RefreshAttempts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the refreshes for the current leak have achieved.

    The default means no leak. `Finding.remedies` cannot express this schedule. The host escalates
    after results that are unknown or failed, both of which are routine under spam or during an
    outage, and it never returns to a remedy that had no effect.
    """

    size: Resources = NOTHING
    """The leak when it was last measurable."""
    since: datetime = _NEVER
    """When the leak appeared, or a refresh last worked."""
    counted_until: datetime = field(default=_NEVER, name="judged")
    """When the latest counted refresh ended."""
    tries: int = 0
    """The number of refreshes after `since`."""
    misses: int = 0
    """How many of `tries` clearly had no effect."""
    tried_on: Resources | None = None
    """The leak that remained after the latest miss."""
    residue: Resources | None = None
    """The amount that refreshes have failed to release. Anything beyond it is a new leak."""

    def after(self, refreshes: Iterable[ActionRecord], size: Resources) -> "RefreshAttempts":
        attempts = replace(self, size=size, residue=self.residue and least(self.residue, size))
        for record in refreshes:
            if record.finished_at > attempts.counted_until:
                attempts = attempts._counting(record)
        return attempts

    def due(self) -> datetime:
        if self._in_mid_pair:
            return self.counted_until
        if self.residue is not None and self.size.fits_in(self.residue):
            return self.counted_until + _AFTER_GIVING_UP
        if self.tried_on is None or not self.size.fits_in(self.tried_on):
            return self.counted_until
        return self.counted_until + (_FIRST_PAUSE if self.misses <= 2 else _LATER_PAUSE)

    def next_refresh(self, preferred: Method, made: Sequence[ActionRecord]) -> RefreshInventory:
        """Returns a request keyed by the previous refresh, since the host runs each key once."""
        other: Method = "recreate" if preferred == "annotate" else "annotate"
        key = _LEAK_KEY_PREFIX + (made[-1].finished_at.isoformat() if made else "")
        return RefreshInventory(method=other if self._in_mid_pair else preferred, key=key)

    @property
    def _in_mid_pair(self) -> bool:
        return self.tries % 2 == 1

    def _counting(self, record: ActionRecord) -> "RefreshAttempts":
        at = record.finished_at
        if record.result == "worked":
            return RefreshAttempts(size=self.size, since=at, counted_until=at, residue=self.residue)
        tried = replace(self, counted_until=at, tries=self.tries + 1)
        if record.result != "no-effect":
            return tried
        misses = self.misses + 1
        residue = self.size if misses >= _MAX_MISSES and not tried._in_mid_pair else self.residue
        return replace(tried, misses=misses, tried_on=self.size, residue=residue)


def _refreshes_made(cluster: Cluster, now: datetime) -> list[ActionRecord]:
    """Returns the refreshes that ran for any plugin, oldest first."""
    return [
        record
        for record in cluster.actions
        if isinstance(record.request, RefreshInventory)
        and record.has_run
        and _is_past(record.finished_at, now)
    ]


def _is_past(at: datetime, now: datetime) -> bool:
    """Returns false after the clock was set back. The margin covers an action that just ended."""
    return at <= now + timedelta(seconds=2)


def _request(record: ActionRecord) -> RefreshInventory:
    assert isinstance(record.request, RefreshInventory)
    return record.request


def _begun_since(records: Sequence[ActionRecord], at: datetime) -> list[ActionRecord]:
    return [record for record in records if record.started_at >= at]


def _are_enough(records: Sequence[ActionRecord]) -> bool:
    """Returns whether one refresh worked, or used `recreate`, which works wherever any does."""
    return any(r.result == "worked" or _request(r).method == "recreate" for r in records)


def _method_just_proved(records: Sequence[ActionRecord], now: datetime) -> Method | None:
    """Returns the refresh method that has just succeeded after the other had no effect."""
    if len(records) < 2 or now - records[-1].finished_at > _RECENT:
        return None
    failed, worked = records[-2:]
    first, second = _request(failed), _request(worked)
    for_a_leak = first.key.startswith(_LEAK_KEY_PREFIX) and second.key.startswith(_LEAK_KEY_PREFIX)
    in_a_row = worked.started_at - failed.finished_at < _RECENT
    if for_a_leak and in_a_row and (failed.result, worked.result) == ("no-effect", "worked"):
        return second.method if second.method != first.method else None
    return None


def _next_paced(records: Sequence[ActionRecord], now: datetime) -> datetime:
    """Paces small refreshes to one a second after a burst, to leave budget for a large leak."""
    if len(records) >= _BURST and now - records[-_BURST].started_at < _RECENT:
        return records[-1].started_at + _PACE
    return now


_ATTEMPTS_KEY = "pursuit"
# The method expires, so that annotating, which is lighter, is tried again after an upgrade.
_KEEP_METHOD = timedelta(days=1)
_KEEP_DROP = timedelta(minutes=1)
# Warn once no refresh has worked for this long: they fail, are not allowed, or cause no push.
_TOO_LONG = timedelta(minutes=5)


def release(cluster: Cluster, memory: Memory, now: datetime) -> Iterator[Result]:
    status = cluster.status
    if status is None or not status.nodes or not cluster.knows("provider"):
        return
    gap = measure(status, cluster.inventory if cluster.knows("inventory") else None)
    if cluster.one_pass:
        yield from _diagnose(cluster, status, gap)
        return
    made = _refreshes_made(cluster, now)
    method: Method = "recreate" if memory.get("method") == "recreate" else "annotate"
    if proved := _method_just_proved(made, now):
        yield Remember("method", method := proved, _KEEP_METHOD)

    before = recall(memory, _ATTEMPTS_KEY, RefreshAttempts)
    leak = _current_leak(cluster, gap, made, before.residue or NOTHING)
    attempts = _attempts_now(before, leak, made, now)
    yield Remember(_ATTEMPTS_KEY, attempts)
    refreshing = False
    if attempts:
        due = attempts.due()
        if attempts.size.fits_in(on_offer(status)):
            due = max(due, _next_paced(made, now))
        refreshing = leak is not None and due <= now
        requests = (attempts.next_refresh(method, made),) if refreshing else ()
        yield from _report(attempts, requests, cluster, now)
        if due > now:
            yield Wake(due)

    dropped_at = msgspec.convert(memory.get("dropped_at"), datetime | None)
    if gap.may_hide_a_drop(recall(memory, "gap", Gap), status):
        yield Remember("dropped_at", dropped_at := now, _KEEP_DROP)
    yield Remember("gap", None if gap == Gap() else gap)
    if not refreshing:
        yield from _refresh_on_suspicion(cluster, dropped_at, made, method, now)


def _diagnose(cluster: Cluster, status: ProviderStatus, gap: Gap) -> Iterator[Result]:
    if cluster.knows_part_of("reservations"):
        return
    if gap.leak and not cluster.knows_part_of("provider"):
        yield leak_seen_once(gap.leak, cluster)
    elif cluster.inventory is None and (gpus := unexplained_gpus(cluster, status)):
        yield leak_suspected(gpus, cluster)


def _current_leak(
    cluster: Cluster, gap: Gap, made: Sequence[ActionRecord], residue: Resources
) -> Resources | None:
    """Returns the leak that `/status` showed, updated by the refreshes and the log since then."""
    shown, read_at = gap.leak, cluster.status_read_at
    if shown and read_at and _are_enough(_begun_since(made, read_at)):
        shown = least(shown, residue)
    return shown if cluster.dropped is None else most(shown or NOTHING, cluster.dropped)


def _attempts_now(
    before: RefreshAttempts,
    leak: Resources | None,
    made: Sequence[ActionRecord],
    now: datetime,
) -> RefreshAttempts | None:
    is_known = bool(before.size) and _is_past(before.counted_until, now)
    if leak is None:
        # An unmeasurable leak is taken to be unchanged, unless a refresh has worked meanwhile.
        after = before.after(made, before.size)
        return after if is_known and after.since == before.since else None
    if not leak:
        return None
    attempts = before if is_known else RefreshAttempts(since=now, counted_until=now)
    return attempts.after(made, leak)


def _report(
    attempts: RefreshAttempts,
    requests: tuple[RefreshInventory, ...],
    cluster: Cluster,
    now: datetime,
) -> Iterator[Result]:
    overdue_at = attempts.since + _TOO_LONG
    if attempts.residue is not None:
        yield unreleasable_leak(attempts.size, requests, cluster)
        return
    yield leak_finding(attempts.size, requests, cluster, overdue=overdue_at <= now)
    if overdue_at > now:
        yield Wake(overdue_at)


def _refresh_on_suspicion(
    cluster: Cluster,
    dropped_at: datetime | None,
    made: Sequence[ActionRecord],
    method: Method,
    now: datetime,
) -> Iterator[Result]:
    """Refreshes once after a drop that the figures hide, or twice if annotating does nothing."""
    refused_at = next((bid.at for bid in reversed(cluster.bids) if bid.refusal), None)
    times = [
        at for at in (dropped_at, refused_at, _ended_on_chain(cluster)) if at and _is_past(at, now)
    ]
    if not times or (latest := max(times)) + _KEEP_DROP <= now:
        return
    if _are_enough(since := _begun_since(made, latest)):
        return
    request = RefreshInventory(method="recreate" if since else method, key=latest.isoformat())
    due = _next_paced(made, now)
    yield reservation_dropped((request,) if due <= now else ())
    yield Wake(due if due > now else latest + _KEEP_DROP)


def _ended_on_chain(cluster: Cluster) -> datetime | None:
    """Returns when the chain last ended an order whose release the log has not shown."""
    if not cluster.chain:
        return None
    has_log = cluster.knows("provider-log")
    released = {order.id for order in cluster.orders if order.released_at} if has_log else set()
    # A sample of the blocks may lack our bid, so without the log any pending order may be it.
    may_be_any = not has_log and bool(cluster.status and cluster.status.pending)
    ours = (order for order in cluster.chain.orders if order.has_our_bid or may_be_any)
    return max((o.ended_at for o in ours if o.ended_at and o.id not in released), default=None)
