"""`akash-ext check` with its output, and `akash-ext bundle`, which saves a cluster for it."""

import gc
import json
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import groupby, islice

import click
import msgspec
from msgspec.structs import replace

from akash_ext.api.facts import Cluster, OfferedNode, Pod, ProviderStatus, Resources, Source
from akash_ext.api.helpers import counted
from akash_ext.api.report import PROSE, Report, Unread, order_row, pod_row
from akash_ext.cli import incidents
from akash_ext.cli.common import config_option, for_this_command, set_up_logging
from akash_ext.cli.layout import echo_sections, format_age, heading, paragraph, table
from akash_ext.config import Config
from akash_ext.errors import InputError
from akash_ext.host import Host, bundle_of_live
from akash_ext.reporting.market import chain_lines
from akash_ext.text import printable

_ROWS_AT_ONCE = 200
_UNITS = {"cpu": 1000, "gpu": 1, "memory": 2**30, "storage": 2**30}
_NODE_COLUMNS = ("NODE", "CPU", "GPU", "MEMORY GiB", "STORAGE GiB")
_LEASES_SHOWN, _PODS_PER_LEASE, _ORDERS_SHOWN = 30, 5, 20
_UNREAD_SHOWN = 10
_NO_PODS = '\n  "pods": []'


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
    help="Evaluate as of this time, such as when the files were saved: 2025-01-15T12:00:00Z.",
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
        sys.stdout.writelines(_json_pieces(report))
    else:
        echo_sections(_sections(report))
    # Keep the garbage collector from scanning every pod and module again at exit.
    gc.freeze()
    raise SystemExit(report.exit_status)


def _json_pieces(report: Report) -> Iterator[str]:
    """Yields `json.dumps(report.as_dict(), indent=2)`, without holding every pod's row at once."""
    before, _, after = json.dumps(replace(report, pods=()).as_dict(), indent=2).partition(_NO_PODS)
    yield before + _NO_PODS.removesuffix("]")
    for start in range(0, len(report.pods), _ROWS_AT_ONCE):
        rows = [pod_row(pod, report.now) for pod in report.pods[start : start + _ROWS_AT_ONCE]]
        indented = msgspec.json.format(json.dumps(rows), indent=2)[1:-2].replace("\n", "\n  ")
        yield f",{indented}" if start else indented
    yield ("\n  ]" if report.pods else "]") + after + "\n"


def _sections(report: Report) -> Iterator[Iterable[str]]:
    yield from incidents.sections(report)
    yield unknown_sources(report.cluster.sources)
    yield capacity(report.cluster)
    yield pods_in_trouble(report)
    yield orders(report)
    yield on_the_chain(report.cluster)
    yield unread(report)
    yield summary(report)


def capacity(cluster: Cluster) -> Iterator[str]:
    """Yields the capacity table: the provider's offer, or else the next best source."""
    counts = cluster.inventory.nodes if cluster.inventory else ()
    if cluster.status and cluster.status.nodes:
        origin = "as the provider offers it"
        partial = cluster.knows_part_of("provider")
        rows = [_offered_row(n, place, partial) for place, n in enumerate(cluster.status.nodes, 1)]
    elif nodes := [node for node in cluster.nodes.values() if node.allocatable is not None]:
        origin = "as Kubernetes has it"
        rows = [_node_row(n.name or "", n.allocatable or Resources(), n.used) for n in nodes]
    else:
        origin = "as the inventory operator counts it"
        rows = [_node_row(node.name, node.allocatable, node.allocated) for node in counts]
    if rows:
        yield heading(f"Capacity {origin} (total/available/used)")
        yield from table([_NODE_COLUMNS, *rows])
    elif cluster.status:
        yield heading("The provider offers no nodes, so it bids on nothing")
    if cluster.status and not cluster.knows_part_of("provider"):
        yield from _rest_of_status(cluster.status)
    yield from _unschedulable_nodes(cluster)


def _offered_row(node: OfferedNode, place: int, partial: bool) -> list[str]:
    totals = node.allocatable.as_dict() if node.allocatable is not None else {}
    free = {name: node.signed_available(name) for name in _UNITS}
    if partial and not totals:
        # In a truncated paste, a missing figure decodes as 0.
        free = {name: amount or None for name, amount in free.items()}
    cells = (_cell(name, totals.get(name), free[name]) for name in _UNITS)
    return [node.name or f"#{place}", *cells]


