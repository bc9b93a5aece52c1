"""Delay new cordons and restarts of the inventory operator for some hours of each day."""

from dataclasses import dataclass
from datetime import UTC, datetime, time

from akash_ext import Cordon, Request, RestartInventory, hookimpl


@dataclass(frozen=True)
class QuietWindow:
    start: time
    end: time
    """Both in UTC. An end before the start is on the next day."""

    @hookimpl
    def screen_action(self, request: Request, now: datetime) -> str | None:
        if isinstance(request, Cordon | RestartInventory) and self._covers(now):
            return f"it is the quiet window until {self.end:%H:%M} UTC"
        return None

    def _covers(self, now: datetime) -> bool:
        clock = now.astimezone(UTC).time()
        if self.start <= self.end:
            return self.start <= clock < self.end
        return clock >= self.start or clock < self.end
