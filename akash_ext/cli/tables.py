"""The tables of `check`: capacity, pods in trouble and orders."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby, islice

from akash_ext.api.facts import Cluster, OfferedNode, Pod, ProviderStatus, Resources
from akash_ext.api.helpers import counted
from akash_ext.api.report import Report, order_row
from akash_ext.cli.layout import heading, paragraph, table
from akash_ext.text import printable

_UNITS = {"cpu": 1000, "gpu": 1, "memory": 2**30, "storage": 2**30}
_NODE_COLUMNS = ("NODE", "CPU", "GPU", "MEMORY GiB", "STORAGE GiB")
_LEASES_SHOWN, _PODS_PER_LEASE, _ORDERS_SHOWN = 30, 5, 20


def capacity(cluster: Cluster) -> Iterator[str]:
    """What the provider offers, else what the next best source has."""
    counts = cluster.inventory.nodes if cluster.inventory else ()
    if cluster.status and cluster.status.nodes:
        origin = "as the provider offers it"
        partial = cluster.knows_part_of("provider")
        rows = [_offered_row(n, place, partial) for place, n in enumerate(cluster.status.nodes, 1)]
    elif nodes := [node for node in cluster.nodes.values() if node.allocatable is not None]:
        origin = "as Kubernetes has it"
        rows = [_row(n.name or "", n.allocatable or Resources(), n.used) for n in nodes]
    else:
        origin = "as the inventory operator counts it"
        rows = [_row(node.name, node.allocatable, node.allocated) for node in counts]
    if rows:
        yield heading(f"Capacity {origin} (total/available/used)")
        yield from table([_NODE_COLUMNS, *rows])
    elif cluster.status:
        yield heading("The provider offers no nodes, so it bids on nothing")
    if cluster.status and not cluster.knows_part_of("provider"):
        yield from _rest_of_status(cluster.status)
    yield from _closed_nodes(cluster)


def _offered_row(node: OfferedNode, place: int, partial: bool) -> list[str]:
    totals = node.allocatable.as_dict() if node.allocatable is not None else {}
    free = {name: node.signed_available(name) for name in _UNITS}
    if partial and not totals:
        # In a piece of a node, a figure that was cut off reads as 0.
        free = {name: amount or None for name, amount in free.items()}
    cells = (_cell(name, totals.get(name), free[name]) for name in _UNITS)
    return [node.name or f"#{place}", *cells]


def _row(name: str, total: Resources, used: Resources) -> list[str]:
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


def _closed_nodes(cluster: Cluster) -> Iterator[str]:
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
    """A namespace takes over half a line, so it stands above its pods and not beside them."""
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
        state = f"{'up' if pod.ready else 'unready'} {span(now - pod.running_since)}"
    exit = pod.last_exit
    if exit and exit.exit_code is not None:
        last = f"{exit.exit_code} {exit.reason or ''}"
    else:
        state, last = state or pod.reason, "-"
    return f"  {pod.name}", state or pod.phase, str(pod.restart_count), last


def span(time: timedelta) -> str:
    """In the largest unit that it fills twice, as kubectl shows an age."""
    seconds = max(0, int(time.total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def orders(report: Report) -> Iterator[str]:
    every = report.cluster.orders
    if not every:
        return
    outcomes = Counter(order.outcome for order in every).most_common()
    yield heading("Orders: " + ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes))
    if (bidding := report.cluster.bidding) and bidding.seen:
        counts = f"In the log: {bidding.seen:,} seen, {bidding.bid:,} bid on, {bidding.won:,} won."
        declined = ", ".join(f"{count:,} {reason}" for reason, count in bidding.declined.items())
        yield from paragraph(counts + f" Declined: {declined}." * bool(declined), "  ")
    rows = [order_row(order, report.now) for order in every[-_ORDERS_SHOWN:]]
    cells = ((row["id"] or "?", row["outcome"], _held(row["held_seconds"])) for row in rows)
    lines = iter(table([("ORDER", "OUTCOME", "HELD s"), *cells]))
    yield next(lines)
    for row, line in zip(rows, lines, strict=True):
        yield line
        yield from paragraph(": ".join(filter(None, (row["reason"], row["detail"]))), "    ")
    if len(every) > _ORDERS_SHOWN:
        yield f"  and {counted(len(every) - _ORDERS_SHOWN, 'earlier order')}; --json lists them all"


def _held(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.1f}"
