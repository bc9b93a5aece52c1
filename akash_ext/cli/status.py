"""`akash-ext status`: the leader's stored incidents, beside the GPUs as they are now."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from datetime import datetime

import click
from msgspec import Struct

from akash_ext.alerts.availability import GpuAccount
from akash_ext.alerts.record import Incident, Record
from akash_ext.alerts.recovery import sizes_to_keep
from akash_ext.api.helpers import counted, format_duration, listed, sentences
from akash_ext.api.report import FORMAT, Row, time_or_null
from akash_ext.cli.common import config_option, set_up_logging
from akash_ext.cli.incidents import COLOURS
from akash_ext.cli.layout import echo_sections, heading, paragraph
from akash_ext.cli.live import LivePass
from akash_ext.clock import minute_time, system_time
from akash_ext.config import Config
from akash_ext.errors import Unavailable
from akash_ext.hooks.tracker import TRACKED
from akash_ext.kube.client import Kube
from akash_ext.kube.election import running_leader
from akash_ext.kube.store import Store
from akash_ext.reporting.hours import Hours
from akash_ext.reporting.standing import Item, Standing, Tone
from akash_ext.sources.world import World

_IN_FULL, _IN_A_LINE = 3, 6


class Status(Struct, frozen=True):
    standing: Standing
    is_running: bool
    caveats: list[Item]
    tone: Tone
    headline: str
    now: datetime

    @property
    def exit_status(self) -> int:
        if self.standing.needing_a_person or not self.is_running:
            return 1
        return 3 if self.caveats else 0


@click.command()
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, not text.")
def status(config: Config, as_json: bool) -> None:
    """Show what needs a person, the GPUs, and what is paused, blocked or not monitored.

    Exit status: 0 no incident needs a person; 1 one does, or akash-ext is not running; 2 bad
    usage; 3 something could not be read.
    """
    set_up_logging(logging.WARNING)
    found = _read(config)
    if as_json:
        click.echo(json.dumps(_document(found), indent=2))
    else:
        echo_sections(_sections(found))
    raise SystemExit(found.exit_status)


def _read(config: Config) -> Status:
    now = system_time()
    live = LivePass(config, now)
    world, store = live.world, live.store
    for name in ("kubernetes", "state"):
        if error := world.sources[name].error:
            raise Unavailable(f"cannot read the cluster: {error}")
    with closing(Kube(config.kubernetes, read_only=True)) as kube:
        is_running = bool(running_leader(kube, config.state.namespace))
    loop = live.turn()
    standing = stored_standing(store, world, loop.hooks.expected_gpus)
    caveats = list(_caveats(world, is_running, config.state.namespace))
    # This pass opens at once what the leader has yet to confirm.
    known, seen = store.read(TRACKED), (each.finding for each in loop.tracker.opened)
    others = [f for f in seen if f.severity != "info" and (f.namespace or f.id not in known)]
    return Status(standing, is_running, caveats, *standing.headline(caveats, others), now)


def stored_standing(store: Store, world: World, expected_gpus: Mapping[str, int]) -> Standing:
    cluster, account, latest = world.cluster, GpuAccount(), Hours(store).latest
    incidents = [each for each in Record(store).open if not each.is_aftermath]
    findings = tuple(each.finding for each in store.read(TRACKED).values())
    sizes = {**sizes_to_keep(incidents, cluster), **expected_gpus}
    account.update(cluster, world.clock(), findings, sizes)
    return Standing(
        cluster=cluster,
        account=account,
        incidents=sorted(incidents, key=lambda each: each.harm),
        paused=world.control.paused,
        has_recipients=latest.has_recipients if latest else True,
    )


def _caveats(world: World, is_running: bool, namespace: str) -> Iterator[Item]:
    if not is_running:
        step = (
            "Nothing is fixed or alerted, and the incidents below may be out of date. Run "
            f"`kubectl -n {namespace} get pods`, and `akash-ext check` for the cluster's state."
        )
        yield Item("akash-ext is not running", step, "critical")
    for source in world.sources.values():
        is_expected = world.cluster.provider_stopped and source.name.startswith("provider")
        if source.is_unknown() and not is_expected:
            yield Item(f"Cannot read {source.name}", source.error or "")


def _sections(found: Status) -> Iterator[Iterable[str]]:
    standing, gpus = found.standing, found.standing.account.total
    colour = COLOURS.get(found.tone, "green")
    yield [
        *(heading(line, colour) for line in paragraph(f"{found.headline}.")),
        *(line for each in found.caveats for line in paragraph(f"{each.text}: {each.step}", "  ")),
    ]
    waiting, left = standing.needing_a_person, list(standing.left_by_a_person)
    yield _titled("Needs a person", [*_incidents(waiting, found.now), *_items(left)])
    others = [each for each in standing.incidents if each.attention == "none"]
    yield _titled("Open, with nothing to do now", _brief(others, found.now))
    causes = [each._replace(step="") if waiting or left else each for each in standing.unavailable]
    yield [
        heading(f"{counted(int(gpus.total), 'GPU')}{f': {gpus}' if gpus.total else ''}"),
        *_items(causes),
    ]
    if ends := [f"{name} until {minute_time(at)}" for name, at in standing.maintenance.items()]:
        yield _titled("Under maintenance", paragraph(f"{listed(ends)}.", "  "))
    shown = sentences(*(each.done for each in waiting[:_IN_FULL]))
    blocked = (Item(text, "") for text in standing.blocked if text not in shown)
    yield _titled("Blocked", _items(blocked))
    yield _titled("Not monitored", _items(standing.unmonitored))


def _titled(title: str, lines: Iterable[str]) -> list[str]:
    return [heading(title), *lines] if (lines := list(lines)) else []


def _incidents(incidents: list[Incident], now: datetime) -> Iterator[str]:
    for each in incidents[:_IN_FULL]:
        yield from _brief([each], now)
        yield from paragraph(each.waiting_for or each.message, "    ")
        yield from paragraph(each.done, "    Done: ")
        yield from paragraph(each.advice, "    Next: ")
    yield from _brief(incidents[_IN_FULL:], now)


def _brief(incidents: list[Incident], now: datetime) -> Iterator[str]:
    for each in incidents[:_IN_A_LINE]:
        level = "dismissed" if each.is_dismissed else each.severity_now
        line = f"{level.upper()} {each.heading}, for {format_duration(now - each.began)}"
        yield from (heading(part, COLOURS.get(level)) for part in paragraph(line, "  "))
    if incidents[_IN_A_LINE:]:
        yield f"  and {len(incidents) - _IN_A_LINE} more; --json lists them all"


def _items(items: Iterable[Item]) -> Iterator[str]:
    for each in items:
        yield from paragraph(sentences(each.text, each.step), "  ")


def _document(found: Status) -> Row:
    standing, gpus = found.standing, found.standing.account.total
    return {
        "format": FORMAT,
        "headline": found.headline,
        "tone": found.tone,
        "running": found.is_running,
        "incidents": list(map(_incident_row, standing.incidents)),
        "gpus": {state.replace(" ", "_"): int(count) for state, count in gpus.by_state.items()},
        "unavailable_by_cause": {cause: int(count) for cause, count in gpus.unavailable.items()},
        "paused_since": time_or_null(standing.paused.since if standing.paused else None),
        "maintenance": {name: time_or_null(at) for name, at in standing.maintenance.items()},
        "left_by_a_person": [each.text for each in standing.left_by_a_person],
        "blocked": list(standing.blocked),
        "not_monitored": [each.text for each in standing.unmonitored],
        "unknown_sources": [s.name for s in standing.cluster.sources.values() if s.is_unknown()],
    }


def _incident_row(incident: Incident) -> Row:
    return {
        "code": incident.code,
        "node": incident.node,
        "nodes": list(incident.nodes),
        "severity": incident.severity_now,
        "attention": incident.attention,
        "dismissed": incident.is_dismissed,
        "began_at": time_or_null(incident.began),
        "title": incident.title_now,
        "message": incident.waiting_for or incident.message,
        "done": incident.done,
        "next": incident.advice,
        "leases_at_risk": incident.leases_at_risk,
        "gpus_unavailable": incident.gpus_lost,
    }
