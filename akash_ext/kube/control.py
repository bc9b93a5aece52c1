"""What people have told us with `pause`, `resume`, `clear-fault` and `maintenance`."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from akash_ext.kube.configmaps import ConfigMaps, Damaged

NAME, ROLE = "akash-ext-control", "control"


class Pause(Struct, frozen=True, kw_only=True):
    since: datetime
    reason: str = ""


class Maintenance(Struct, frozen=True, kw_only=True):
    since: datetime
    until: datetime


class Control(Struct, frozen=True, kw_only=True):
    paused: Pause | None = None
    cleared: dict[str, datetime] = {}
    """When `clear-fault` was last run, by node."""
    maintenance: dict[str, Maintenance] = {}
    """By node. One that has run out may still be listed."""

    def maintenance_until(self, node: str | None, now: datetime) -> datetime | None:
        work = self.maintenance.get(node or "")
        return work.until if work and now < work.until else None


def change_control(configmaps: ConfigMaps, change: Callable[[Control], Control]) -> Control:
    try:
        return configmaps.update(NAME, ROLE, Control(), change)
    except Damaged:
        # It has been set aside by now, and a person's order should still be carried out.
        return configmaps.update(NAME, ROLE, Control(), change)
