"""Telling from the start of a file how it is written, and which reader takes a log."""

import re
from collections.abc import Callable, Iterable

from akash_ext.agent_facts import AgentReport
from akash_ext.sources.files.limits import NVIDIA_SMI_BYTES
from akash_ext.sources.files.merging import Saved
from akash_ext.sources.files.text import clean_blocks, clean_whole
from akash_ext.sources.gpus.events import looks_like_kernel_log, read_kernel_log
from akash_ext.sources.gpus.nvidia_smi import looks_like_nvidia_smi, read_nvidia_smi
from akash_ext.sources.provider.saved_log import looks_like_provider_log, read_provider_log

_KEYS = rb"apiVersion|kind|items|metadata|cluster|inventory|nodes"
# Output also starts right behind curl's progress meter.
_LINE_START = rb"(?m)(?:^[ \t]*+|(?<=--:--:-- ) *+[\d.]++[kM]?)"
_OUR_JSON = re.compile(
    _LINE_START + rb'(?:\[\s*+)?\{\s*+"(?:%b|spec|status|available|active|address)"\s*+:' % _KEYS
)
ANY_JSON = re.compile(
    _LINE_START + rb"""(?=\{\s*+(?:"(?![A-Z_]|level")|[}'/]|\Z|\xe2\x80)|\[\s*+[{\]])"""
)
"""Neither a log in JSON, nor a log's `[  12.3]`, nor a prompt's `[me@host`."""
_OUR_YAML = re.compile(rb"(?m)^( {0,8})(?:- )?(?:%b):(?: ++\S++)? *+$" % _KEYS)
_PROMPT = re.compile(rb"(?:[^\s@:]{0,100}[@:].{0,300}[$#%>]|[$#%>]|PS .{0,200}>)(?: |$)|```")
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


def document_start(head: bytes) -> tuple[int, bool] | None:
    """Where the first document with one of our keys begins, and whether it is YAML."""
    any_json = ANY_JSON.search(head)
    if yaml := yaml_start(head, 0, any_json.start() if any_json else len(head)):
        return yaml[0], True
    ours = _OUR_JSON.search(head)
    return (ours.start(), False) if ours else None


def yaml_start(text: bytes | bytearray, start: int, end: int) -> tuple[int, int] | None:
    """Where the first YAML document in that range begins, and by how much it is indented."""
    found = _OUR_YAML.search(text, start, end)
    if not found:
        return None
    begin, margin = found.start(), len(found[1])
    # Its first key may be another one.
    yaml_line = re.compile(rb" {%d}(?: |- |[a-z]\w*:\s)" % margin)
    while begin > start and yaml_line.match(text, above := text.rfind(b"\n", 0, begin - 1) + 1):
        begin = max(above, start)
    return begin, margin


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


LogReader = Callable[[Saved, Iterable[bytes]], None]


def readers_for(head: bytes) -> list[LogReader]:
    """More than one where the outputs of several commands were saved together."""
    tests: dict[LogReader, Callable[[bytes], bool]] = {
        _read_provider_log: looks_like_provider_log,
        _read_kernel_log: looks_like_kernel_log,
        _read_nvidia_smi: looks_like_nvidia_smi,
    }
    return [reader for reader, suits in tests.items() if head.strip() and suits(head)]


def stream(reader: LogReader, saved: Saved, chunks: Iterable[bytes]) -> None:
    # Newer providers colour every line. Their reader uncolours only the few that it needs.
    reader(saved, clean_blocks(chunks, keep_colours=reader is _read_provider_log))


def _read_provider_log(saved: Saved, blocks: Iterable[bytes]) -> None:
    saved.add_orders(*read_provider_log(blocks))


def _read_kernel_log(saved: Saved, blocks: Iterable[bytes]) -> None:
    saved.add_report(AgentReport(events=read_kernel_log(blocks)))


def _read_nvidia_smi(saved: Saved, blocks: Iterable[bytes]) -> None:
    text = clean_whole(blocks, NVIDIA_SMI_BYTES, "`nvidia-smi` output").decode()
    saved.add_report(read_nvidia_smi(text))
