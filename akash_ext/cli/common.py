"""What the commands share: configuration, logging, signals and option types."""

import logging
import re
import signal
import sys
import threading
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, TextIO, TypeVar, cast

import click

from akash_ext.config import Config
from akash_ext.config_reader import load_config
from akash_ext.log import before_first_line
from akash_ext.text import printable

F = TypeVar("F", bound=Callable[..., Any])
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhd])")


class _Stderr:
    """A stderr that ignores write errors: a full disk or a closed pipe must not stop the work."""

    def write(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            sys.stderr.flush()


def config_option(command: F) -> F:
    """Adds `--config`, which the command receives as `config: Config`."""

    def load(_context: click.Context, _option: click.Parameter, path: str | None) -> Config:
        return load_config(path)

    help = "The configuration file. Default: $AKASH_EXT_CONFIG, else ./config.toml if it exists."
    return click.option("--config", metavar="FILE", callback=load, help=help)(command)


def for_this_command(config: Config) -> Config:
    """Drops the tables of plugins that only a wrapper script supplies, with a note for each."""
    from akash_ext.hooks.loader import without_wrappers_plugins

    config, absent = without_wrappers_plugins(config)
    for name in absent:
        note = f"note: going without the plugin {name}, which is not installed here"
        click.echo(printable(note), err=True)
    return config


def set_up_logging(level: int = logging.INFO) -> None:
    """Logs to stderr: JSON when piped, readable text on a terminal."""
    before_first_line(partial(_configure_structlog, level))
    # Silence libraries: their lines are not JSON, and may contain URLs with secrets.
    logging.getLogger().addHandler(logging.NullHandler())


def _configure_structlog(level: int) -> None:
    import structlog

    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    processors: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
    ]
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(sort_keys=False)
        processors.append(_without_control_characters)
    structlog.configure(
        processors=[*processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, _Stderr())),
    )


def _without_control_characters(
    _logger: object, _method: str, entry: MutableMapping[str, Any]
) -> MutableMapping[str, Any]:
    return {
        key: printable(value) if isinstance(value, str) and key != "exception" else value
        for key, value in entry.items()
    }


def stop_on_signals() -> threading.Event:
    """Returns an event that SIGTERM and Ctrl-C set."""
    stop = threading.Event()

    def handle(_number: int, _frame: object) -> None:
        # The main thread may be interrupted while it holds the event's lock.
        threading.Thread(target=stop.set, daemon=True).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)
    return stop


def parse_duration(text: str, most_days: int) -> timedelta:
    """Parses a duration such as `90m`, `24h` or `1d12h`."""
    if not text or _PART.sub("", text):
        raise click.BadParameter(f"{text!r} is not a length of time like 30m, 2h or 7d")
    seconds = sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(text))
    if not 0 < seconds <= most_days * _UNITS["d"]:
        raise click.BadParameter(f"it must be more than 0, and {most_days}d at most")
    return timedelta(seconds=seconds)
