"""The long-running commands: `akash-ext run` and `akash-ext agent`."""

import re
import sys

import click

from akash_ext.cli.common import config_option, set_up_logging, stop_on_signals
from akash_ext.config import Config
from akash_ext.host import Host
from akash_ext.log import log
from akash_ext.sources.gpus.agent_report import NAME_PREFIX

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_LONGEST_NODE_NAME = 253 - len(NAME_PREFIX)


class _RunHost(Host):
    _kind = "run"


class _ChartHost(Host):
    _kind = "chart"


@click.command()
@config_option
@click.option("--dry-run", is_flag=True, help="Log what would be done, and write nothing at all.")
@click.option("--lead", is_flag=True, help="Take over state that belongs to the chart or a script.")
@click.option("--chart", is_flag=True, hidden=True)
def run(config: Config, dry_run: bool, lead: bool, chart: bool) -> None:
    """Watch the cluster and fix what the configuration allows."""
    stop = stop_on_signals()
    set_up_logging()
    # A request passes through three threads, and by default each may wait 5 ms behind a busy loop.
    sys.setswitchinterval(0.0002)
    host = _ChartHost if chart else _RunHost
    host(config, dry_run=dry_run, lead=lead or chart).run(stop)


def _node_name(_context: click.Context, _option: click.Parameter, name: str) -> str:
    if len(name) > _LONGEST_NODE_NAME:
        raise click.BadParameter(f"it is longer than {_LONGEST_NODE_NAME} characters")
    if not re.fullmatch(rf"{_LABEL}(?:\.{_LABEL})*", name):
        raise click.BadParameter(f"{name!r} is not a node's name, as `kubectl get nodes` prints it")
    return name


@click.command()
@config_option
@click.option(
    "--node",
    envvar="NODE_NAME",
    show_envvar=True,
    required=True,
    metavar="NAME",
    callback=_node_name,
    help="This node's name in Kubernetes.",
)
def agent(config: Config, node: str) -> None:
    """Report what this node's kernel log, PCI bus and driver say about its GPUs."""
    set_up_logging()
    stop = stop_on_signals()
    # `akash-ext --help` imports this module, and should not pay for the agent.
    from akash_ext.agent.service import Agent

    log().info("agent started", node=node, kernel_log=config.agent.kernel_log)
    if not Agent(config, node).run(stop):
        raise SystemExit(1)
