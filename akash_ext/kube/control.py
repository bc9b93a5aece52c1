"""What people have told us with `pause`, `resume` and `clear-fault`."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from akash_ext.kube.configmaps import ConfigMaps, Damaged

NAME, ROLE = "akash-ext-control", "control"


class Pause(Struct, frozen=True, kw_only=True):
    since: datetime
    reason: str = ""


class Control(Struct, frozen=True, kw_only=True):
    paused: Pause | None = None
    cleared: dict[str, datetime] = {}
    """When `clear-fault` was last run, by node."""


def change_control(configmaps: ConfigMaps, change: Callable[[Control], Control]) -> Control:
    try:
        return configmaps.update(NAME, ROLE, Control(), change)
    except Damaged:
        # It has been set aside by now, and a person's order should still be carried out.
        return configmaps.update(NAME, ROLE, Control(), change)
