"""`pause`, `resume`, `clear-fault` and `maintenance`, which write the control ConfigMap."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta

import click
from msgspec.structs import replace

from akash_ext.alerts.availability import GpuAvailability
from akash_ext.alerts.summary import availability_line
from akash_ext.api.helpers import format_time
from akash_ext.cli.common import config_option, parse_duration, set_up_logging
from akash_ext.clock import minute_time, system_time
from akash_ext.config import Config
from akash_ext.errors import InputError
from akash_ext.host import read_live
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps
from akash_ext.kube.control import Control, Maintenance, Pause, change_control
from akash_ext.kube.election import running_leader
from akash_ext.sources.kubernetes.readers import list_nodes
from akash_ext.sources.readers import SOURCES
from akash_ext.sources.world import World
from akash_ext.text import clip, printable, suggestion

_MOST_DAYS = 30


@click.command()
@config_option
@click.option("--reason", default="", help="Shown to whoever wonders why nothing happens.")
def pause(config: Config, reason: str) -> None:
    """Suspend every action until `resume`. Findings and alerts continue."""

    def paused(control: Control) -> Control:
        since = control.paused.since if control.paused else system_time()
        text = clip(printable(reason), 500) or (control.paused.reason if control.paused else "")
        return replace(control, paused=Pause(since=since, reason=text))

    with _our_configmaps(config) as configmaps:
        state = change_control(configmaps, paused).paused
        assert state
        click.echo(f"Paused since {format_time(state.since)}. To continue: akash-ext resume")
        _warn_if_not_running(configmaps)
        if cordoned := [node.name or "" for node in list_nodes(configmaps.kube) if node.held]:
            click.echo(
                f"Our cordon or taint stays on {', '.join(cordoned)} meanwhile, "
                "even over a reboot. Remove it yourself if a lease needs the node."
            )


@click.command()
@config_option
def resume(config: Config) -> None:
    """Let actions run again."""
    with _our_configmaps(config) as configmaps:
        change_control(configmaps, lambda control: replace(control, paused=None))
    click.echo("Resumed.")


@click.command("clear-fault")
@config_option
@click.argument("node")
def clear_fault(config: Config, node: str) -> None:
    """Mark NODE as repaired: forget its faults so far, and remove our cordon."""
    with _our_configmaps(config) as configmaps:
        names = _node_names(configmaps.kube, among_them=node)
        now = _cluster_time(configmaps.kube)

        def cleared(control: Control) -> Control:
            still_there = {name: at for name, at in control.cleared.items() if name in names}
            return replace(control, cleared=still_there | {node: now})

        is_paused = change_control(configmaps, cleared).paused is not None
    click.echo(f"The faults of {node} up to {format_time(now)} are cleared.")
    if is_paused:
        click.echo("akash-ext is paused, so a cordon stays until: akash-ext resume")


def _node_names(kube: Kube, among_them: str) -> list[str]:
    names = [found.name or "" for found in list_nodes(kube)]
    if among_them not in names:
        raise InputError(f"there is no node {among_them!r}; {suggestion(among_them, names)}")
    return names


def _warn_if_not_running(configmaps: ConfigMaps) -> None:
    if not running_leader(configmaps.kube, configmaps.namespace):
        where = f"in namespace {configmaps.namespace}; check state.namespace and the cluster"
        click.echo(f"Warning: no akash-ext is running {where}.", err=True)


@contextmanager
def _our_configmaps(config: Config) -> Iterator[ConfigMaps]:
    set_up_logging()
    with closing(Kube(config.kubernetes)) as kube:
        yield ConfigMaps(kube, config.state.namespace)


def _cluster_time(kube: Kube) -> datetime:
    """Returns the local time if it agrees with the API server's, else the server's.

    The local clock is more precise, but one that runs ahead would hide future faults.
    """
    ours, theirs = system_time(), kube.server_time()
    return ours if abs(ours - theirs) < timedelta(seconds=2) else theirs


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
@click.option("--end", is_flag=True, help="End it now, and say whether the GPUs are for rent.")
@click.argument("node")
def maintenance(config: Config, span: timedelta | None, end: bool, node: str) -> None:
    """Silence NODE's alerts, suspend our actions on it, and notify its tenants, for a while.

    It neither cordons nor drains. Run it again to set a new end.
    """
    if end == (span is not None):
        raise click.UsageError("give either --for with a length of time, or --end")
    was_active = False
    with _our_configmaps(config) as configmaps:
        _node_names(configmaps.kube, among_them=node)
        now = _cluster_time(configmaps.kube)

        def changed(control: Control) -> Control:
            nonlocal was_active
            active = {name: w for name, w in control.maintenance.items() if w.until > now}
            was_active = (before := active.pop(node, None)) is not None
            if span:
                active[node] = Maintenance(since=before.since if before else now, until=now + span)
            return replace(control, maintenance=active)

        change_control(configmaps, changed)
        _warn_if_not_running(configmaps)
    if span:
        click.echo(f"{node} is under maintenance until {minute_time(now + span)}.")
        click.echo(f"It stays for rent unless you cordon it: kubectl cordon {node}")
        click.echo(f"When the work is done: akash-ext maintenance {node} --end")
    else:
        click.echo(
            "The maintenance is over." if was_active else f"{node} was not under maintenance."
        )
        click.echo(_availability_line(config, node))


def _availability_line(config: Config, name: str) -> str:
    set_up_logging(logging.WARNING)
    world, availability = World(config, system_time, SOURCES), GpuAvailability()
    read_live(config, world)
    world.take_changes()
    availability.update(world.cluster)
    if not world.cluster.knows("kubernetes") or name not in availability.by_node:
        return f"The state of {name} is unknown. Run: akash-ext check"
    line = availability_line(name, availability.by_node[name])
    if world.cluster.nodes[name].held:
        return f"{line} akash-ext removes its own cordon if the fault is over."
    return line
