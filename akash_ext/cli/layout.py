"""Plain-text layout for a terminal or a pipe. Untrusted text goes through `printable`."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from datetime import timedelta

import click

from akash_ext.text import printable

_WIDTH_PIPED, _NARROWEST, _WIDEST = 80, 40, 100
_COMMAND = re.compile(r"`[^`]{1,300}`")


def heading(text: str, colour: str | None = None) -> str:
    return click.style(printable(text), fg=colour, bold=True)


def paragraph(text: str, first: str = "") -> list[str]:
    """Wraps text with a hanging indent after `first`. Names and commands are never split."""
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_PIPED
    # A command between backticks stays on one line, so that it can be copied.
    glued = _COMMAND.sub(lambda command: command[0].replace(" ", "\0"), printable(text))
    lines = textwrap.wrap(
        glued,
        width=min(max(columns, _NARROWEST), _WIDEST),
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def table(rows: Iterable[Sequence[str]], indent: str = "  ") -> list[str]:
    """Aligns rows in columns. No cell is truncated or wrapped, so that each can be copied."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def format_age(time: timedelta) -> str:
    """Formats an age as kubectl does: in the largest unit that fits at least twice."""
    seconds = max(0, int(time.total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def echo_sections(sections: Iterable[Iterable[str]]) -> None:
    """Prints the non-empty sections, separated by blank lines."""
    text = "\n\n".join(filter(None, ("\n".join(section) for section in sections)))
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, errors="replace").decode(encoding))
