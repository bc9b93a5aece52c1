"""The control ConfigMap: what the admin's commands have set, and the orders to reboot."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from akash_ext.api.reboots import RebootOrder, RepairRequest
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
    """By node. Expired entries may still be listed."""
    dismissed: dict[str, datetime] = {}
    """See `Cluster.dismissed`."""
    repairs: dict[str, RepairRequest] = {}
    reboots: dict[str, RebootOrder] = {}
    """The latest order for each node, as `repairs` has its latest request."""

    def maintenance_until(self, node: str | None, now: datetime) -> datetime | None:
        work = self.maintenance.get(node or "")
        return work.until if work and now < work.until else None


def change_control(configmaps: ConfigMaps, change: Callable[[Control], Control]) -> Control:
    try:
        return configmaps.update(NAME, ROLE, Control(), change)
    except Damaged:
        # The damaged document is now backed up and reset, and the command should still take effect.
        return configmaps.update(NAME, ROLE, Control(), change)
