"""`akash-ext bundle`."""

import logging

import click

from akash_ext.api.helpers import counted
from akash_ext.cli import verdict
from akash_ext.cli.common import config_option, for_this_command, set_up_logging
from akash_ext.cli.layout import paragraph
from akash_ext.config import Config
from akash_ext.errors import InputError
from akash_ext.host import bundle_of_live


@click.command()
@config_option
@click.argument("file")
def bundle(config: Config, file: str) -> None:
    """Save the live cluster's state for a support request.

    FILE (- is stdout) holds no environment, arguments or secrets, and tenants' addresses are
    replaced. `akash-ext check FILE` gives the findings that the cluster has now.
    """
    set_up_logging(logging.WARNING)
    content, report = bundle_of_live(for_this_command(config))
    try:
        with click.open_file(file, "wb") as output:
            output.write(content)
    except OSError as error:
        raise InputError(f"{file}: cannot write it: {error.strerror}") from None
    saved = (
        f"Saved {counted(len(report.cluster.nodes), 'node')}, "
        f"{counted(len(report.cluster.leases), 'lease')} and "
        f"{counted(len(report.findings), 'finding')}. To see them: akash-ext check {file}"
    )
    for line in (*verdict.unknown_sources(report.cluster.sources), *paragraph(saved)):
        click.echo(line, err=True)