def _node_row(name: str, total: Resources, used: Resources) -> list[str]:
    totals, free = total.as_dict(), (total - used).as_dict()
    return [name, *(_cell(resource, totals[resource], free[resource]) for resource in _UNITS)]


def _cell(resource: str, total: int | None, available: int | None) -> str:
    used = None if total is None or available is None else total - available
    return "/".join(_figure(resource, amount) for amount in (total, available, used))


def _figure(resource: str, amount: int | None) -> str:
    if amount is None or abs(amount) >= 2**64:
        return "?"
    value = amount / _UNITS[resource]
    # Few digits keep a row within 80 columns, but a small deficit must not read as 0.
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 3
    return f"{round(value, decimals):f}".rstrip("0").rstrip(".")


def _rest_of_status(status: ProviderStatus) -> Iterator[str]:
    if status.storage:
        sizes = (f"{name} {_figure('storage', size)}" for name, size in status.storage.items())
        yield from paragraph(f"Persistent storage available, GiB: {', '.join(sizes)}", "  ")
    yield f"  Reservations: {len(status.active)} active, {len(status.pending)} pending"


def _unschedulable_nodes(cluster: Cluster) -> Iterator[str]:
    states = {
        "Not ready": [name for name, node in cluster.nodes.items() if not node.ready],
        "Cordoned": [name for name, node in cluster.nodes.items() if node.unschedulable],
    }
    for state, names in states.items():
        if names:
            yield from paragraph(", ".join(names), f"  {state}: ")


def pods_in_trouble(report: Report) -> Iterator[str]:
    if not report.pods:
        return
    troubled = [pod for pod in report.pods if _in_trouble(pod)]
    yield heading(f"Tenant pods in trouble: {len(troubled):,} of {len(report.pods):,}")
    leases = [list(pods) for _, pods in groupby(troubled, key=lambda pod: pod.namespace)]
    if leases:
        yield from _pod_table(leases[:_LEASES_SHOWN], report.now)
    if len(leases) > _LEASES_SHOWN:
        yield f"  and {counted(len(leases) - _LEASES_SHOWN, 'more lease')}; --json lists them all"


def _pod_table(leases: list[list[Pod]], now: datetime) -> Iterator[str]:
    """Yields pods grouped under their namespace, which is too long to be a column."""
    shown = [sorted(pods, key=lambda pod: pod.ended)[:_PODS_PER_LEASE] for pods in leases]
    rows = (_pod_row(pod, now) for pods in shown for pod in pods)
    lines = iter(table([("  POD", "STATE", "RESTARTS", "LAST EXIT"), *rows]))
    yield next(lines)
    for pods, some in zip(leases, shown, strict=True):
        yield f"  {printable(pods[0].namespace)}"
        yield from islice(lines, len(some))
        if len(pods) > len(some):
            yield f"    and {counted(len(pods) - len(some), 'more pod')}"


def _in_trouble(pod: Pod) -> bool:
    return bool(pod.exits) or not (pod.ready or pod.deleting)


def _pod_row(pod: Pod, now: datetime) -> tuple[str, ...]:
    state = pod.waiting_reason if not pod.ended else None
    if not state and pod.running_since and not pod.ended:
        state = f"{'up' if pod.ready else 'unready'} {format_age(now - pod.running_since)}"
    exit = pod.last_exit
    if exit and exit.exit_code is not None:
        last = f"{exit.exit_code} {exit.reason or ''}"
    else:
        state, last = state or pod.reason, "-"
    return f"  {pod.name}", state or pod.phase, str(pod.restart_count), last


def orders(report: Report) -> Iterator[str]:
    every = report.cluster.orders
    if not every:
        return
    outcomes = Counter(order.outcome for order in every).most_common()
    yield heading("Orders: " + ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes))
    if (bidding := report.cluster.bidding) and bidding.seen:
        text = f"In the log: {bidding.seen:,} seen, {bidding.bid:,} bid on, {bidding.won:,} won."
        declined = ", ".join(f"{count:,} {reason}" for reason, count in bidding.declined.items())
        yield from paragraph(f"{text} Declined: {declined}." if declined else text, "  ")
    rows = [order_row(order, report.now) for order in every[-_ORDERS_SHOWN:]]
    cells = ((row["id"] or "?", row["outcome"], _seconds_cell(row["held_seconds"])) for row in rows)
    lines = iter(table([("ORDER", "OUTCOME", "HELD s"), *cells]))
    yield next(lines)
    for row, line in zip(rows, lines, strict=True):
        yield line
        yield from paragraph(": ".join(filter(None, (row["reason"], row["detail"]))), "    ")
    if len(every) > _ORDERS_SHOWN:
        yield f"  and {counted(len(every) - _ORDERS_SHOWN, 'earlier order')}; --json lists them all"


