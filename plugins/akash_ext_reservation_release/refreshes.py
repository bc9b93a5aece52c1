"""What the recent refreshes say: which method works, and whether to slow down."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from akash_ext import ActionRecord, Cluster, RefreshInventory
from akash_ext_reservation_release.pursuit import Method

_LATELY = timedelta(seconds=5)
_BURST, _PACE = 5, timedelta(seconds=1)


def made(cluster: Cluster, now: datetime) -> list[ActionRecord]:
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
    assert isinstance(record.request, RefreshInventory)
    return record.request.method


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
    on_a_ghost = all(any("|ghost-capacity|" in id for id in each.findings) for each in pair)
    in_a_row = worked.started_at - failed.finished_at < _LATELY
    if on_a_ghost and in_a_row and (failed.result, worked.result) == ("no-effect", "worked"):
        return method_of(worked) if method_of(worked) != method_of(failed) else None
    return None


def next_unhurried(records: Sequence[ActionRecord], now: datetime) -> datetime:
    """After a burst, one a second. That leaves the host's budget some room for an urgent one."""
    if len(records) >= _BURST and now - records[-_BURST].started_at < _LATELY:
        return records[-1].started_at + _PACE
    return now
