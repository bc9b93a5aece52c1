"""Saying what a file or a block is, where no reader takes it."""

import re

from akash_ext.api.report import PROSE
from akash_ext.offline.blocks import Block

UNKNOWN = "not recognised"
EXPECTED = (
    f"{UNKNOWN}; expected the output of kubectl, /status, grpcurl or nvidia-smi, "
    "or a log of the provider, its inventory operator, the device plugin or the kernel"
)
NO_OUTPUT = (
    "it holds no output. If that is all of `dmesg | grep NVRM`, the NVIDIA driver has "
    "logged nothing: give the whole of `dmesg`"
)
_OTHER_FORMS = (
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
_GLANCE_BYTES = 4096


def other_form(raw: bytes) -> str | None:
    """What it is, if it is no text at all."""
    return next((f"it is {what}" for form, what in _OTHER_FORMS if re.match(form, raw)), None)


def why_unread(block: Block) -> str:
    head = block.text[:_GLANCE_BYTES]
    is_output = block.fenced or block.command or _NOT_PROSE.search(head)
    hints = (hint for form, hint in _HINTS if re.search(form, head))
    return next(hints, UNKNOWN if is_output else PROSE)
