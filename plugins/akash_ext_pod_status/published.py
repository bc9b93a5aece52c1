"""What a service's tenant has been told lately. It lives in the plugin's memory of the lease."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from akash_ext import Diagnosis, Remember

HOUR = timedelta(hours=1)
# Kubernetes refuses a repeat only while the first Event exists, which is for an hour.
ASK_FOR = timedelta(minutes=30)
# After this the summary takes over from a single Event, which is about to expire.
VISIBLE_FOR = timedelta(minutes=45)
RECOVERY_SHOWN_FOR = timedelta(minutes=10)
# An exit that is still being asked for is weighed against the hour before it.
KEEP_FOR = HOUR + ASK_FOR


class ExitEvent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An exit that has an Event of its own.

    The note is kept, since the exit may leave the history before the Event is published.
    """

    exit: str
    seen_at: datetime
    pod: str
    reason: str
    note: str
    cause: str
    told_restart: bool = False
    told_loop: bool = False


class StuckPod(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A pod that the tenant was told cannot start, so that its recovery is told too."""

    pod: str
    diagnosis: Diagnosis
    over_at: datetime | None = None


class Published(Struct, frozen=True, kw_only=True, omit_defaults=True):
    singles: tuple[ExitEvent, ...] = ()
    blockage: StuckPod | None = None
    summarised: bool = False
    """A summary went out beside the single Events, and has to be kept true."""

    def remember(self, service: str) -> Remember:
        return Remember(service, msgspec.to_builtins(self) or None)

    def turning_points(self) -> Iterator[datetime]:
        for single in self.singles:
            yield from (single.seen_at + wait for wait in (ASK_FOR, VISIBLE_FOR, KEEP_FOR))
        if self.blockage and self.blockage.over_at:
            yield self.blockage.over_at + RECOVERY_SHOWN_FOR
