"""`akash-ext demo`."""

import logging
from collections.abc import Iterator

import click

from akash_ext.cli.common import config_option, set_up_logging
from akash_ext.cli.layout import echo_sections, heading, paragraph
from akash_ext.config import Config
from akash_ext.hooks.loader import load_plugins

_OPENING = (
    "This is a replay: five incidents, re-created as facts and run through the real loop and "
    "plugins on a fake clock, with every action allowed. No cluster is touched, and the "
    "provider's part is scripted."
)
_CLOSING = "Next: `akash-ext check` diagnoses your own cluster or saved files, and changes nothing."


@click.command()
@config_option
def demo(config: Config) -> None:
    """Replay five incidents, without a cluster."""
    set_up_logging(logging.WARNING)
    load_plugins(config, {})  # so that a mistake in a plugin's table is reported with its file
    echo_sections([paragraph(_OPENING), *_incidents(config), paragraph(_CLOSING)])


def _incidents(config: Config) -> Iterator[list[str]]:
    # `akash-ext --help` imports this module, and should not pay for the loop.
    from akash_ext.cli.demo.scenarios import SCENARIOS
    from akash_ext.cli.demo.timeline import Timeline

    for number, incident in enumerate(SCENARIOS, start=1):
        timeline = Timeline(config)
        result = incident.play(timeline)
        lines = [heading(f"{number}. {incident.title}")]
        for after, kind, text in timeline.entries():
            minutes, seconds = divmod(int(after.total_seconds()), 60)
            lines += paragraph(text, f"  {minutes:2}:{seconds:02} {kind:8}")
        yield [*lines, *paragraph(result, f"{'':8}{'result':8}")]
