"""What happened in a period and what it cost, as JSON and as text, for `report` and the digest."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import reduce

from msgspec import Struct
from msgspec.structs import asdict

from akash_ext.alerts.availability import OBSTACLES, Gpus, combined
from akash_ext.alerts.notices import gpu_hours
from akash_ext.alerts.record import Incident, Record
from akash_ext.api.helpers import format_duration
from akash_ext.api.report import FORMAT, Row, time_or_null
from akash_ext.reporting.activity import Activity, Gap
from akash_ext.reporting.cards import CardFault, FailedCards
from akash_ext.reporting.hours import Hours, Orders, start_of_hour
from akash_ext.reporting.market import Market, MarketSummary, market_lines, market_row
from akash_ext.sources.history import LeaseHistory


class LeaseExits(Struct, frozen=True, kw_only=True):
    """One lease's exits in the period, as far as its history still has them."""

    lease: str
    by_side: Mapping[str, int]
    latest_cause: str | None


class Period(Struct, frozen=True, kw_only=True):
    since: datetime
    until: datetime
    incidents: list[Incident]
    """The incidents that were open at any time in the period, the oldest first."""
    counted_since: datetime
    """The sums begin at the full hour before `since`, or with the first record if that is later."""
    counted_until: datetime | None
    """When the sums were last brought up to date; `None` if there is no record."""
    gaps: list[Gap]
    gpu_hours: Gpus
    """`unknown` includes the unseen hours, for as many GPUs as were last seen."""
    unseen_hours: float
    orders: Orders
    hours_without_log: float
    cards: list[list[CardFault]]
    """Every recorded card with its faults, whether or not they are in the period."""
    market: MarketSummary | None
    """`None` if the chain was not read in the period."""
    exits: list[LeaseExits] = []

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
                "reserved": round(gpus.reserved, 4),
                "on_sale": round(gpus.for_rent, 4),
                "off_sale": round(gpus.lost, 4),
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
            "market": market_row(self.market) if self.market else None,
            "cards": list(map(card_row, self.cards)),
            "gaps": [
                {
                    "since": time_or_null(gap.since),
                    "until": time_or_null(gap.until),
                    "cause": gap.cause,
                }
                for gap in self.gaps
            ],
            "tenant_exits": list(map(asdict, self.exits)),
        }


def period_of(
    record: Record,
    cards: FailedCards,
    hours: Hours,
    market: Market,
    activity: Activity,
    since: datetime,
    until: datetime,
) -> Period:
    counted, latest = list(hours.since(start_of_hour(since)).values()), hours.latest
    start = min(max(start_of_hour(since), hours.first_at or until), until)
    span = (until - start).total_seconds()
    unseen = max(0, span - sum(hour.seconds for hour in counted))
    last_seen = next((hour for hour in reversed(counted) if hour.seconds), None)
    fleet = round(last_seen.gpus.total / last_seen.seconds) if last_seen else 0
    if latest and latest.gpus:
        fleet = round(latest.gpus.total)
    seconds = combined((*(hour.gpus for hour in counted), Gpus(unknown=fleet * unseen)))
    incidents = [
        each
        if each.closed_at
        else each.unobserved_from(latest.at if latest else until).costed(until)
        for each in record.incidents
        if (each.closed_at or until) >= since and not (each.alerted and each.alerted.as_leftover)
    ]
    return Period(
        since=since,
        until=until,
        incidents=incidents,
        counted_since=start,
        counted_until=latest.at if latest else None,
        gaps=[gap for gap in activity.gaps if gap.until > start],
        gpu_hours=seconds.times(1 / 3600),
        unseen_hours=unseen / 3600,
        orders=reduce(Orders.plus, (hour.orders for hour in counted), Orders()),
        hours_without_log=max(0, span - sum(hour.log_seconds for hour in counted)) / 3600,
        cards=cards.by_card,
        market=market.summary(since, until),
    )


def exits_since(histories: Mapping[str, LeaseHistory], since: datetime) -> list[LeaseExits]:
    """Returns the leases that had exits, those with the most on the provider's side first."""
    found = []
    for namespace, history in histories.items():
        said = [exit.diagnosis for exit in history.exits if exit.at >= since]
        if sides := Counter[str](each.side if each else "unknown" for each in said):
            name, cause = str(history.id or namespace), said[-1].cause if said[-1] else None
            found.append(LeaseExits(lease=name, by_side=sides, latest_cause=cause))
    sides_first = ("provider", "unknown", "tenant")
    return sorted(found, key=lambda each: [-each.by_side.get(side, 0) for side in sides_first])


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
        "evidence": fault.evidence,
        "xids": [{"xid": xid.code, "at": time_or_null(xid.at)} for xid in fault.xids],
    }


def _incident_row(incident: Incident, now: datetime) -> Row:
    return {
        "code": incident.code,
        "node": incident.node,
        "nodes": list(incident.nodes),
        "severity": incident.severity,
        "began_at": time_or_null(incident.began),
        "opened_at": time_or_null(incident.opened_at),
        "closed_at": time_or_null(incident.closed_at),
        "seconds": round(((incident.closed_at or now) - incident.began).total_seconds()),
        "unobserved_seconds": round(incident.unobserved_seconds),
        "message": incident.message,
        "done": incident.done,
        "ended_by": incident.ended_by or None,
        "resolved": incident.resolved if incident.closed_at else None,
        "consequences": list(incident.consequences),
        "leases": list(incident.leases),
        "leases_hit": incident.leases_hit,
        "gpu_hours_off_sale": round(incident.gpu_hours, 4),
    }


# A shorter gap is only the time between two turns, or a restart.
_NOTABLE_HOURS = 1 / 60
_GAPS_NAMED = 5


def gpu_lines(period: Period) -> Iterator[str]:
    gpus = period.gpu_hours
    states = (f"{_figure(hours)} {state}" for state, hours in gpus.by_state.items())
    yield f"GPU-hours: {', '.join(states)}."
    for cause, hours in sorted(gpus.unavailable.items(), key=lambda item: -item[1]):
        why = f"while {OBSTACLES[cause].text}" if cause in OBSTACLES else f"through {cause}"
        yield f"Unavailable: {_figure(hours)} {why}."
    if period.unseen_hours >= _NOTABLE_HOURS:
        yield f"akash-ext did not observe {_span(period.unseen_hours)} of this time."
    yield from map(str, period.gaps[-_GAPS_NAMED:])


def order_lines(period: Period) -> Iterator[str]:
    yield from _logged_orders(period)
    if period.market:
        yield from market_lines(period.market)


def _logged_orders(period: Period) -> Iterator[str]:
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
    return gpu_hours(hours).removesuffix(".0")


def _span(hours: float) -> str:
    return format_duration(timedelta(hours=hours))
