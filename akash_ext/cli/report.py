"""`akash-ext report`."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime, timedelta
from http.client import HTTPConnection, HTTPException
from urllib.parse import quote

import click
import msgspec
from msgspec.structs import replace

from akash_ext.alerts import notices
from akash_ext.alerts.record import Incident, Record
from akash_ext.api.helpers import counted, listed
from akash_ext.cli.common import config_option, parse_duration, set_up_logging
from akash_ext.cli.incidents import COLOURS
from akash_ext.cli.layout import echo_sections, heading, paragraph
from akash_ext.clock import minute_time, system_time
from akash_ext.config import Config, split_address
from akash_ext.errors import Unavailable
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps
from akash_ext.kube.election import running_leader
from akash_ext.kube.store import Store
from akash_ext.reporting.activity import ActivityLog
from akash_ext.reporting.cards import KEEP_FAULTS, CardFault, FailedCards
from akash_ext.reporting.hours import STORED_EVERY, Hours
from akash_ext.reporting.market import Market
from akash_ext.reporting.period import (
    LeaseExits,
    Period,
    card_row,
    exits_since,
    gpu_lines,
    order_lines,
    period_of,
)
from akash_ext.sources.history import HISTORY
from akash_ext.stored import SHAPES

_LEADER_SECONDS, _LAG_TO_MENTION = 2, timedelta(seconds=5)
_LEASES_SHOWN = 10
_SIDES = {"provider": "on your side", "tenant": "on the tenant's side", "unknown": "on either side"}


@click.command()
@config_option
@click.option(
    "--since",
    metavar="TIME",
    callback=lambda _context, _option, text: parse_duration(text, KEEP_FAULTS.days),
    default="24h",
    show_default=True,
    help="How far back to go, as in 12h or 30d. Incidents and sums are kept for 90 days.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, not text.")
def report(config: Config, since: timedelta, as_json: bool) -> None:
    """Show what has happened and what it cost: incidents, GPU-hours, orders and failed cards.

    Exit status: 0 shown; 2 bad usage; 3 the record could not be read, or only in part.
    """
    set_up_logging(logging.WARNING)
    namespace = config.state.namespace
    with closing(Kube(config.kubernetes, read_only=True)) as kube:
        store = Store(SHAPES, ConfigMaps(kube, namespace))
        store.load()
        leader = running_leader(kube, namespace)
    if store.newer_format:
        raise Unavailable(store.newer_format)
    period = (leader and _ask_leader(config, leader, since)) or _stored(store, since, bool(leader))
    period = replace(period, exits=exits_since(store.read(HISTORY), period.since))
    if as_json:
        click.echo(json.dumps(period.as_dict(), indent=2))
    else:
        echo_sections(_sections(period))
    if not leader:
        click.echo(f"Warning: no akash-ext is running in namespace {namespace}.", err=True)
    if store.damaged:
        raise Unavailable(f"part of the record is damaged: {', '.join(sorted(store.damaged))}")


def _ask_leader(config: Config, leader: str, span: timedelta) -> Period | None:
    """Returns the leader's own figures, which are the page's, if it runs on this machine."""
    if not config.http.operator_listen:
        return None
    host, port = split_address(config.http.operator_listen)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    with (
        suppress(OSError, HTTPException, msgspec.DecodeError),
        closing(HTTPConnection(host, port, timeout=_LEADER_SECONDS)) as connection,
    ):
        connection.request("GET", f"/period/{quote(leader)}/{span.total_seconds():.0f}")
        return msgspec.json.decode(connection.getresponse().read(), type=Period)
    return None


def _stored(store: Store, span: timedelta, is_running: bool) -> Period:
    now, hours = system_time(), Hours(store)
    stored_at = hours.latest and hours.latest.at
    # The leader stores a change within 5 minutes, so its last sample can be extended to now.
    if is_running and stored_at and now - stored_at < STORED_EVERY * 1.1:
        hours.carry_on(now)
    parts = (Record(store), FailedCards(store), hours, Market(store), ActivityLog(store).latest)
    return replace(period_of(*parts, now - span, now), counted_until=stored_at)


def _sections(period: Period) -> Iterator[Iterable[str]]:
    if not period.counted_until and not period.incidents:
        yield ["Nothing is on record: akash-ext has not run in this cluster."]
        return
    count = counted(len(period.incidents), "incident") if period.incidents else "No incident"
    yield [
        heading(f"{count} on record since {minute_time(max(period.since, period.counted_since))}")
    ]
    incidents = sorted(period.incidents, key=lambda each: (bool(each.closed_at), each.harm))
    yield from (_incident(each, period.until) for each in incidents)
    sums = [*gpu_lines(period), *order_lines(period)]
    if period.counted_until and period.until - period.counted_until > _LAG_TO_MENTION:
        sums.append(f"These sums were last stored at {minute_time(period.counted_until)}.")
    yield [
        heading(f"Since {minute_time(period.counted_since)}"),
        *(line for sentence in sums for line in paragraph(sentence, "  ")),
    ]
    yield _exits(period.exits)
    if period.cards:
        yield [heading(f"{counted(len(period.cards), 'card')} failed in the last year")]
    yield from map(_card, period.cards)


def _incident(incident: Incident, now: datetime) -> Iterator[str]:
    state = "resolved" if incident.resolved else "not seen to be fixed"
    title = f"{incident.label}: {state if incident.closed_at else 'still open'}"
    yield heading(f"{minute_time(incident.began)}  {title}", COLOURS[incident.severity])
    yield from paragraph(incident.message, "  Report:  ")
    yield from paragraph(listed(incident.consequences, most=8), "  Related: ")
    yield from paragraph(incident.done, "  Done:    ")
    yield from paragraph(listed(incident.leases, total=incident.leases_hit), "  Leases:  ")
    yield from paragraph(incident.ended_by, "  End:     ")
    yield from paragraph(notices.cost(incident, now), "  Cost:    ")
    yield from paragraph(incident.advice, "  Next:    ")


def _exits(leases: list[LeaseExits]) -> Iterator[str]:
    if leases:
        yield heading(f"Tenants' containers stopped in {counted(len(leases), 'lease')}")
    for each in leases[:_LEASES_SHOWN]:
        sides = ", ".join(f"{count} {_SIDES[side]}" for side, count in each.by_side.items())
        yield from paragraph(f"{each.lease}: {sides}.", "  ")
        yield from paragraph(each.latest_cause or "", "    The latest: ")
    if leases[_LEASES_SHOWN:]:
        yield f"  and {counted(len(leases) - _LEASES_SHOWN, 'more lease')}; --json lists them all"


def _card(faults: list[CardFault]) -> Iterator[str]:
    card = card_row(faults)
    yield from paragraph(f"{card['model'] or 'A GPU'} in slot {card['pci']} of {card['node']}")
    for label, field in (("UUID:", "uuid"), ("Serial:", "serial"), ("Driver:", "driver")):
        yield from paragraph(card[field] or "not known", f"  {label:9}")
    for fault in faults:
        moved = (fault.node, fault.pci) != (card["node"], card["pci"])
        where = f" in slot {fault.pci} of {fault.node}" if moved else ""
        dated = [(xid.at, f"Xid {xid.code}{where}") for xid in fault.xids]
        for at, text in dated or [(fault.at, fault.message)]:
            yield from paragraph(text, f"  {minute_time(at)}  ")
        if fault.evidence:
            yield f"  Evidence: {fault.node}:{fault.evidence}"
