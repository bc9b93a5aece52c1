"""Telling from the start of a file how it is written."""

import re

from akash_ext.files.json_documents import LINE_START

_KEYS = rb"(?:apiVersion|kind|items|metadata|cluster|inventory|available|nodes|bidengine|address)"
_OUR_JSON = re.compile(LINE_START + rb'(?:\[\s*+)?\{\s*+"' + _KEYS + rb'"\s*+:', re.MULTILINE)
_OUR_YAML = re.compile(rb'^( {0,8})(?:- )?"?' + _KEYS + rb'"?:(?: +\S+)? *$', re.MULTILINE)
_PROMPT = re.compile(rb"(?:\S*[@:]\S*.{0,200}[$#%>]|[$#%>]|PS .{0,200}>)(?: |$)|```")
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
    (rb"(?m)^NAME(?:SPACE)? {2,}[A-Z]", "it is a table of `kubectl get`; add `-o json`"),
    (rb"(?m)^Name: {2,}\S", "it is from `kubectl describe`; use `kubectl get ... -o json`"),
    (
        rb"(?m)^(?:curl: \(\d+\)|dmesg: |[Ee]rror(?: from server|:)|The connection to the server)",
        "it holds the error of a command that failed, not its output",
    ),
    (rb"[\x01-\x07\x0e-\x1a]", "it is binary data"),
)


def json_start(head: bytes) -> int | None:
    """Where a document of ours begins. A log can be JSON too, but has other keys."""
    found = _OUR_JSON.search(head)
    return found.start() if found else None


def yaml_start(head: bytes) -> tuple[int, int] | None:
    """Where a document of ours begins, and by how much it is indented."""
    found = _OUR_YAML.search(head)
    if not found:
        return None
    start, margin = found.start(), len(found[1])
    # Its first key may be another one.
    for line in reversed(head[:start].splitlines(keepends=True)):
        if not re.match(rb" {%d}(?: |- |[a-z]\w*:\s)" % margin, line):
            break
        start -= len(line)
    return start, margin


def other_form(raw: bytes) -> str | None:
    """What it is, if it is no text at all."""
    return next((f"it is {what}" for form, what in _OTHER_FORMS if re.search(form, raw)), None)


def why_unrecognised(head: bytes) -> str:
    if all(_PROMPT.match(line) for line in head.split(b"\n") if line.strip()):
        return (
            "it holds no output. If that is all of `dmesg | grep NVRM`, the NVIDIA driver has "
            "logged nothing: give the whole of `dmesg`"
        )
    return next(
        (hint for form, hint in _HINTS if re.search(form, head)),
        "not recognised; expected `kubectl get ... -o json|yaml`, /status, /v1/inventory, "
        "a provider log, a kernel log or `nvidia-smi` output",
    )
