"""The `akash-ext` command. Each subcommand's module is imported only when it is needed."""

import gc
from importlib import import_module
from typing import Any

import click

from akash_ext.errors import ConfigError, InputError, Unavailable
from akash_ext.text import printable

BAD_INPUT, UNKNOWN = 2, 3
_MODULES = {
    "run": "run",
    "status": "status",
    "check": "check",
    "bundle": "check",
    "demo": "demo",
    "agent": "run",
    "wait-gpus": "wait_gpus",
    "plugins": "plugins",
    "lease": "lease",
    "report": "report",
    "maintenance": "maintenance",
    "repair": "repair",
    "pause": "control",
    "resume": "control",
    "clear-fault": "control",
    "dismiss": "control",
    "cleanup": "cleanup",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ConfigError, InputError, Unavailable) as error:
            click.echo(f"akash-ext: {printable(str(error))}", err=True)
            ctx.exit(UNKNOWN if isinstance(error, Unavailable) else BAD_INPUT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="akash-ext", message="akash-ext %(version)s")
def main() -> None:
    """Run beside an Akash provider and fix its faults from outside."""
    # Imports and list replies allocate many objects without cycles, which the default threshold
    # would scan repeatedly.
    gc.set_threshold(20_000)
