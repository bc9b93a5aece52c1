"""`akash-ext lease`."""

import json
import logging
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import groupby

import click

from akash_ext.api.helpers import counted, format_time
from akash_ext.api.report import FORMAT, LeaseView, Row, time_or_null
from akash_ext.cli.common import config_option, set_up_logging
from akash_ext.cli.layout import echo_sections, format_age, heading, paragraph, table
from akash_ext.cli.live import LivePass
from akash_ext.clock import system_time
from akash_ext.config import Config
from akash_ext.errors import InputError, Unavailable


@click.command()
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, not tables.")
@click.argument("dseq", type=click.IntRange(0, 2**64 - 1))
def lease(config: Config, as_json: bool, dseq: int) -> None:
    """Show a deployment's pods and exits, as its tenant sees them.

    Every lease with this DSEQ is shown, and an ended one for as long as its history is kept.

    Exit status: 0 shown; 2 bad usage, or no such lease; 3 the cluster or the stored history
    could not be read.
    """
    set_up_logging(logging.WARNING)
    now = system_time()
    live = LivePass(config, now)
    world = live.world
    if (kubernetes := world.sources["kubernetes"]).state != "ok":
        raise Unavailable(kubernetes.error or "Kubernetes did not answer")
    # The plugins add their diagnoses to the leases' histories.
    live.turn()
    named = sorted(
        (str(id), name) for name, id in world.lease_ids().items() if id and id.dseq == dseq
    )
    views = [view for _, name in named if (view := world.lease_view(name))]
    if views and as_json:
        click.echo(json.dumps(_document(views, now), indent=2))
    elif views:
        echo_sections(section for view in views for section in _sections(view, now))
    if (state := world.sources["state"]).state == "unknown":
        raise Unavailable(f"earlier exits and ended leases may be missing: {state.error}")
    if not views:
        raise InputError(f"no lease has the dseq {dseq}, and no history of one is kept")


def _document(views: list[LeaseView], now: datetime) -> Row:
    leases = [
        {"id": str(each.id), "namespace": each.namespace, "ended_at": time_or_null(each.ended_at)}
        for each in (view.lease for view in views)
    ]
    return {
        "format": FORMAT,
        "leases": leases,
        "pods": [row for view in views for row in view.pods(now)],
        "history": [row for view in views for row in view.history()],
    }


def _sections(view: LeaseView, now: datetime) -> Iterator[Iterable[str]]:
    shown = view.lease
    ended = f", ended {format_time(shown.ended_at)}" if shown.ended_at else ""
    yield [heading(f"Lease {shown.id}"), *paragraph(f"namespace {shown.namespace}{ended}", "  ")]
    yield _pods(view, now)
    yield _history(view)


def _pods(view: LeaseView, now: datetime) -> Iterator[str]:
    pods, rows = view.lease.pods, view.pods(now)
    yield heading("Pods" if pods else "No pods")
    cells = [
        (pod.name, _state(row, pod.waiting_reason, pod.phase), str(row["service_restarts"]))
        for pod, row in zip(pods, rows, strict=True)
    ]
    yield from _explained_table(("POD", "STATE", "SERVICE RESTARTS"), cells, rows)
    if unlisted := view.lease.dead_pods - sum(pod.ended for pod in pods):
        yield f"  and {counted(unlisted, 'older dead pod')}"


def _state(row: Row, waiting_reason: str | None, phase: str) -> str:
    if phase == "Running" and row["running_seconds"] is not None:
        return f"up {format_age(timedelta(seconds=row['running_seconds']))}"
    return (phase != "Failed" and waiting_reason) or row["reason"] or phase


def _history(view: LeaseView) -> Iterator[str]:
    rows, total = view.history(), sum(view.lease.exit_counts.values())
    shown = sum(not row["rejected_pods"] for row in rows)
    title = f"Exits: the latest {shown:,} of {total:,}" if total else "No exits"
    if rejected := sum(row["rejected_pods"] for row in rows):
        title += f"; {counted(rejected, 'pod')} rejected before starting"
    yield heading(title)
    cells = [
        (row["at"], row["name"], str(row["exit_code"]).replace("None", "-"), row["reason"] or "-")
        for row in rows
    ]
    yield from _explained_table(("TIME", "POD", "CODE", "REASON"), cells, rows)


def _explained_table(
    columns: tuple[str, ...], cells: Iterable[tuple[str, ...]], rows: list[Row]
) -> Iterator[str]:
    """Yields a table with each diagnosis printed once, below the adjacent rows that share it."""
    header, *lines = table([columns, *cells])
    yield from [header] if lines else []
    for diagnosis, run in groupby(
        zip(lines, rows, strict=True), key=lambda pair: pair[1]["diagnosis"]
    ):
        yield from (line for line, _ in run)
        if diagnosis:
            yield from paragraph(f"{diagnosis['cause']} Side: {diagnosis['side']}.", "      ")
            yield from paragraph(diagnosis["next_step"], "      Next step: ")
