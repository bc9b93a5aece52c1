"""GPU time and orders, summed by the hour. Time that was not observed is in no sum."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from msgspec import Struct, field
from msgspec.structs import replace

from akash_ext.alerts.availability import NodeGpus
from akash_ext.alerts.record import KEEP_INCIDENTS
from akash_ext.api.facts import Bidding, Cluster
from akash_ext.kube.store import Store
from akash_ext.rates import TokenBucket

HOUR, LATEST = "hour", "hours-latest"
ONE_HOUR = timedelta(hours=1)
STORED_EVERY = timedelta(minutes=15)
# A change is stored at once, up to `_BURST` in a row, and then one every `_PACE`.
_BURST, _PACE = 20, timedelta(minutes=5)


class Gpus(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Counts of GPUs; in an `Hour`, GPU-seconds."""

    leased: float = 0
    for_rent: float = field(default=0, name="on_sale")
    unavailable: Mapping[str, float] = field(default_factory=dict, name="off_sale")
    """Unavailable GPUs by cause: the code of the node's incident, or else the obstacle."""
    unknown: float = 0

    @property
    def total(self) -> float:
        return self.leased + self.for_rent + sum(self.unavailable.values()) + self.unknown

    def plus(self, other: "Gpus", times: float = 1) -> "Gpus":
        return Gpus(
            leased=self.leased + other.leased * times,
            for_rent=self.for_rent + other.for_rent * times,
            unavailable={
                cause: self.unavailable.get(cause, 0) + other.unavailable.get(cause, 0) * times
                for cause in {**self.unavailable, **other.unavailable}
            },
            unknown=self.unknown + other.unknown * times,
        )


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


def count_gpus(
    availability: Mapping[str, NodeGpus], causes: Mapping[str, str], cluster: Cluster
) -> Gpus:
    """`causes` has the code of each node's incident."""
    off: Counter[str] = Counter()
    for name, gpus in availability.items():
        if gpus.unavailable:
            off[causes.get(name, gpus.why)] += gpus.unavailable
    for_rent = sum(gpus.for_rent for gpus in availability.values())
    off["other-workloads"] = sum(gpus.foreign for gpus in availability.values())
    off["closed-orders"] = leaked = min(for_rent, cluster.dropped.gpu if cluster.dropped else 0)
    return Gpus(
        leased=sum(gpus.leased for gpus in availability.values()),
        for_rent=for_rent - leaked,
        unavailable=dict(+off),
        unknown=sum(gpus.unknown for gpus in availability.values()),
    )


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

    def note(self, gpus: Gpus | None, cluster: Cluster, now: datetime) -> None:
        if self._is_unbroken:
            self.carry_on(now)
        has_log = cluster.knows("provider-log")
        self._is_unbroken, self.latest = True, Latest(at=now, gpus=gpus, has_log=has_log)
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
                gpus = hour.gpus.plus(latest.gpus, seconds)
                hour = replace(hour, seconds=hour.seconds + seconds, gpus=gpus)
            self._put(start, replace(hour, log_seconds=hour.log_seconds + seconds * latest.has_log))
        self.latest = replace(latest, at=until)

    def forget_old(self, now: datetime) -> None:
        for start in [start for start in self._hours if now - start > KEEP_INCIDENTS]:
            del self._hours[start]
            self._store.put(HOUR, _key(start), None)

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
