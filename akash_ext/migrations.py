"""Bringing records that release 0.1.0 stored up to date. Each step can run again without effect."""

from contextlib import suppress

from msgspec.structs import replace

from akash_ext.alerts.record import STORY
from akash_ext.hooks.impact import with_impact
from akash_ext.hooks.tracker import TRACKED, Tracked
from akash_ext.kube.store import Store

# Finding ids, and the causes of incidents, begin with the name of the plugin.
_MOVED_FROM, _MOVED_TO = "gpu-health|pod-unplaceable|", "pod-status|pod-unplaceable|"


def migrate(store: Store) -> None:
    for id, tracked in store.read(TRACKED).items():
        if id.startswith(_MOVED_FROM):
            store.put(TRACKED, id, None)
        if (migrated := _migrated(tracked)) != tracked:
            store.put(TRACKED, migrated.finding.id, migrated)
    for id, incident in store.read(STORY).items():
        if incident.cause.startswith(_MOVED_FROM):
            cause = incident.cause.replace(_MOVED_FROM, _MOVED_TO)
            store.put(STORY, id, replace(incident, cause=cause))


def _migrated(tracked: Tracked) -> Tracked:
    finding, origin = tracked.finding, tracked.origin
    if finding.id.startswith(_MOVED_FROM):
        plugin = _MOVED_TO.partition("|")[0]
        finding, origin = replace(finding, plugin=plugin), replace(origin, plugin=plugin)
    # If its details are refused now, its plugin fails on the next call and says why.
    with suppress(ValueError):
        finding = with_impact(finding, origin.hook)
    return replace(tracked, finding=finding, origin=origin)
