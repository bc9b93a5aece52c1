"""The daily reminder of what still waits for a person."""

from datetime import datetime, timedelta

from akash_ext.alerts.attention import worst
from akash_ext.alerts.outbox import Outbox
from akash_ext.api.findings import Notice
from akash_ext.api.helpers import counted, format_duration, sentences
from akash_ext.kube.store import Store
from akash_ext.reporting.standing import Item, Standing

REMINDER = "reminder"
"""The prefix in the store."""
_DAY = timedelta(days=1)
_NAMED = 6


class Reminder:
    """Sends one message a day, beginning a day after something first came to wait."""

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
            self._outbox.post(_notice(items, due, now), store=True)
        if items and not (due and now < due <= now + _DAY):
            due = now + _DAY
        elif not items and standing.cluster.knows("kubernetes", "state"):
            due = None
        if due != self.next_due:
            self.next_due = due
            self._store.put(REMINDER, "", due)


def _notice(items: list[Item], due: datetime, now: datetime) -> Notice:
    lines = [sentences(each.text, each.step and f"Next: {each.step}") for each in items[:_NAMED]]
    more = f"And {len(items) - _NAMED} more." if items[_NAMED:] else ""
    rest = "`akash-ext status` shows everything, and `akash-ext dismiss` ends a reminder."
    waits = "waits" if len(items) == 1 else "wait"
    return Notice(
        id=f"{REMINDER}/{due:%Y-%m-%dT%H:%M}",
        at=now,
        title=f"REMINDER: {counted(len(items), 'problem')} still {waits} for a person",
        lines=(*lines, sentences(more, rest)),
        severity=worst(each.severity for each in items),
    )
