"""Plain lines for a terminal, a pipe or a pasted report. Text from outside passes `printable`."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click

from akash_ext.text import printable

_WIDTH_PIPED, _NARROWEST, _WIDEST = 80, 40, 100


def heading(text: str, colour: str | None = None) -> str:
    return click.style(printable(text), fg=colour, bold=True)


def paragraph(text: str, first: str = "") -> list[str]:
    """Wrapped, with later lines under the end of `first`. Names and commands stay whole."""
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_PIPED
    return textwrap.wrap(
        printable(text),
        width=min(max(columns, _NARROWEST), _WIDEST),
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(rows: Iterable[Sequence[str]], indent: str = "  ") -> list[str]:
    """No cell is cut or folded, so that each can be copied."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def echo_sections(sections: Iterable[Iterable[str]]) -> None:
    """With a blank line between them, leaving out the empty ones."""
    text = "\n\n".join(filter(None, ("\n".join(section) for section in sections)))
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, errors="replace").decode(encoding))
