"""A paste as blocks: what stands between its prompts, code fences and documents.

Every line of a block begins with its newline, so that a pattern for whole lines starts with a
literal, which is many times quicker to search for than `^`. No group is repeated possessively,
since `re` then fails on the groups inside it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from akash_ext.api.report import Unread

_TOOLS = rb"(?:sudo )?(?:kubectl|helm|grpcurl|curl|dmesg|journalctl|provider-services|nvidia-smi)"
_BORDER = re.compile(
    rb"""\n[ ]{0,4}(?:
        (?P<fence>```|~~~).*
      | (?: (?:\([\w.-]++\)[ ])?\[?[\w.-]++@[\w.-]++[: ][^\n$\#%%]{0,200}+[$\#%%]
          | PS[ ][^\n>]{0,200}+> | \$ | (?:[\#%%]|\xe2\x9d\xaf)(?=[ ]%b|[ ]*+(?:\n|\Z))
        )(?![^ \n])(?P<typed>.*)
      | (?P<bare>%b(?:[ ](?:[-|]|get[ ]|describe[ ]|logs[ ]|list|ls|lease-|http).*)?)(?![^\n])
    )"""
    % ((_TOOLS.replace(b" ", b"[ ]"),) * 2),
    re.VERBOSE,
)
_QUOTED = re.compile(rb"\n(?:> ?)+")
_CODE_MARKS = re.compile(rb"\n(?:```(?=[^\n`]*[ :\"{])|`(?!`))|`(?<=[^\n`]`)(?:``)?(?![^\n])")
# kubectl prints a value's later lines unindented, so a section ends only with the key after it.
_PRIVATE = re.compile(
    rb"""\n(?P<margin>[ ]*+)(?:
        Environment:.*+(?:\n(?!Name:|(?P=margin)Environment:).*+){0,500}?(?=\n(?P=margin)Mounts:)
      | (?:Environment|Args|Command|Annotations):.*+(?:\n++(?P=margin)[ ].*+)*
    )""",
    re.VERBOSE,
)
_MESSAGE = re.compile(
    rb"(\n +Message:.*+)((?:\n(?! *+(?:Message|Name):).*+){1,80}?)(?=\n +Exit Code:)"
)


class Block(NamedTuple):
    file: str
    line: int
    """The number of its first line."""
    text: bytes
    command: str = ""
    """The one that printed it, if the paste shows that."""
    fenced: bool = False

    def lines(self) -> list[str]:
        return [line.rstrip() for line in self.text.decode(errors="replace").split("\n")[1:]]

    def parts(self, pattern: re.Pattern[bytes]) -> Iterator[tuple[re.Match[bytes], "Block"]]:
        line, counted = self.line - 1, 0
        for found in pattern.finditer(self.text):
            line += self.text.count(b"\n", counted, found.start() + 1)
            counted = found.start() + 1
            yield found, self._replace(line=line, text=b"\n" + found[0].removeprefix(b"\n"))

    def unread(self, why: str) -> Unread:
        last = self.line + self.text.rstrip().count(b"\n") - 1
        return Unread(file=self.file, first_line=self.line, last_line=last, why=why)

    def named_in_command(self, before: str) -> str | None:
        """The word after `before`, unless that is an option or a variable."""
        found = re.search(rf" (?:{before})[ =/]([a-z0-9][a-z0-9.-]*)(?!\S)", self.command)
        return found[1] if found else None


def tidy(text: bytes) -> bytes:
    """Without Markdown's quotes and marks, and without what tenants wrote. No line moves."""
    text = _QUOTED.sub(b"\n", b"\n" + text)
    if b"`" in text:
        text = _CODE_MARKS.sub(lambda found: b"\n" * found[0].count(b"\n"), text)
    text = _PRIVATE.sub(lambda found: _elided(found[0]), text)
    return _MESSAGE.sub(lambda found: found[1] + _elided(found[2]), text)[1:]


def _elided(lines: bytes) -> bytes:
    return b"\n      ..." * lines.count(b"\n")


class Session:
    """Follows the prompts and fences of one file."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._command, self._fenced = "", False

    def block(self, line: int, text: bytes) -> Block:
        return Block(self._file, line, text, self._command, self._fenced)

    def blocks(self, line: int, text: bytes) -> Iterator[Block]:
        text, start = b"\n" + text, 0
        for border in _BORDER.finditer(text):
            yield self.block(line, text[start : border.start()])
            line += text.count(b"\n", start, border.end())
            start = border.end()
            if border["fence"]:
                # A command may be named above the fence that holds its output.
                self._command *= not self._fenced
                self._fenced = not self._fenced
            else:
                self._command = (border["typed"] or border["bare"] or b"").decode()[:500]
        yield self.block(line, text[start:])
