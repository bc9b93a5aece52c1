"""`akash-ext report`."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, timedelta

import click

from akash_ext.alerts import notices
from akash_ext.alerts.record import Incident, Record
from akash_ext.api.helpers import counted, listed
from akash_ext.cli.common import config_option, parse_duration, set_up_logging
from akash_ext.cli.incidents import COLOURS
from akash_ext.cli.layout import echo_sections, heading, paragraph
from akash_ext.clock import minute_time, system_time
from akash_ext.config import Config
from akash_ext.errors import Unavailable
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps
from akash_ext.kube.election import running_leader
from akash_ext.kube.store import Store
from akash_ext.reporting.cards import KEEP_FAULTS, CardFault, FailedCards
from akash_ext.reporting.hours import STORED_EVERY, Hours
from akash_ext.reporting.period import Period, card_row, gpu_lines, order_lines, period_of
from akash_ext.stored import SHAPES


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
        is_running = bool(running_leader(kube, namespace))
    if store.newer_format:
        raise Unavailable(store.newer_format)
    now, hours = system_time(), Hours(store)
    # The leader stores a change within 5 minutes, so its last sample can be extended to now.
    if is_running and hours.latest and now - hours.latest.at < STORED_EVERY * 1.1:
        hours.carry_on(now)
    period = period_of(Record(store), FailedCards(store), hours, now - since, now)
    if as_json:
        click.echo(json.dumps(period.as_dict(), indent=2))
    else:
        echo_sections(_sections(period))
    if not is_running:
        click.echo(f"Warning: no akash-ext is running in namespace {namespace}.", err=True)
    if store.damaged:
        raise Unavailable(f"part of the record is damaged: {', '.join(sorted(store.damaged))}")


def _sections(period: Period) -> Iterator[Iterable[str]]:
    count = counted(len(period.incidents), "incident") if period.incidents else "No incident"
    yield [heading(f"{count} on record since {minute_time(period.since)}")]
    yield from (_incident(each, period.until) for each in period.incidents)
    sums = (*gpu_lines(period), *order_lines(period))
    yield [
        heading(f"Since {minute_time(period.counted_since)}"),
        *(line for sentence in sums for line in paragraph(sentence, "  ")),
    ]
    if period.cards:
        yield [heading(f"{counted(len(period.cards), 'card')} failed in the last year")]
    yield from map(_card, period.cards)


def _incident(incident: Incident, now: datetime) -> Iterator[str]:
    state = "" if incident.closed_at else ", still open"
    title = f"{minute_time(incident.opened_at)}  {notices.title(incident)}{state}"
    yield heading(title, COLOURS[incident.severity])
    yield from paragraph(incident.message, "  Cause:   ")
    yield from paragraph(listed(incident.consequences, most=8), "  Related: ")
    yield from paragraph(incident.done, "  Done:    ")
    yield from paragraph(listed(incident.leases, total=incident.leases_hit), "  Leases:  ")
    yield from paragraph(incident.ended_by, "  End:     ")
    yield from paragraph(notices.cost(incident, now), "  Cost:    ")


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
