"""Splits a paste into blocks at its prompts and code fences, and explains unreadable blocks.

Every line of a block starts with its newline, so that a pattern for whole lines starts with a
literal, which is many times faster to search for than `^`. No group is repeated possessively, since
`re` then fails on the groups inside it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from akash_ext.api.report import PROSE, Unread

_TOOLS = rb"(?:sudo )?(?:kubectl|helm|grpcurl|curl|dmesg|journalctl|provider-services|nvidia-smi)"
_BOUNDARY = re.compile(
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
# kubectl does not indent a value's continuation lines, so a section ends only at the next key.
_PRIVATE = re.compile(
    rb"""\n(?P<margin>[ ]*+)(?:
        Environment:.*+(?:\n(?!Name:|(?P=margin)Environment:).*+){0,500}?(?=\n(?P=margin)Mounts:)
      | (?:Environment|Args|Command|Annotations):.*+(?:\n++(?P=margin)[ ].*+)*
    )""",
    re.VERBOSE,
)
_MESSAGE = re.compile(
    rb"((?P<runtimes>\n +Reason: +StartError *+)?\n +Message:.*+)"
    rb"(?P<rest>(?:\n(?! *+(?:Message|Name):).*+){1,80}?)(?=\n +Exit Code:)"
)

UNRECOGNISED = "not recognised"
EXPECTED = (
    f"{UNRECOGNISED}; expected the output of kubectl, /status, grpcurl or nvidia-smi, "
    "or a log of the provider, its inventory operator, the device plugin or the kernel"
)
NO_OUTPUT = (
    "it holds no output. If that is all of `dmesg | grep NVRM`, the NVIDIA driver has "
    "logged nothing: give the whole of `dmesg`"
)
_BINARY_FORMATS = (
    (rb"\APK\x03\x04", "a zip archive or an office document; unpack it, or save it as plain text"),
    (rb"\A(?:BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|\x1f\x8b)", "compressed; unpack it"),
    (rb"(?s)\A.{257}ustar", "a tar archive; unpack it and name the files in it"),
    (rb"\ALPKSHHRH", "a binary journal; use `journalctl -k --file` on it"),
    (
        rb"\A(?:\x89PNG|\xff\xd8\xff|%PDF|\{\\rtf)",
        "a picture or a formatted document, not plain text",
    ),
)
_HINTS = (
    (rb"(?i)\A\s*<(?:!doctype|html)", "it is a web page, perhaps an error page saved in its place"),
    (rb"\nNAME(?:SPACE)? {2,}[A-Z]", "it is a table of `kubectl get`; add `-o json`"),
    (rb"\nName: {2,}\S", "it is from `kubectl describe`, with no state of a pod or a node"),
    (
        rb"\n(?:curl: \(\d+\)|dmesg: |[Ee]rror(?: from server|:)|The connection to the server)",
        "it holds the error of a command that failed, not its output",
    ),
    (
        rb"\b[IWEF]\d{4} [\d:.]++ ++\d++ \w++\.go:",
        "it is the log of the kubelet or the like; give `kubectl describe pod` or `get events`",
    ),
    (rb"[\x01-\x07\x0e-\x1a]", "it is binary data"),
    (rb'\n[ \t]*+"[^"\n]*+" ?:', "it is part of a JSON document whose beginning is missing"),
)
_NOT_PROSE = re.compile(rb"\n(?: {4}|\t|[\[{|+])|\S(?: {3}|\t)\S|\d:\d\d:\d\d|\w=\S")
_HEAD_BYTES = 4096


class Block(NamedTuple):
    file: str
    line: int
    """The line number of the block's first line."""
    text: bytes
    command: str = ""
    """The command that printed the block, if the paste shows it."""
    fenced: bool = False

    def lines(self) -> list[str]:
        return [line.rstrip() for line in self.text.decode(errors="replace").split("\n")[1:]]

    def rows(self, pattern: str) -> Iterator[re.Match[str]]:
        """Yields the match of each line that starts with the pattern."""
        return filter(None, map(re.compile(pattern).match, self.lines()))

    def parts(self, pattern: re.Pattern[bytes]) -> Iterator[tuple[re.Match[bytes], "Block"]]:
        line, counted = self.line - 1, 0
        for found in pattern.finditer(self.text):
            line += self.text.count(b"\n", counted, found.start() + 1)
            counted = found.start() + 1
            yield found, self._replace(line=line, text=b"\n" + found[0].removeprefix(b"\n"))

    def unread(self, why: str) -> Unread:
        last = self.line + self.text.rstrip().count(b"\n") - 1
        return Unread(file=self.file, first_line=self.line, last_line=last, why=why)

    def command_argument(self, before: str) -> str | None:
        """Returns the command's word after `before`, unless that is an option or a variable."""
        found = re.search(rf" (?:{before})[ =/]([a-z0-9][a-z0-9.-]*)(?!\S)", self.command)
        return found[1] if found else None


def sanitise(text: bytes) -> bytes:
    """Removes Markdown quoting and tenants' private text, keeping all line numbers."""
    text = _QUOTED.sub(b"\n", b"\n" + text)
    if b"`" in text:
        text = _CODE_MARKS.sub(lambda found: b"\n" * found[0].count(b"\n"), text)
    text = _PRIVATE.sub(lambda found: _elided(found[0]), text)
    return _MESSAGE.sub(_on_one_line, text)[1:]


def _on_one_line(message: re.Match[bytes]) -> bytes:
    """Joins a termination message that the runtime wrote. Any other loses its later lines."""
    rest = message["rest"].replace(b"\n", b" ") if message["runtimes"] else b""
    return message[1] + rest + _elided(message["rest"])


def _elided(lines: bytes) -> bytes:
    return b"\n      ..." * lines.count(b"\n")


class BlockSplitter:
    """Splits one file into blocks, and tracks the current command and code fence."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._command, self._fenced = "", False

    def block(self, line: int, text: bytes) -> Block:
        return Block(self._file, line, text, self._command, self._fenced)

    def blocks(self, line: int, text: bytes) -> Iterator[Block]:
        text, start = b"\n" + text, 0
        for boundary in _BOUNDARY.finditer(text):
            yield self.block(line, text[start : boundary.start()])
            line += text.count(b"\n", start, boundary.end())
            start = boundary.end()
            if boundary["fence"]:
                # A command may be named above the fence that holds its output.
                if self._fenced:
                    self._command = ""
                self._fenced = not self._fenced
            else:
                self._command = (boundary["typed"] or boundary["bare"] or b"").decode()[:500]
        yield self.block(line, text[start:])


def binary_format(raw: bytes) -> str | None:
    """Returns a description of the file's format if it is not text."""
    return next((f"it is {what}" for form, what in _BINARY_FORMATS if re.match(form, raw)), None)


def why_unread(block: Block) -> str:
    head = block.text[:_HEAD_BYTES]
    is_output = block.fenced or block.command or _NOT_PROSE.search(head)
    hints = (hint for form, hint in _HINTS if re.search(form, head))
    return next(hints, UNRECOGNISED if is_output else PROSE)
