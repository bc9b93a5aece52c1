"""`akash-ext maintenance`: planned work on one node, with or without a cordon."""

import logging
import time
from datetime import datetime, timedelta

import click
from msgspec.structs import replace

from akash_ext.actions.budgets import Deferred
from akash_ext.actions.cordon.patch import HoldChange, change_hold
from akash_ext.actions.cordon.rules import has_our_cordon, new_hold
from akash_ext.alerts.availability import GpuAccount
from akash_ext.api.facts import Node
from akash_ext.cli.common import config_option, parse_duration, set_up_logging
from akash_ext.cli.control import cluster_time, node_names, our_configmaps, warn_if_not_running
from akash_ext.clock import minute_time, system_time
from akash_ext.config import Config
from akash_ext.errors import Unavailable
from akash_ext.host import read_live
from akash_ext.kube.api import ApiError, is_forbidden
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps
from akash_ext.kube.control import Control, Maintenance, change_control
from akash_ext.sources.kubernetes.readers import list_nodes
from akash_ext.sources.readers import SOURCES
from akash_ext.sources.world import World

_MOST_DAYS = 30
_CONTROLLER_SECONDS, _POLL_SECONDS = 5, 0.2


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
@click.option("--cordon", is_flag=True, help="Keep the node cordoned meanwhile, through reboots.")
@click.option("--end", is_flag=True, help="End it now, and say whether the GPUs are for rent.")
@click.argument("node")
def maintenance(config: Config, span: timedelta | None, cordon: bool, end: bool, node: str) -> None:
    """Silence NODE's alerts, suspend our actions on it, and notify its tenants, for a while.

    It never drains. Run it again to set a new end.
    """
    if end == (span is not None):
        raise click.UsageError("give either --for with a length of time, or --end")
    if end and cordon:
        raise click.UsageError("--cordon goes with --for; --end removes that cordon by itself")
    with our_configmaps(config) as configmaps:
        node_names(configmaps.kube, among_them=node)
        now = cluster_time(configmaps.kube)
        if span:
            _begin(configmaps, node, now, now + span, cordon=cordon)
        else:
            _end(configmaps, node, now)
        warn_if_not_running(configmaps)
    if end:
        click.echo(_availability_line(config, node))


def _begin(
    configmaps: ConfigMaps, name: str, now: datetime, until: datetime, *, cordon: bool
) -> None:
    kube = configmaps.kube
    node = _read(kube, name)
    if node.unschedulable and not has_our_cordon(node):
        state = f"It was cordoned already, and stays so until you run: kubectl uncordon {name}"
    elif cordon or _is_cordoned_for_maintenance(node):
        _cordon(kube, node, now, until)
        state = "It is cordoned until then, also through reboots."
    elif node.unschedulable:
        state = "Our cordon goes if a pod waits for the node. To keep it, add --cordon."
    else:
        state = "It stays for rent. To keep new leases off it, add --cordon."
    _store(configmaps, name, now, until)
    click.echo(f"{name} is under maintenance until {minute_time(until)}.")
    click.echo(state)
    click.echo(f"When the work is done: akash-ext maintenance {name} --end")


def _end(configmaps: ConfigMaps, name: str, now: datetime) -> None:
    was_active = _store(configmaps, name, now, None)
    click.echo("The maintenance is over." if was_active else f"{name} was not under maintenance.")
    kube = configmaps.kube
    if not _is_cordoned_for_maintenance(node := _read(kube, name)):
        return
    # The controller knows whether a fault still needs the cordon, so it gets the first chance.
    _cordon(kube, node, now, until=now)
    deadline = time.monotonic() + _CONTROLLER_SECONDS
    while _is_cordoned_for_maintenance(node := _read(kube, name)) and node.hold:
        if time.monotonic() > deadline:
            _change(kube, node, HoldChange("remove", node.hold, "the maintenance is over"), now)
        time.sleep(_POLL_SECONDS)


def _store(configmaps: ConfigMaps, name: str, now: datetime, until: datetime | None) -> bool:
    """Begin, extend or end the maintenance. Returns whether it was active before."""
    was_active = False

    def changed(control: Control) -> Control:
        nonlocal was_active
        active = {node: work for node, work in control.maintenance.items() if work.until > now}
        was_active = (before := active.pop(name, None)) is not None
        if until:
            active[name] = Maintenance(since=before.since if before else now, until=until)
        return replace(control, maintenance=active)

    change_control(configmaps, changed)
    return was_active


def _cordon(kube: Kube, node: Node, now: datetime, until: datetime) -> None:
    """Cordon the node, or take over our cordon or taint, which keeps the labels that it saved."""
    hold = node.hold if node.hold and node.held else new_hold(node, "cordon", "", now)
    hold = replace(hold, kind="cordon", reason="maintenance", findings=(), tenants=(), until=until)
    change = HoldChange("amend" if has_our_cordon(node) else "set", hold, hold.reason)
    _change(kube, node, change, now)


def _change(kube: Kube, node: Node, change: HoldChange, now: datetime) -> None:
    try:
        change_hold(kube, node, change, now)
    except Deferred as error:
        raise Unavailable(f"{node.name}: {error}; run the command again") from None
    except ApiError as error:
        if not is_forbidden(error):
            raise
        raise Unavailable(
            f"this account may not change {node.name}. Add cordon to actions.allow, or leave out "
            f"--cordon and run: kubectl cordon {node.name}"
        ) from None


def _is_cordoned_for_maintenance(node: Node) -> bool:
    return node.held and node.hold is not None and node.hold.until is not None


def _read(kube: Kube, name: str) -> Node:
    """Lists the nodes, because `get` is granted only when `cordon` is allowed."""
    return next((each for each in list_nodes(kube) if each.name == name), Node(name=name))


def _availability_line(config: Config, name: str) -> str:
    set_up_logging(logging.WARNING)
    world, account = World(config, system_time, SOURCES), GpuAccount()
    read_live(config, world)
    world.take_changes()
    account.update(world.cluster, world.clock())
    if not world.cluster.knows("kubernetes") or name not in account.by_node:
        return f"The state of {name} is unknown. Run: akash-ext check"
    line = account.describe([name], name)
    if world.cluster.nodes[name].held:
        return f"{line} akash-ext removes its own cordon if the fault is over."
    return line
