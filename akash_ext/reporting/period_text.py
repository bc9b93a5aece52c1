"""A period's sums in sentences, which `report` and the daily digest share."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext.api.helpers import format_duration
from akash_ext.reporting.period import Period

# Less is the time between two turns, or a restart.
_NOTABLE_HOURS = 1 / 60


def gpu_lines(period: Period) -> Iterator[str]:
    gpus = period.gpu_hours
    off = sorted(gpus.off_sale.items(), key=lambda item: -item[1])
    yield (
        f"GPU-hours: {_figure(gpus.leased)} leased, {_figure(gpus.on_sale)} on sale, "
        f"{_figure(sum(gpus.off_sale.values()))} off sale, {_figure(gpus.unknown)} unknown."
    )
    if off:
        yield f"Off sale: {', '.join(f'{_figure(hours)} {cause}' for cause, hours in off)}."
    if period.unseen_hours >= _NOTABLE_HOURS:
        yield f"akash-ext did not see {_span(period.unseen_hours)} of this time."


def order_lines(period: Period) -> Iterator[str]:
    orders, unseen = period.orders, period.hours_without_log
    read_for = period.until - period.counted_since - timedelta(hours=unseen)
    if not orders.seen and read_for < timedelta(milliseconds=1):
        yield "Orders: unknown, since the provider's log was not read."
        return
    yield f"Orders: {orders.seen:,} seen, {orders.bid:,} bid on, {orders.won:,} won."
    if declined := sorted(orders.declined.items(), key=lambda item: -item[1]):
        yield f"Declined: {', '.join(f'{count:,} {reason}' for reason, count in declined)}."
    if unseen >= _NOTABLE_HOURS:
        yield f"The provider's log was not read for {_span(unseen)} of this time."


def _figure(hours: float) -> str:
    return "under 0.1" if 0 < hours < 0.05 else f"{hours:,.1f}".removesuffix(".0")


def _span(hours: float) -> str:
    return format_duration(timedelta(hours=hours))