def on_the_chain(cluster: Cluster) -> Iterator[str]:
    if sentences := list(chain_lines(cluster)):
        yield heading("On the chain")
        yield from (line for each in sentences for line in paragraph(each, "  "))


def _seconds_cell(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.1f}"


def unknown_sources(sources: Mapping[str, Source]) -> Iterator[str]:
    """Yields each error once. If the cluster is unreachable, that error explains all others."""
    unknown = [source for source in sources.values() if source.state == "unknown"]
    if unknown and _sees_nothing(sources):
        yield heading(f"Cannot read the cluster: {unknown[0].error}")
        return
    by_cause: dict[str | None, list[str]] = {}
    for source in unknown:
        by_cause.setdefault(source.error, []).append(source.name)
    for cause, names in by_cause.items():
        yield from paragraph(f"{', '.join(names)}: {cause}", "Unknown: ")


def unread(report: Report) -> Iterator[str]:
    """Yields the parts of the input that were not read, grouped by file and reason."""
    places: dict[tuple[str, str], list[Unread]] = {}
    for each in report.unread:
        places.setdefault((each.file, each.why), []).append(each)
    for (file, why), blocks in islice(places.items(), _UNREAD_SHOWN):
        yield from paragraph(f"{file}{_line_ranges(blocks)}: {why}", "Not read: ")
    if len(places) > _UNREAD_SHOWN:
        yield f"And {len(places) - _UNREAD_SHOWN:,} more; --json lists them all."


def _line_ranges(blocks: list[Unread]) -> str:
    spans = [
        str(each.first_line)
        if each.first_line == each.last_line
        else f"{each.first_line}-{each.last_line}"
        for each in blocks
        if each.first_line
    ]
    if not spans:
        return ""
    shown, hidden = ", ".join(spans[:_UNREAD_SHOWN]), len(spans) - _UNREAD_SHOWN
    more = f" and {counted(hidden, 'more place')}" if hidden > 0 else ""
    return f", {'line' if shown.isdigit() else 'lines'} {shown}{more}"


def summary(report: Report) -> Iterator[str]:
    sources = report.cluster.sources
    if _sees_nothing(sources) and not (report.findings or report.read):
        return
    counts = Counter(finding.severity for finding in report.findings)
    by_severity = ", ".join(f"{count:,} {severity}" for severity, count in counts.items())
    found = (
        f"{counted(len(report.findings), 'finding')}: {by_severity}" if counts else "No findings"
    )
    read = ", ".join(source.name for source in sources.values() if source.state == "ok")
    if not report.read:
        yield from paragraph(f"{found}. Sources read: {read or 'none'}.")
        return
    blocks = sum(each.why != PROSE for each in report.unread)
    rest = f"{counted(blocks, 'block')} could not be read." if blocks else ""
    covers = "" if counts else "That says nothing of what the input does not show."
    yield from paragraph(f"{found}. Read: {', '.join(report.read)}. {rest or covers}")


def _sees_nothing(sources: Mapping[str, Source]) -> bool:
    return all(source.state != "ok" or source.is_poll for source in sources.values())


@click.command()
@config_option
@click.argument("file")
def bundle(config: Config, file: str) -> None:
    """Save the live cluster's state for a support request.

    FILE (- is stdout) holds no environment, arguments or secrets, and tenants' addresses are
    replaced. `akash-ext check FILE` gives the findings that the cluster has now.
    """
    set_up_logging(logging.WARNING)
    content, report = bundle_of_live(for_this_command(config))
    try:
        with click.open_file(file, "wb") as output:
            output.write(content)
    except OSError as error:
        raise InputError(f"{file}: cannot write it: {error.strerror}") from None
    saved = (
        f"Saved {counted(len(report.cluster.nodes), 'node')}, "
        f"{counted(len(report.cluster.leases), 'lease')} and "
        f"{counted(len(report.findings), 'finding')}. To see them: akash-ext check {file}"
    )
    for line in (*unknown_sources(report.cluster.sources), *paragraph(saved)):
        click.echo(line, err=True)
