"""When to refresh next and how, going by what the refreshes so far have done."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from akash_ext import ActionRecord, Cluster, RefreshInventory, Resources
from akash_ext_reservation_release.amounts import least

Method = Literal["annotate", "recreate"]

# Refreshes come in pairs, one of each method: three pairs, and from then on one an hour.
_MOST_MISSES = 6
_FIRST_PAUSE, _LATER_PAUSE = timedelta(seconds=2), timedelta(seconds=8)
_AFTER_GIVING_UP = timedelta(hours=1)
_LATELY = timedelta(seconds=5)
_BURST, _PACE = 5, timedelta(seconds=1)
_FOR_A_GHOST = "ghost "


class RefreshAttempts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The refreshes made since a ghost appeared."""

    size: Resources
    """The ghost when it was last measurable."""
    since: datetime
    """When it appeared, or a refresh last worked."""
    judged: datetime
    """When the latest refresh that is counted here ended."""
    tries: int = 0
    """Refreshes since then."""
    misses: int = 0
    """Those of them that plainly had no effect."""
    tried_on: Resources | None = None
    """The ghost that the latest miss left."""
    residue: Resources | None = None
    """What refreshing has been given up on. Anything beyond it is a new ghost."""

    def after(self, refreshes: Iterable[ActionRecord], size: Resources) -> "RefreshAttempts":
        attempts = replace(self, size=size, residue=self.residue and least(self.residue, size))
        for record in refreshes:
            if record.finished_at > attempts.judged:
                attempts = attempts._counting(record)
        return attempts

    def due(self) -> datetime:
        if self._in_mid_pair:
            return self.judged
        if self.residue is not None and self.size.fits_in(self.residue):
            return self.judged + _AFTER_GIVING_UP
        if self.tried_on is None or not self.size.fits_in(self.tried_on):
            return self.judged
        return self.judged + (_FIRST_PAUSE if self.misses <= 2 else _LATER_PAUSE)

    def next_refresh(self, preferred: Method, made: Sequence[ActionRecord]) -> RefreshInventory:
        """The host makes one refresh for each key, so the latest gives the next its key."""
        other: Method = "recreate" if preferred == "annotate" else "annotate"
        key = _FOR_A_GHOST + (made[-1].finished_at.isoformat() if made else "")
        return RefreshInventory(method=other if self._in_mid_pair else preferred, key=key)

    @property
    def _in_mid_pair(self) -> bool:
        return self.tries % 2 == 1

    def _counting(self, record: ActionRecord) -> "RefreshAttempts":
        at = record.finished_at
        if record.result == "worked":
            return RefreshAttempts(size=self.size, since=at, judged=at, residue=self.residue)
        tried = replace(self, judged=at, tries=self.tries + 1)
        if record.result != "no-effect":
            return tried
        misses = self.misses + 1
        residue = self.size if misses >= _MOST_MISSES and not tried._in_mid_pair else self.residue
        return replace(tried, misses=misses, tried_on=self.size, residue=residue)


def refreshes_made(cluster: Cluster, now: datetime) -> list[ActionRecord]:
    """By any plugin, oldest first."""
    return [
        record
        for record in cluster.actions
        if isinstance(record.request, RefreshInventory)
        and record.result not in ("held", "failed")
        and is_past(record.finished_at, now)
    ]


def is_past(at: datetime, now: datetime) -> bool:
    """Not so after the clock was set back. An action can end just after a turn has begun."""
    return at <= now + timedelta(seconds=2)


def method_of(record: ActionRecord) -> Method:
    return _request(record).method


def _request(record: ActionRecord) -> RefreshInventory:
    assert isinstance(record.request, RefreshInventory)
    return record.request


def begun_since(records: Sequence[ActionRecord], at: datetime) -> list[ActionRecord]:
    return [record for record in records if record.started_at >= at]


def are_enough(records: Sequence[ActionRecord]) -> bool:
    """One has worked, or used the method that works wherever any does."""
    return any(record.result == "worked" or method_of(record) == "recreate" for record in records)


def method_just_proved(records: Sequence[ActionRecord], now: datetime) -> Method | None:
    """One that has worked on a ghost on which the other had just had no effect."""
    if len(records) < 2 or now - records[-1].finished_at > _LATELY:
        return None
    failed, worked = pair = records[-2:]
    on_a_ghost = all(_request(each).key.startswith(_FOR_A_GHOST) for each in pair)
    in_a_row = worked.started_at - failed.finished_at < _LATELY
    if on_a_ghost and in_a_row and (failed.result, worked.result) == ("no-effect", "worked"):
        return method_of(worked) if method_of(worked) != method_of(failed) else None
    return None


def next_unhurried(records: Sequence[ActionRecord], now: datetime) -> datetime:
    """After a burst, one a second. That leaves the host's budget some room for an urgent one."""
    if len(records) >= _BURST and now - records[-_BURST].started_at < _LATELY:
        return records[-1].started_at + _PACE
    return now
