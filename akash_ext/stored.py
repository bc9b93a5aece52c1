"""The records in the store: their types, their migrations, and their times after a clock step."""

from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext.actions.follow_ups import FOLLOW_UP, FollowUp
from akash_ext.alerts.outbox import NOTICE
from akash_ext.alerts.record import INCIDENT, Incident
from akash_ext.api.findings import Notice
from akash_ext.hooks.memory import MEMORY, Remembered
from akash_ext.hooks.results import with_impact
from akash_ext.hooks.tracker import TRACKED, Tracked
from akash_ext.kube.store import Store
from akash_ext.reporting.activity import ACTIVITY, Activity
from akash_ext.reporting.cards import FAULT, CardFault
from akash_ext.reporting.daily import DIGEST, REMINDER
from akash_ext.reporting.hours import HOUR, LATEST, Hour, Latest
from akash_ext.reporting.market import MARKET, MarketHour
from akash_ext.sources.history import HISTORY, LeaseHistory

SHAPES = {
    HISTORY: LeaseHistory,
    MEMORY: dict[str, Remembered],
    TRACKED: Tracked,
    FOLLOW_UP: FollowUp,
    INCIDENT: Incident,
    NOTICE: Notice,
    FAULT: CardFault,
    HOUR: Hour,
    LATEST: Latest,
    MARKET: MarketHour,
    DIGEST: datetime,
    REMINDER: datetime,
    ACTIVITY: Activity,
}
"""The type of the records under each prefix."""
# Finding ids, and the causes of incidents, begin with the name of the plugin.
_MOVED_FROM, _MOVED_TO = "gpu-health|pod-unplaceable|", "pod-status|pod-unplaceable|"
_INCIDENT_TIMES = (
    "began_at", "opened_at", "fault_ended_at", "rebooted_at", "spreads_until", "costed_until",
)  # fmt: skip
# Two replicas' clocks may differ by this much without anyone having set one back.
_SKEW = timedelta(minutes=1)


def prepare(store: Store, now: datetime) -> None:
    """Make a loaded store fit for a new loop. Doing it twice changes nothing."""
    _migrate_from_0_1(store)
    if (latest := store.read(LATEST).get("")) and latest.at > now + _SKEW:
        shift_times(store, now - latest.at)


def shift_times(store: Store, step: timedelta) -> None:
    """Move the times that waits and durations are counted from, so that a step changes none."""
    for id, tracked in store.read(TRACKED).items():
        progress = {key: replace(each, at=each.at + step) for key, each in tracked.progress.items()}
        first_seen = tracked.first_seen + step
        store.put(TRACKED, id, replace(tracked, first_seen=first_seen, progress=progress))
    for key, kept in store.read(MEMORY).items():
        store.put(MEMORY, key, {name: replace(m, until=m.until + step) for name, m in kept.items()})
    for key, follow_up in store.read(FOLLOW_UP).items():
        until = follow_up.until and follow_up.until + step
        store.put(FOLLOW_UP, key, replace(follow_up, until=until))
    for id, incident in store.read(INCIDENT).items():
        if not incident.closed_at:
            times = {name: at + step for name in _INCIDENT_TIMES if (at := getattr(incident, name))}
            store.put(INCIDENT, id, replace(incident, **times))
    for key, due in store.read(REMINDER).items():
        store.put(REMINDER, key, due + step)
    for key, latest in store.read(LATEST).items():
        store.put(LATEST, key, replace(latest, at=latest.at + step))


def _migrate_from_0_1(store: Store) -> None:
    """Findings had no `impact`, and `pod-unplaceable` belonged to gpu-health."""
    for id, tracked in store.read(TRACKED).items():
        finding, origin = tracked.finding, tracked.origin
        if id.startswith(_MOVED_FROM):
            store.put(TRACKED, id, None)
            plugin = _MOVED_TO.partition("|")[0]
            finding, origin = replace(finding, plugin=plugin), replace(origin, plugin=plugin)
        # If its details are refused now, its plugin fails on the next call and says why.
        with suppress(ValueError):
            finding = with_impact(finding, origin.hook)
        if finding != tracked.finding:
            store.put(TRACKED, finding.id, replace(tracked, finding=finding, origin=origin))
    for id, incident in store.read(INCIDENT).items():
        if incident.cause.startswith(_MOVED_FROM):
            cause = incident.cause.replace(_MOVED_FROM, _MOVED_TO)
            store.put(INCIDENT, id, replace(incident, cause=cause))
