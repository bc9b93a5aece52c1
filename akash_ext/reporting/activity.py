"""What akash-ext has done, and when it was not running. Both outlast a restart."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.alerts.notices import NOTABLE_GAP
from akash_ext.api.findings import ActionRecord, ActionResult, RefreshInventory
from akash_ext.api.helpers import format_duration
from akash_ext.clock import minute_time
from akash_ext.kube.store import Store

ACTIVITY = "activity"
"""The prefix in the store."""
_KEPT = 30


class PastAction(Struct, frozen=True, kw_only=True, omit_defaults=True):
    at: datetime
    summary: str
    result: ActionResult
    detail: str | None = None


class Gap(Struct, frozen=True, kw_only=True):
    since: datetime
    until: datetime
    cause: Literal["stopped", "crashed", "frozen"]

    def __str__(self) -> str:
        span = f"{format_duration(self.until - self.since)} from {minute_time(self.since)}"
        if self.cause == "crashed":
            return f"There is no record of the {span}: akash-ext ended abruptly in that time."
        return f"akash-ext was {'frozen' if self.cause == 'frozen' else 'not running'} for {span}."


class Activity(Struct, frozen=True, kw_only=True, omit_defaults=True):
    actions: tuple[PastAction, ...] = ()
    gaps: tuple[Gap, ...] = ()


def past_action(record: ActionRecord) -> PastAction:
    return PastAction(
        at=record.finished_at, summary=record.summary, result=record.result, detail=record.detail
    )


def is_stored(record: ActionRecord) -> bool:
    """Events and refreshes are too many to store."""
    is_routine = not record.title or isinstance(record.request, RefreshInventory)
    return record.has_run and not is_routine


class ActivityLog:
    """Written on the loop. `latest` is safe to read from any thread."""

    def __init__(self, store: Store) -> None:
        self.latest: Activity = store.read(ACTIVITY).get("", Activity())
        self._store = store

    def note_actions(self, records: Iterable[ActionRecord]) -> None:
        if new := [past_action(record) for record in records if is_stored(record)]:
            self._put(replace(self.latest, actions=(*self.latest.actions, *new)[-_KEPT:]))

    def note_gap(self, gap: Gap) -> None:
        if gap.until - gap.since >= NOTABLE_GAP:
            self._put(replace(self.latest, gaps=(*self.latest.gaps, gap)[-_KEPT:]))

    def _put(self, activity: Activity) -> None:
        self.latest = activity
        self._store.put(ACTIVITY, "", activity)
