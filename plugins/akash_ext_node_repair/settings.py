"""The table `[plugins.node-repair]`."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct

_Wait = Annotated[float, Meta(ge=0, le=86400)]
_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]"
Waivable = Literal["provider", "control-plane", "rpc-node", "ceph", "controller"]


class Settings(Struct, frozen=True, kw_only=True):
    notice_seconds: _Wait = 300
    deadline_seconds: Annotated[float, Meta(ge=1, le=86400)] = 2400
    response_seconds: _Wait = 3600
    window: str = ""
    waive: tuple[Waivable, ...] = ()

    def __post_init__(self) -> None:
        if self.window and not re.fullmatch(rf"({_TIME})-(?!\1){_TIME}", self.window):
            raise ValueError("window: expected two different times in UTC, as in '22:00-06:00'")

    @property
    def deadline(self) -> timedelta:
        return timedelta(seconds=self.deadline_seconds)

    def is_in_window(self, at: datetime) -> bool:
        if not self.window:
            return True
        (start, end), time = self.window.split("-"), f"{at.astimezone(UTC):%H:%M}"
        return start <= time < end if start < end else not end <= time < start
