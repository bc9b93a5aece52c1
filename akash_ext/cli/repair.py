"""`akash-ext repair`: show what a node's reboot would cost, and then request it."""

import logging
import sys
from collections.abc import Iterator
from datetime import datetime

import click
from msgspec.structs import replace

from akash_ext.api.facts import Cluster, Node
from akash_ext.api.findings import Finding
from akash_ext.api.helpers import counted
from akash_ext.api.reboots import RepairRequest
from akash_ext.cli.common import config_option, set_up_logging
from akash_ext.cli.control import cluster_time, node_names, our_configmaps
from akash_ext.cli.live import LivePass
from akash_ext.clock import with_minute_times
from akash_ext.config import Config
from akash_ext.errors import InputError, Unavailable
from akash_ext.kube.control import Control, change_control
from akash_ext.kube.election import running_leader
from akash_ext.reporting.hours import Hours
from akash_ext.text import printable


@click.command()
@config_option
@click.option("--dry-run", is_flag=True, help="Only show what it would do.")
@click.option("--yes", is_flag=True, help="Do not ask first. Without a terminal it is required.")
@click.argument("node")
def repair(config: Config, dry_run: bool, yes: bool, node: str) -> None:
    """Cordon NODE, notify its tenants, save the evidence, reboot it, and verify its GPUs.

    It first shows which leases will restart, and which safety gates you are overriding.
    """
    with our_configmaps(config) as configmaps:
        set_up_logging(logging.WARNING)
        names = node_names(configmaps.kube, among_them=node)
        request = _preview(config, node, cluster_time(configmaps.kube))
        if dry_run:
            return
        if not running_leader(configmaps.kube, configmaps.namespace):
            raise Unavailable(f"no akash-ext is running in namespace {configmaps.namespace}")
        if not yes and not sys.stdin.isatty():
            raise InputError(f"nothing was done; to go ahead, run: akash-ext repair {node} --yes")
        if not yes:
            click.confirm(f"Reboot {node}?", abort=True, err=True)
        request = replace(request, at=cluster_time(configmaps.kube))

        def requested(control: Control) -> Control:
            still_there = {name: each for name, each in control.repairs.items() if name in names}
            return replace(control, repairs=still_there | {node: request})

        change_control(configmaps, requested)
    click.echo(f"The repair of {node} has been requested. To follow it: akash-ext status")
    click.echo(f"To stop it before the reboot: akash-ext maintenance {node} --for 1h")


def _preview(config: Config, name: str, now: datetime) -> RepairRequest:
    """Evaluate the cluster as if the request were stored, and print what the plugins would do."""
    live = LivePass(config, now)
    world = live.world
    for source in map(world.sources.__getitem__, ("kubernetes", "agents", "state")):
        if source.is_unknown():
            raise Unavailable(f"the source {source.name} cannot be read: {source.error}")
    node = world.current_nodes().get(name)
    if not node or not node.boot_id:
        raise Unavailable(f"{name} has not reported a boot id")
    request = RepairRequest(boot_id=node.boot_id, at=now)
    world.set_control(replace(world.control, repairs={**world.control.repairs, name: request}))
    latest = Hours(live.store).latest
    world.update(alerts_work=bool(latest and latest.has_recipients))
    report = live.evaluate()
    finding = next((f for f in report.findings if f.node == name and f.impact.repair), None)
    if not finding or not finding.impact.repair:
        raise click.ClickException("no plugin repairs nodes; enable plugins.node-repair")
    if not finding.impact.repair.until or finding.impact.repair.requested_at != now:
        raise click.ClickException(printable(with_minute_times(finding.message)))
    for line in _plan(node, report.cluster, finding):
        click.echo(printable(line))
    return request


def _plan(node: Node, cluster: Cluster, finding: Finding) -> Iterator[str]:
    assert finding.impact.repair
    yield f"{node.name} will be cordoned if the limits on cordons allow, and then rebooted."
    services: dict[str, set[str]] = {}
    for pod in node.lease_pods:
        services.setdefault(pod.namespace, set()).add(pod.service)
    if services:
        yield f"{counted(len(services), 'lease')} will restart, and lose all ephemeral files:"
        for namespace, names in sorted(services.items()):
            yield f"  {cluster.lease_name(namespace)}: {', '.join(sorted(names))}"
        yield f"The provider closes a lease that stays down {cluster.lease_deadline}."
    else:
        yield "No lease runs there."
    gates = finding.impact.repair.gates
    yield f"You are overriding {counted(len(gates), 'gate')}:" if gates else "No gate objects."
    yield from (f"  {name}: {reason}" for name, reason in gates.items())
