"""`akash-ext cleanup`."""

import sys
from collections.abc import Iterator
from contextlib import closing

import click
from msgspec import Struct

from akash_ext.actions.budgets import Deferred
from akash_ext.actions.cordon.patch import HoldChange, change_hold
from akash_ext.actions.cordon.rules import hold_on
from akash_ext.actions.delete_dead_pods import unmark_for_recount
from akash_ext.api.facts import Hold, Node
from akash_ext.cli.common import config_option, set_up_logging
from akash_ext.clock import system_time
from akash_ext.config import Config
from akash_ext.errors import Unavailable
from akash_ext.kube import api
from akash_ext.kube.api import EVENTS, PODS, Kind, tolerate
from akash_ext.kube.client import Kube
from akash_ext.kube.election import renewing_leader
from akash_ext.kube.watch import list_all
from akash_ext.labels import RECOUNT, ROLE
from akash_ext.sources.decoding import Shape, decode_shape
from akash_ext.sources.kubernetes.readers import list_nodes
from akash_ext.sources.kubernetes.shapes import Metadata
from akash_ext.text import printable


class Leftover(Struct, frozen=True):
    kind: Kind
    namespace: str
    name: str

    @property
    def path(self) -> str:
        return self.kind.path(self.namespace, self.name)


class _Object(Shape):
    metadata: Metadata


@click.command()
@config_option
@click.option("--dry-run", is_flag=True, help="Only list.")
@click.option("--yes", is_flag=True, help="Do not ask first. Only a terminal is ever asked.")
def cleanup(config: Config, dry_run: bool, yes: bool) -> None:
    """List and remove what akash-ext left in the cluster, exit history included."""
    set_up_logging()
    namespace = config.state.namespace
    with closing(Kube(config.kubernetes, read_only=dry_run)) as kube:
        nodes = list_nodes(kube)
        holds = [(node, hold) for node in nodes if (hold := hold_on(node, system_time()))]
        marked = [node.name or "" for node in nodes if node.awaits_recount]
        objects = list(_leftovers(kube, namespace))
        _show(holds, marked, objects)
        if dry_run or not (holds or marked or objects):
            return
        if leader := renewing_leader(kube, namespace):
            raise click.ClickException(
                f"akash-ext is running as {printable(leader)} and would put it all back. "
                "Stop it and its agents first."
            )
        if not yes and sys.stdin.isatty():
            click.confirm("Remove all of this?", abort=True, err=True)
        for node, hold in holds:
            _uncordon(kube, node, hold)
        for name in marked:
            unmark_for_recount(kube, name)
        # List again, since uncordoning creates an Event.
        for leftover in _leftovers(kube, namespace):
            with tolerate(404):
                kube.delete(leftover.path, at_once=leftover.kind == PODS)
    click.echo(f"Removed. The namespace {namespace} stays, as it may hold things that are yours.")


def _show(holds: list[tuple[Node, Hold]], marked: list[str], objects: list[Leftover]) -> None:
    for node, hold in holds:
        what = hold.kind if hold.in_force else f"record of a {hold.kind}"
        click.echo(f"{what} on node {node.name}: {printable(hold.reason)}")
    for name in marked:
        click.echo(f"resource {RECOUNT} on node {name}")
    for leftover in objects:
        if leftover.kind != EVENTS:
            click.echo(f"{leftover.kind.plural[:-1]} {leftover.namespace}/{leftover.name}")
    if events := [leftover for leftover in objects if leftover.kind == EVENTS]:
        click.echo(f"events: {len(events)}, in {len({e.namespace for e in events})} namespace(s)")
    if not (holds or marked or objects):
        click.echo("akash-ext has left nothing in this cluster.")


def _uncordon(kube: Kube, node: Node, hold: Hold) -> None:
    try:
        change_hold(kube, node, HoldChange("remove", hold, "akash-ext cleanup"), system_time())
    except Deferred as error:
        raise Unavailable(f"{node.name}: {error}; run the command again") from None


def _leftovers(kube: Kube, namespace: str) -> Iterator[Leftover]:
    places = [(kind, namespace) for kind in (api.PODS, api.CONFIG_MAPS, api.LEASES)]
    for kind, where in (*places, (api.EVENTS, None)):
        for raw in list_all(kube, kind.path(where), {"labelSelector": ROLE}):
            metadata = decode_shape(raw, _Object, kind.plural).metadata
            yield Leftover(kind, metadata.namespace, metadata.name)
