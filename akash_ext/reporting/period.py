"""What happened in a period and what it cost, as JSON and as text, for `report` and the digest."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import reduce

from akash_ext.alerts.record import Incident, Record
from akash_ext.api.helpers import format_duration
from akash_ext.api.report import FORMAT, Row, time_or_null
from akash_ext.reporting.cards import CardFault, FailedCards
from akash_ext.reporting.hours import Gpus, Hours, Orders, start_of_hour


@dataclass(frozen=True, kw_only=True)
class Period:
    since: datetime
    until: datetime
    incidents: list[Incident]
    """The incidents that were open at any time in the period, the oldest first."""
    counted_since: datetime
    """The sums are of whole hours, so they may begin before `since`."""
    gpu_hours: Gpus
    """`unknown` includes the unseen hours, for as many GPUs as were last seen."""
    unseen_hours: float
    orders: Orders
    hours_without_log: float
    cards: list[list[CardFault]]
    """Every recorded card with its faults, whether or not they are in the period."""

    def as_dict(self) -> Row:
        gpus, orders = self.gpu_hours, self.orders
        return {
            "format": FORMAT,
            "since": time_or_null(self.since),
            "until": time_or_null(self.until),
            "incidents": [_incident_row(each, self.until) for each in self.incidents],
            "gpu_hours": {
                "since": time_or_null(self.counted_since),
                "leased": round(gpus.leased, 4),
                "on_sale": round(gpus.for_rent, 4),
                "off_sale": round(sum(gpus.unavailable.values()), 4),
                "off_sale_by_cause": [
                    {"cause": cause, "gpu_hours": round(hours, 4)}
                    for cause, hours in gpus.unavailable.items()
                ],
                "unknown": round(gpus.unknown, 4),
                "unseen_hours": round(self.unseen_hours, 4),
            },
            "orders": {
                "seen": orders.seen,
                "bid": orders.bid,
                "won": orders.won,
                "declined": [{"reason": why, "orders": n} for why, n in orders.declined.items()],
                "unseen_hours": round(self.hours_without_log, 4),
            },
            "cards": list(map(card_row, self.cards)),
        }


def period_of(
    record: Record, cards: FailedCards, hours: Hours, since: datetime, until: datetime
) -> Period:
    counted = list(hours.since(start := start_of_hour(since)).values())
    span = (until - start).total_seconds()
    unseen = max(0, span - sum(hour.seconds for hour in counted))
    seconds = reduce(Gpus.plus, (hour.gpus for hour in counted), Gpus())
    last_seen = next((hour for hour in reversed(counted) if hour.seconds), None)
    fleet = round(last_seen.gpus.total / last_seen.seconds) if last_seen else 0
    if hours.latest and hours.latest.gpus:
        fleet = round(hours.latest.gpus.total)
    incidents = (
        each for each in record.incidents if not (each.alerted and each.alerted.as_leftover)
    )
    return Period(
        since=since,
        until=until,
        incidents=[each for each in incidents if (each.closed_at or until) >= since],
        counted_since=start,
        gpu_hours=Gpus().plus(seconds.plus(Gpus(unknown=fleet), unseen), 1 / 3600),
        unseen_hours=unseen / 3600,
        orders=reduce(Orders.plus, (hour.orders for hour in counted), Orders()),
        hours_without_log=max(0, span - sum(hour.log_seconds for hour in counted)) / 3600,
        cards=cards.by_card,
    )


def card_row(faults: list[CardFault]) -> Row:
    """Returns a card's latest known identity, with all its faults."""
    row: Row = {
        field: next(filter(None, (getattr(fault, field) for fault in reversed(faults))), None)
        for field in ("node", "pci", "model", "uuid", "serial", "driver")
    }
    return row | {"faults": list(map(_fault_row, faults))}


def _fault_row(fault: CardFault) -> Row:
    return {
        "at": time_or_null(fault.at),
        "node": fault.node,
        "pci": fault.pci,
        "driver": fault.driver,
        "message": fault.message,
        "xids": [{"xid": xid.code, "at": time_or_null(xid.at)} for xid in fault.xids],
    }


def _incident_row(incident: Incident, now: datetime) -> Row:
    return {
        "code": incident.code,
        "node": incident.node,
        "nodes": list(incident.nodes),
        "severity": incident.severity,
        "opened_at": time_or_null(incident.opened_at),
        "closed_at": time_or_null(incident.closed_at),
        "seconds": round(((incident.closed_at or now) - incident.opened_at).total_seconds()),
        "message": incident.message,
        "done": incident.done,
        "ended_by": incident.ended_by or None,
        "consequences": list(incident.consequences),
        "leases": list(incident.leases),
        "leases_hit": incident.leases_hit,
        "gpu_hours_off_sale": round(incident.gpu_hours, 4),
    }


# A shorter gap is only the time between two turns, or a restart.
_NOTABLE_HOURS = 1 / 60


def gpu_lines(period: Period) -> Iterator[str]:
    gpus = period.gpu_hours
    off = sorted(gpus.unavailable.items(), key=lambda item: -item[1])
    yield (
        f"GPU-hours: {_figure(gpus.leased)} leased, {_figure(gpus.for_rent)} for rent, "
        f"{_figure(sum(gpus.unavailable.values()))} unavailable, {_figure(gpus.unknown)} unknown."
    )
    if off:
        yield f"Unavailable: {', '.join(f'{_figure(hours)} {cause}' for cause, hours in off)}."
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
