"""`akash-ext run`."""

import sys

import click

from akash_ext.cli.common import config_option, set_up_logging, stop_on_signals
from akash_ext.config import Config
from akash_ext.host import Host


@click.command()
@config_option
@click.option("--dry-run", is_flag=True, help="Log what would be done, and write nothing at all.")
def run(config: Config, dry_run: bool) -> None:
    """Watch the cluster and mend what the configuration allows."""
    stop = stop_on_signals()
    set_up_logging()
    # A request passes through three threads, and by default each may wait 5 ms behind a busy loop.
    sys.setswitchinterval(0.0002)
    Host(config, dry_run=dry_run).run(stop)
