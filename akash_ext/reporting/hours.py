"""GPU time and orders, summed by the hour. Time that was not seen is in no sum."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from akash_ext.alerts.availability import NodeGpus
from akash_ext.alerts.record import KEEP_INCIDENTS
from akash_ext.api.facts import Bidding, Cluster
from akash_ext.kube.store import Store
from akash_ext.rates import TokenBucket

HOUR, LATEST = "hour", "hours-latest"
ONE_HOUR = timedelta(hours=1)
STORED_EVERY = timedelta(minutes=15)
# A change is stored at once, up to this many in a row, and then one in this time.
_BURST, _PACE = 20, timedelta(minutes=5)


class Gpus(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Counts of GPUs; in an `Hour`, GPU-seconds."""

    leased: float = 0
    on_sale: float = 0
    off_sale: Mapping[str, float] = {}
    """By cause: the code of the node's incident, else what stood in the way."""
    unknown: float = 0

    @property
    def total(self) -> float:
        return self.leased + self.on_sale + sum(self.off_sale.values()) + self.unknown

    def plus(self, other: "Gpus", times: float = 1) -> "Gpus":
        return Gpus(
            leased=self.leased + other.leased * times,
            on_sale=self.on_sale + other.on_sale * times,
            off_sale={
                cause: self.off_sale.get(cause, 0) + other.off_sale.get(cause, 0) * times
                for cause in {**self.off_sale, **other.off_sale}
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
    """For which the cluster was seen."""
    log_seconds: float = 0
    """For which the provider's log was, and so its orders."""
    gpus: Gpus = Gpus()
    orders: Orders = Orders()


class Latest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How things stood when the hours were last added to."""

    at: datetime
    gpus: Gpus | None = None
    """`None` while the cluster is not seen."""
    has_log: bool = False


def count_gpus(sales: Mapping[str, NodeGpus], causes: Mapping[str, str], cluster: Cluster) -> Gpus:
    """`causes` has the code of each node's incident."""
    off: Counter[str] = Counter()
    for name, sale in sales.items():
        if sale.off_sale:
            off[causes.get(name, sale.why)] += sale.off_sale
    on_sale = sum(sale.on_sale for sale in sales.values())
    off["other-workloads"] = sum(sale.foreign for sale in sales.values())
    off["closed-orders"] = ghosts = min(on_sale, cluster.dropped.gpu if cluster.dropped else 0)
    return Gpus(
        leased=sum(sale.leased for sale in sales.values()),
        on_sale=on_sale - ghosts,
        off_sale=dict(+off),
        unknown=sum(sale.unknown for sale in sales.values()),
    )


class Hours:
    """Written on the loop, and safe to read from any thread."""

    def __init__(self, store: Store) -> None:
        self.latest: Latest | None = store.read(LATEST).get("")
        self._store = store
        self._hours: dict[datetime, Hour] = {
            datetime.fromisoformat(key): hour for key, hour in store.read(HOUR).items()
        }
        self._unsaved: set[datetime] = set()
        self._saved: Latest | None = None
        self._is_unbroken = False
        self._has_news = False
        self._bidding: Bidding | None = None
        self._writes = TokenBucket(1 / _PACE.total_seconds(), _BURST, self._latest_timestamp)

    def since(self, start: datetime) -> dict[datetime, Hour]:
        """By their beginnings, in order."""
        return {at: hour for at, hour in sorted(self._hours.copy().items()) if at >= start}

    def skip(self) -> None:
        """The time since the last call has not been seen."""
        self._is_unbroken = False

    def note(self, gpus: Gpus | None, cluster: Cluster, now: datetime) -> None:
        if self._is_unbroken:
            self.carry_on(now)
        has_log = cluster.knows("provider-log")
        self._is_unbroken, self.latest = True, Latest(at=now, gpus=gpus, has_log=has_log)
        self._count_orders(cluster.bidding, now)
        saved = self._saved
        self._has_news |= not saved or (saved.gpus, saved.has_log) != (gpus, has_log)
        overdue = saved and not saved.at <= now < saved.at + STORED_EVERY
        if overdue or (self._has_news and self._writes.take()):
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
        self._unsaved, self._saved, self._has_news = set(), self.latest, False

    def _count_orders(self, bidding: Bidding | None, now: datetime) -> None:
        """The first count is of the log's backlog, which an earlier process may have counted."""
        before, self._bidding = self._bidding, bidding
        if before is None or bidding is None or bidding is before:
            return
        if (new := Orders().plus(bidding).plus(before, -1)) != Orders():
            hour = self._hours.get(start := start_of_hour(now), Hour())
            self._put(start, replace(hour, orders=hour.orders.plus(new)))
            self._has_news = True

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
