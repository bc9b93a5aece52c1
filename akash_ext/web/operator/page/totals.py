"""Where the GPUs are, now and through the last day, and what became of the orders."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from akash_ext.alerts.availability import OBSTACLES
from akash_ext.reporting.collector import Reporting
from akash_ext.reporting.hours import ONE_HOUR, Gpus, Orders, start_of_hour

HOURS = 24
_CAUSES = OBSTACLES | {
    "other-workloads": "used outside leases",
    "closed-orders": "held for closed orders",
}


@dataclass(frozen=True)
class Column:
    """One hour of the chart. Its figures are averages over the time that was seen."""

    start: datetime
    seen: float
    """The share of the hour."""
    gpus: Gpus

    @property
    def layers(self) -> Iterator[tuple[str, float, float]]:
        """From the bottom up: each one's name, its top and its height, in GPUs."""
        gpus, top = self.gpus, 0.0
        for name, height in (
            ("leased", gpus.leased),
            ("on sale", gpus.on_sale),
            ("off sale", sum(gpus.off_sale.values())),
            ("unknown", gpus.unknown),
        ):
            if height:
                yield name, (top := top + height), height


@dataclass(frozen=True)
class Totals:
    gpus: Gpus | None
    """`None` while the cluster cannot be seen."""
    columns: list[Column]
    orders: Orders
    log_seconds: float
    """For how long the provider's log, and so its orders, were seen."""

    @property
    def most_gpus(self) -> int:
        return round(max(column.gpus.total for column in self.columns))

    @property
    def off_sale(self) -> list[tuple[float, str]]:
        causes = self.gpus.off_sale.items() if self.gpus else ()
        return sorted(((count, _CAUSES.get(why, why)) for why, count in causes), reverse=True)


def totals(reporting: Reporting, now: datetime) -> Totals:
    starts = [start_of_hour(now) - back * ONE_HOUR for back in reversed(range(HOURS))]
    hours, columns, orders = reporting.hours.since(starts[0]), [], Orders()
    for start in starts:
        if (hour := hours.get(start)) and hour.seconds:
            share = min(1, hour.seconds / ONE_HOUR.total_seconds())
            columns.append(Column(start, share, Gpus().plus(hour.gpus, 1 / hour.seconds)))
        else:
            columns.append(Column(start, 0, Gpus()))
        orders = orders.plus(hour.orders) if hour else orders
    return Totals(reporting.gpus, columns, orders, sum(h.log_seconds for h in hours.values()))
