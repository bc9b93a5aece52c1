"""`akash-ext maintenance`."""

import logging
from datetime import timedelta

import click
from msgspec.structs import replace

from akash_ext.alerts.availability import GpuAvailability
from akash_ext.alerts.deeds import sale_line
from akash_ext.cli.common import config_option, set_up_logging
from akash_ext.cli.control import cluster_time, node_names, our_configmaps, warn_if_not_running
from akash_ext.cli.durations import parse_duration
from akash_ext.clock import minute_time, system_time
from akash_ext.config import Config
from akash_ext.host import read_live
from akash_ext.kube.control import Control, Maintenance, change_control
from akash_ext.sources.readers import SOURCES
from akash_ext.sources.world import World

_MOST_DAYS = 30


@click.command()
@config_option
@click.option(
    "--for",
    "span",
    metavar="TIME",
    callback=lambda _context, _option, text: (
        None if text is None else parse_duration(text, _MOST_DAYS)
    ),
    help="How long the work may take, as in 2h.",
)
@click.option("--end", is_flag=True, help="End it now, and say whether the GPUs are on sale.")
@click.argument("node")
def maintenance(config: Config, span: timedelta | None, end: bool, node: str) -> None:
    """Silence NODE's alerts, hold our actions on it, and tell its tenants, for a while.

    It neither cordons nor drains. Run it again to set a new end.
    """
    if end == (span is not None):
        raise click.UsageError("give either --for with a length of time, or --end")
    was_on = False
    with our_configmaps(config) as configmaps:
        node_names(configmaps.kube, among_them=node)
        now = cluster_time(configmaps.kube)

        def changed(control: Control) -> Control:
            nonlocal was_on
            going_on = {name: w for name, w in control.maintenance.items() if w.until > now}
            was_on = (before := going_on.pop(node, None)) is not None
            if span:
                going_on[node] = Maintenance(
                    since=before.since if before else now, until=now + span
                )
            return replace(control, maintenance=going_on)

        change_control(configmaps, changed)
        warn_if_not_running(configmaps)
    if span:
        click.echo(f"{node} is under maintenance until {minute_time(now + span)}.")
        click.echo(f"It stays on sale unless you cordon it: kubectl cordon {node}")
        click.echo(f"When the work is done: akash-ext maintenance {node} --end")
    else:
        click.echo("The maintenance is over." if was_on else f"{node} was not under maintenance.")
        click.echo(_how_it_stands(config, node))


def _how_it_stands(config: Config, name: str) -> str:
    set_up_logging(logging.WARNING)
    world, sales = World(config, system_time, SOURCES), GpuAvailability()
    read_live(config, world)
    world.take_changes()
    sales.update(world.cluster)
    if not world.cluster.knows("kubernetes") or name not in sales.by_node:
        return f"It is not known how {name} stands. Run: akash-ext check"
    ours = " akash-ext lifts its own cordon if the fault is over." * world.cluster.nodes[name].held
    return sale_line(name, sales.by_node[name]) + ours
