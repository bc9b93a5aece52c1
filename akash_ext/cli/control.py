"""`pause`, `resume`, `clear-fault` and `dismiss`, which write the control ConfigMap."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta

import click
from msgspec.structs import replace

from akash_ext.alerts.record import INCIDENT, Incident, Record
from akash_ext.api.helpers import listed, sentences
from akash_ext.cli.common import config_option, set_up_logging
from akash_ext.clock import minute_time, system_time
from akash_ext.config import Config
from akash_ext.errors import InputError
from akash_ext.kube.client import Kube
from akash_ext.kube.configmaps import ConfigMaps
from akash_ext.kube.control import Control, Pause, change_control
from akash_ext.kube.election import running_leader
from akash_ext.kube.store import Store
from akash_ext.reporting.standing import NOT_MONITORED
from akash_ext.sources.kubernetes.readers import list_nodes
from akash_ext.text import clip, printable, suggestion


@click.command()
@config_option
@click.option("--reason", default="", help="Shown to whoever wonders why nothing happens.")
def pause(config: Config, reason: str) -> None:
    """Suspend every action until `resume`. Findings and alerts continue."""

    def paused(control: Control) -> Control:
        since = control.paused.since if control.paused else system_time()
        text = clip(printable(reason), 500) or (control.paused.reason if control.paused else "")
        return replace(control, paused=Pause(since=since, reason=text))

    with our_configmaps(config) as configmaps:
        state = change_control(configmaps, paused).paused
        assert state
        click.echo(f"Paused since {minute_time(state.since)}. To continue: akash-ext resume")
        warn_if_not_running(configmaps)
        if cordoned := [node.name or "" for node in list_nodes(configmaps.kube) if node.held]:
            click.echo(
                f"Our cordon or taint stays on {', '.join(cordoned)} meanwhile, "
                "even over a reboot. Remove it yourself if a lease needs the node."
            )


@click.command()
@config_option
def resume(config: Config) -> None:
    """Let actions run again."""
    with our_configmaps(config) as configmaps:
        change_control(configmaps, lambda control: replace(control, paused=None))
    click.echo("Resumed.")


@click.command("clear-fault")
@config_option
@click.argument("node")
def clear_fault(config: Config, node: str) -> None:
    """Mark NODE as repaired: forget its faults so far, and remove our cordon."""
    with our_configmaps(config) as configmaps:
        names = node_names(configmaps.kube, among_them=node)
        now = cluster_time(configmaps.kube)

        def cleared(control: Control) -> Control:
            still_there = {name: at for name, at in control.cleared.items() if name in names}
            return replace(control, cleared=still_there | {node: now})

        is_paused = change_control(configmaps, cleared).paused is not None
    click.echo(f"The faults of {node} up to {minute_time(now)} are cleared.")
    if is_paused:
        click.echo("akash-ext is paused, so a cordon stays until: akash-ext resume")


@click.command()
@config_option
@click.option("--undo", is_flag=True, help="Take an earlier dismissal back.")
@click.argument("code")
@click.argument("node", required=False)
def dismiss(config: Config, undo: bool, code: str, node: str | None) -> None:
    """Accept a problem that you will not fix, on NODE or everywhere.

    CODE is as `akash-ext status` shows it. The problem causes no more alerts or reminders, unless
    it gets a new finding or comes back. What akash-ext does about it goes on.
    """
    key = sentences(code, node)
    with our_configmaps(config) as configmaps:
        if node and not undo:
            node_names(configmaps.kube, among_them=node)
        if not undo and code not in NOT_MONITORED:
            _require_open(configmaps, code, node)
        now = cluster_time(configmaps.kube)

        def changed(control: Control) -> Control:
            others = {name: at for name, at in control.dismissed.items() if name != key}
            if undo and others == control.dismissed:
                known = listed(list(others), 20) or "nothing"
                raise InputError(f"{key} is not dismissed; you have dismissed {known}")
            return replace(control, dismissed=others if undo else others | {key: now})

        change_control(configmaps, changed)
    done = f"Dismissed. To take that back: akash-ext dismiss --undo {key}"
    click.echo(printable(f"{key} counts again." if undo else done))


def _require_open(configmaps: ConfigMaps, code: str, node: str | None) -> None:
    store = Store({INCIDENT: Incident}, configmaps)
    store.load()
    incidents = Record(store).open
    if not any(each.code == code and node in (None, each.node) for each in incidents):
        known = [sentences(each.code, each.node) for each in incidents]
        choices = listed([*dict.fromkeys(known), *NOT_MONITORED], 20)
        raise InputError(f"{sentences(code, node)} is not open; you can dismiss {choices}")


def node_names(kube: Kube, among_them: str) -> list[str]:
    names = [found.name or "" for found in list_nodes(kube)]
    if among_them not in names:
        raise InputError(f"there is no node {among_them!r}; {suggestion(among_them, names)}")
    return names


def warn_if_not_running(configmaps: ConfigMaps) -> None:
    if not running_leader(configmaps.kube, configmaps.namespace):
        where = f"in namespace {configmaps.namespace}; check state.namespace and the cluster"
        click.echo(f"Warning: no akash-ext is running {where}.", err=True)


@contextmanager
def our_configmaps(config: Config) -> Iterator[ConfigMaps]:
    set_up_logging()
    with closing(Kube(config.kubernetes)) as kube:
        yield ConfigMaps(kube, config.state.namespace)


def cluster_time(kube: Kube) -> datetime:
    """Returns the local time if it agrees with the API server's, else the server's.

    The local clock is more precise, but one that runs ahead would hide future faults.
    """
    ours, theirs = system_time(), kube.server_time()
    return ours if abs(ours - theirs) < timedelta(seconds=2) else theirs
