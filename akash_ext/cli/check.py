"""`akash-ext check`."""

import gc
import json
import logging
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import click
import msgspec

from akash_ext.api.report import Report, Row
from akash_ext.cli import incidents, tables, verdict
from akash_ext.cli.common import config_option, for_this_command, set_up_logging
from akash_ext.cli.layout import echo_sections
from akash_ext.config import Config
from akash_ext.host import Host

_ROWS_AT_ONCE = 200


def _time(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a time like 2025-01-15T12:00:00Z") from None
    if not 1970 < time.year < 9000:
        raise click.BadParameter(f"the year {time.year} is out of range")
    if time.tzinfo is None:
        raise click.BadParameter(f"{text!r} has no zone; end it with Z, or an offset like +01:00")
    return time.astimezone(UTC)


@click.command()
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, not tables.")
@click.option(
    "--now",
    metavar="TIME",
    callback=_time,
    help="Judge as of this time, such as when the files were saved: 2025-01-15T12:00:00Z.",
)
@click.argument("files", nargs=-1, metavar="[FILE]...")
def check(config: Config, as_json: bool, now: datetime | None, files: tuple[str, ...]) -> None:
    """Diagnose the live cluster or saved files, changing nothing.

    A FILE (- is stdin) may hold a whole support thread: the output of kubectl, /status, grpcurl,
    helm list and nvidia-smi, and logs of the provider, its inventory operator, the device plugin
    and the kernel. What is not read is named. A file from `akash-ext bundle` stands alone.

    Exit status: 0 nothing above info; 1 a warning or worse; 2 bad usage, config or file;
    3 no such finding, but a live source was unknown.
    """
    set_up_logging(logging.WARNING)
    report = Host(for_this_command(config)).check(files, now=now)
    if as_json:
        sys.stdout.writelines(_indented(report.as_dict()))
    else:
        echo_sections(_sections(report))
    # Or the collector would walk every pod and module once more, just before the exit.
    gc.freeze()
    raise SystemExit(report.exit_status)


def _indented(document: Row) -> Iterator[str]:
    """As `json.dumps(indent=2)`, which is slow, and without holding thousands of rows as text."""
    for number, (key, value) in enumerate(document.items()):
        yield f"{',' if number else '{'}\n  {json.dumps(key)}: "
        if not value or not isinstance(value, list):
            yield json.dumps(value, indent=2).replace("\n", "\n  ")
            continue
        for start in range(0, len(value), _ROWS_AT_ONCE):
            rows = msgspec.json.format(json.dumps(value[start : start + _ROWS_AT_ONCE]), indent=2)
            yield ("," if start else "[") + rows[1:-2].replace("\n", "\n  ")
        yield "\n  ]"
    yield "\n}\n"


def _sections(report: Report) -> Iterator[Iterable[str]]:
    yield tables.capacity(report.cluster)
    yield tables.pods_in_trouble(report)
    yield tables.orders(report)
    yield from incidents.sections(report)
    yield verdict.unknown_sources(report.cluster.sources)
    yield verdict.unread(report)
    yield verdict.summary(report)
