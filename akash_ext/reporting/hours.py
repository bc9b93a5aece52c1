"""GPU time and orders, summed by the hour. Time that was not observed is in no sum."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.alerts.availability import Gpus, combined
from akash_ext.alerts.record import KEEP_INCIDENTS
from akash_ext.api.facts import Bidding, Cluster
from akash_ext.kube.store import Store
from akash_ext.rates import TokenBucket

HOUR, LATEST = "hour", "hours-latest"
ONE_HOUR = timedelta(hours=1)
STORED_EVERY = timedelta(minutes=15)
# A change is stored at once, up to `_BURST` in a row, and then one every `_PACE`.
_BURST, _PACE = 20, timedelta(minutes=5)


class Orders(Struct, frozen=True, kw_only=True, omit_defaults=True):
    seen: int = 0
    bid: int = 0
    won: int = 0
    declined: Mapping[str, int] = {}

    def plus(self, other: "Orders | Bidding", times: int = 1) -> "Orders":
        declined = Counter(self.declined)
        declined.update({reason: count * times for reason, count in other.declined.items()})
        return Orders(
            seen=self.seen + other.seen * times,
            bid=self.bid + other.bid * times,
            won=self.won + other.won * times,
            declined=dict(+declined),
        )


class Hour(Struct, frozen=True, kw_only=True, omit_defaults=True):
    seconds: float = 0
    """How long the cluster was observed."""
    log_seconds: float = 0
    """How long the provider's log, and so its orders, was observed."""
    gpus: Gpus = Gpus()
    orders: Orders = Orders()


class Latest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The state when the hours were last updated."""

    at: datetime
    gpus: Gpus | None = None
    """`None` while the cluster cannot be read."""
    has_log: bool = False
    has_recipients: bool = True
    """Whether any plugin takes alerts."""
    has_stopped: bool = False
    """akash-ext stopped at that time. Otherwise it may have run for `STORED_EVERY` longer."""
    first_at: datetime | None = None
    """When the first record was made."""


class Hours:
    """The hourly sums. Written on the loop, and safe to read from any thread."""

    def __init__(self, store: Store) -> None:
        self.latest: Latest | None = store.read(LATEST).get("")
        self._store = store
        self._hours: dict[datetime, Hour] = {
            datetime.fromisoformat(key): hour for key, hour in store.read(HOUR).items()
        }
        self._unsaved: set[datetime] = set()
        self._saved: Latest | None = None
        self._is_unbroken = False
        self._has_changed = False
        self._bidding: Bidding | None = None
        self._writes = TokenBucket(1 / _PACE.total_seconds(), _BURST, self._latest_timestamp)

    def since(self, start: datetime) -> dict[datetime, Hour]:
        """Returns the hours from `start` on, in order, by the time at which each begins."""
        return {at: hour for at, hour in sorted(self._hours.copy().items()) if at >= start}

    def skip(self) -> None:
        """Count the time since the last call as not observed."""
        self._is_unbroken = False

    @property
    def first_at(self) -> datetime | None:
        """When the first record was made. Release 0.1 did not store that."""
        if not (latest := self.latest):
            return None
        return latest.first_at or min(self._hours.copy(), default=latest.at)

    def note(
        self, gpus: Gpus | None, cluster: Cluster, now: datetime, *, has_recipients: bool = True
    ) -> None:
        first_at, has_log = min(self.first_at or now, now), cluster.knows("provider-log")
        if self._is_unbroken:
            self.carry_on(now)
        self._is_unbroken = True
        self.latest = Latest(
            at=now, gpus=gpus, has_log=has_log, has_recipients=has_recipients, first_at=first_at
        )
        self._count_orders(cluster.bidding, now)
        saved = self._saved
        self._has_changed |= not saved or (saved.gpus, saved.has_log) != (gpus, has_log)
        overdue = saved and not saved.at <= now < saved.at + STORED_EVERY
        if overdue or (self._has_changed and self._writes.take()):
            self.save()

    def carry_on(self, until: datetime) -> None:
        """Add the time since `latest`, in which nothing has changed."""
        if not (latest := self.latest):
            return
        for start, seconds in _by_hour(latest.at, until):
            hour = self._hours.get(start, Hour())
            # After the clock has been set back, the same time comes by again.
            passed = min(until - start, ONE_HOUR).total_seconds()
            seconds = max(0, min(seconds, passed - hour.seconds))
            if latest.gpus is not None:
                gpus = combined((hour.gpus, latest.gpus.times(seconds)))
                hour = replace(hour, seconds=hour.seconds + seconds, gpus=gpus)
            self._put(start, replace(hour, log_seconds=hour.log_seconds + seconds * latest.has_log))
        self.latest = replace(latest, at=until)

    def forget_old(self, now: datetime) -> None:
        for start in [start for start in self._hours if now - start > KEEP_INCIDENTS]:
            del self._hours[start]
            self._store.put(HOUR, _key(start), None)

    def stop(self, now: datetime) -> None:
        if self._is_unbroken:
            self.carry_on(now)
        self.latest = self.latest and replace(self.latest, has_stopped=True)
        self.save()

    def save(self) -> None:
        if not self.latest:
            return
        for start in self._unsaved:
            self._store.put(HOUR, _key(start), self._hours.get(start))
        self._store.put(LATEST, "", self.latest)
        self._unsaved, self._saved, self._has_changed = set(), self.latest, False

    def _count_orders(self, bidding: Bidding | None, now: datetime) -> None:
        """Add new orders.

        The first figure is skipped: an earlier process may have counted that backlog.
        """
        before, self._bidding = self._bidding, bidding
        if before is None or bidding is None or bidding is before:
            return
        if (new := Orders().plus(bidding).plus(before, -1)) != Orders():
            hour = self._hours.get(start := start_of_hour(now), Hour())
            self._put(start, replace(hour, orders=hour.orders.plus(new)))
            self._has_changed = True

    def _latest_timestamp(self) -> float:
        return self.latest.at.timestamp() if self.latest else 0

    def _put(self, start: datetime, hour: Hour) -> None:
        self._hours[start] = hour
        self._unsaved.add(start)


def start_of_hour(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def _key(start: datetime) -> str:
    return f"{start:%Y-%m-%dT%H}Z"


def _by_hour(start: datetime, end: datetime) -> Iterator[tuple[datetime, float]]:
    while start < end:
        hour = start_of_hour(start)
        until = min(end, hour + ONE_HOUR)
        yield hour, (until - start).total_seconds()
        start = until
