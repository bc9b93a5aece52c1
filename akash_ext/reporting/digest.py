"""The daily report, which goes to the same destinations as alerts."""

from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta

from akash_ext.alerts import notices
from akash_ext.alerts.outbox import Outbox
from akash_ext.api.findings import Notice
from akash_ext.api.helpers import counted
from akash_ext.clock import minute_time
from akash_ext.kube.store import Store
from akash_ext.reporting.period import Period, gpu_lines, order_lines

DIGEST = "digest"
_DAY = timedelta(days=1)
_INCIDENTS_NAMED = 8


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
        """Send the report if it is due or was missed.

        After an install it waits for its first time.
        """
        if self._at is None:
            return
        due = datetime.combine(now.astimezone(UTC).date(), self._at, UTC)
        if due > now:
            due -= _DAY
        self.next_due = due + _DAY
        if self._last and self._last < due:
            self._outbox.post(_notice(self._period(now - _DAY, now), due), store=True)
        if self._last != due:
            self._last = due
            self._store.put(DIGEST, "", due)


def _notice(period: Period, due: datetime) -> Notice:
    incidents = sorted(period.incidents, key=lambda each: each.harm)
    lines = [f"{counted(len(incidents), 'incident')} since {minute_time(period.since)}."]
    for incident in incidents[:_INCIDENTS_NAMED]:
        state = "" if incident.closed_at else ", STILL OPEN"
        lines.append(f"{incident.label}: {notices.cost(incident, period.until)}{state}.")
    if len(incidents) > _INCIDENTS_NAMED:
        lines.append("`akash-ext report` has the others.")
    return Notice(
        id=f"{DIGEST}/{due:%Y-%m-%dT%H:%M}",
        at=period.until,
        title="daily report",
        lines=(*lines, *gpu_lines(period), *order_lines(period)),
    )
