"""The daily report and the daily reminder, which go to the same destinations as alerts."""

from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta

from akash_ext.alerts import notices
from akash_ext.alerts.attention import worst
from akash_ext.alerts.outbox import Outbox
from akash_ext.api.findings import Notice
from akash_ext.api.helpers import counted, format_duration, sentences
from akash_ext.clock import minute_time
from akash_ext.kube.store import Store
from akash_ext.reporting.period import Period, gpu_lines, order_lines
from akash_ext.reporting.standing import Item, Standing

DIGEST, REMINDER = "digest", "reminder"
"""The prefixes in the store."""
_DAY = timedelta(days=1)
_NAMED_IN_DIGEST, _NAMED_IN_REMINDER = 8, 6


class Digest:
    def __init__(
        self, at: str, store: Store, period: Callable[[datetime, datetime], Period], outbox: Outbox
    ) -> None:
        """`at` is a time of day in UTC, or empty for no digest."""
        self.next_due: datetime | None = None
        self._at = time.fromisoformat(at) if at else None
        self._store, self._period, self._outbox = store, period, outbox
        self._last: datetime | None = store.read(DIGEST).get("")

    def send_if_due(self, now: datetime) -> None:
        """Send the report if it is due or was missed. A new install waits for the next one."""
        if self._at is None:
            return
        due = datetime.combine(now.astimezone(UTC).date(), self._at, UTC)
        if due > now:
            due -= _DAY
        self.next_due = due + _DAY
        if self._last and self._last < due:
            self._outbox.post(_digest_notice(self._period(now - _DAY, now), due), store=True)
        if self._last != due:
            self._last = due
            self._store.put(DIGEST, "", due)


def _digest_notice(period: Period, due: datetime) -> Notice:
    incidents = sorted(period.incidents, key=lambda each: each.harm)
    lines = [f"{counted(len(incidents), 'incident')} since {minute_time(period.since)}."]
    for incident in incidents[:_NAMED_IN_DIGEST]:
        state = "" if incident.closed_at else ", STILL OPEN"
        lines.append(f"{incident.label}: {notices.cost(incident, period.until)}{state}.")
    if len(incidents) > _NAMED_IN_DIGEST:
        lines.append("`akash-ext report` has the others.")
    return Notice(
        id=f"{DIGEST}/{due:%Y-%m-%dT%H:%M}",
        at=period.until,
        title="daily report",
        lines=(*lines, *gpu_lines(period), *order_lines(period)),
    )


class Reminder:
    """A daily message about what needs a person. The first comes after a day of waiting."""

    def __init__(self, store: Store, outbox: Outbox) -> None:
        self.next_due: datetime | None = store.read(REMINDER).get("")
        self._store, self._outbox = store, outbox

    def send_if_due(self, standing: Standing, now: datetime) -> None:
        items = [
            Item(
                f"{each.heading}, for {format_duration(now - each.began)}.",
                each.advice,
                each.severity_now,
            )
            for each in standing.needing_a_person
        ]
        items += standing.left_by_a_person
        due = self.next_due
        if items and due and due <= now:
            self._outbox.post(_reminder_notice(items, due, now), store=True)
        if items and not (due and now < due <= now + _DAY):
            due = now + _DAY
        elif not items and standing.cluster.knows("kubernetes", "state"):
            due = None
        if due != self.next_due:
            self.next_due = due
            self._store.put(REMINDER, "", due)


def _reminder_notice(items: list[Item], due: datetime, now: datetime) -> Notice:
    named, others = items[:_NAMED_IN_REMINDER], items[_NAMED_IN_REMINDER:]
    lines = [sentences(each.text, each.step and f"Next: {each.step}") for each in named]
    more = f"And {len(others)} more." if others else ""
    rest = "`akash-ext status` shows everything, and `akash-ext dismiss` ends a reminder."
    waits = "waits" if len(items) == 1 else "wait"
    return Notice(
        id=f"{REMINDER}/{due:%Y-%m-%dT%H:%M}",
        at=now,
        title=f"REMINDER: {counted(len(items), 'problem')} still {waits} for a person",
        lines=(*lines, sentences(more, rest)),
        severity=worst(each.severity for each in items),
    )
