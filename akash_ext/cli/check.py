"""PLACEHOLDER."""

import click
import msgspec

from akash_ext.cli.common import config_option, set_up_logging
from akash_ext.config.schema import Config
from akash_ext.host import Host


@click.command()
@config_option
@click.option("--json", "as_json", is_flag=True)
@click.argument("files", nargs=-1)
def check(config: Config, as_json: bool, files: tuple[str, ...]) -> None:
    """Make one pass over the live cluster or saved files."""
    set_up_logging()
    report = Host(config).check(files)
    click.echo(msgspec.json.encode(report.as_dict()))
    raise SystemExit(report.exit_status)
