"""Finds errors in the logs of the provider, the inventory operator and NVIDIA's device plugin."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Literal

from akash_ext.api.facts import LoggedError
from akash_ext.offline import status_text
from akash_ext.offline.blocks import Block
from akash_ext.offline.merging import Saved
from akash_ext.sources.provider.log_formats import PREFIX
from akash_ext.sources.provider.log_lines import (
    ORDER_MODULE,
    SNAPSHOT,
    fit_to_show,
    looks_like_provider_log,
    parse_line,
)

_Program = Literal["provider", "inventory operator", "device plugin"]
_LINE = rb"\n" + PREFIX.replace(b"?P<stamp>", b"?:")
_PROVIDER = rb"(?:[DIE]\[\d{4}-[\d|:.-]++\]|\d\d?:\d\d[AP]M (?:DBG|INF|WRN|ERR|FTL)) "
_OPERATOR = rb"(?:[\d:.TZ+-]++\s)?(?:DEBUG|INFO|WARN|ERROR)[ \t]++"
_PLUGIN = rb"(?:[IWEF]\d{4} [\d:.]++ ++\d++ [\w-]++\.go:\d++\]|\d{4}/\d\d/\d\d [\d:]{8})"
_CRASH = rb"(?:panic|fatal error): "
_TRACE = (
    rb"(?:%b|Error: |goroutine \d|\[signal |created by |[\w/-]++\.[^\s(]*+\(|[ \t]++/\S+\.go:)"
    % (_CRASH)
)
PROVIDER_LINES = re.compile(rb"%b(?:%b|%b|(?![^\n])).*+" % (_LINE, _PROVIDER, _TRACE))
OPERATOR_LINES = re.compile(rb"%b(?:%b|%b|%b|(?![^\n])).*+" % (_LINE, _OPERATOR, _PROVIDER, _TRACE))
PLUGIN_LINES = re.compile(
    rb"%b(?:%b|%b|Running with config).*+(?:\n[\t ]++[\w>].*+)*" % (_LINE, _PLUGIN, _TRACE)
)

_OPERATOR_MARKER = re.compile(
    rb"%b%b(?:[\w.]*?(?:nodes|watcher|inventory|rancher|ceph)[\w.]*+\s|(?:rest|grpc) listening)"
    % (_LINE, _OPERATOR)
)
# The kubelet logs in the same format, also about NVIDIA, but from other source files.
_PLUGIN_SOURCE_FILE = (
    rb"(?=\d{4}/|[^\]\n]*? (?:main|server|health|rm|factory|nvidia|\w*nvml\w*)\.go:)"
)
_PLUGIN_MARKER = re.compile(
    rb"%b%b%b.*?(?:NVML|(?i:nvidia)|FS watcher|XidCritical|Retr\w+ plugins|No devices found)"
    % (_LINE, _PLUGIN_SOURCE_FILE, _PLUGIN)
)
_PROVIDER_MARKER = re.compile(
    rb"%b%b(?:starting provider|.*? (?:lease|err|operator)=)" % (_LINE, _PROVIDER)
)
_CRASHED = re.compile(rb"%b(%b.*+)" % (_LINE, _CRASH))
# Every command-line tool says `Error:`, so it counts only right after a line of the log.
_EXIT_ERROR = re.compile(rb"%b(?:%b|%b).*+%b(Error: .*+)" % (_LINE, _PROVIDER, _OPERATOR, _LINE))
_PROVIDER_ERROR = re.compile(rb"(%b(?:E\[[\d|:.-]++\]|\d\d?:\d\d[AP]M (?:ERR|FTL)) (.*+))" % _LINE)
_OPERATOR_ERROR = re.compile(
    rb"%b(?=\S*+\s?ERROR|ERROR)%b(?:[a-z.]++\t)?(.*+)" % (_LINE, _OPERATOR)
)
_PLUGIN_LINE = re.compile(rb"%b(?=([EF]?))%b (.*+)" % (_LINE, _PLUGIN))
_PLUGIN_PROBLEM = re.compile(
    r"unhealthy|No devices found|(?i:(?:failed to|could not) (?:initialize|register|start))"
)
_MISSING_REPLICAS = re.compile(
    rb"%b%bservice available replicas below target .*? lease=\w++/(\d++)/\S++ "
    rb".*?service=([\w-]++) available=(\d{1,9}) target=(\d{1,9})" % (_LINE, _PROVIDER)
)
_MAX_LINE_BYTES = 4000
_WRAPPED_LINE = re.compile(
    rb"%b%b.*+(?:\n(?!%b(?:%b|%b)).++)++" % (_LINE, _PROVIDER, _LINE[2:], _PROVIDER, _TRACE)
)
_MIN_TERMINAL_WIDTH = 60


def unwrapped(block: Block) -> Block:
    """Rejoins provider log lines that a terminal has wrapped. Other lines keep their numbers."""
    if not _WRAPPED_LINE.search(block.text):
        return block
    lengths = [len(line) for line in block.text.split(b"\n")]
    if (width := max(lengths)) < _MIN_TERMINAL_WIDTH or lengths.count(width) < 2:
        return block

    def joined(found: re.Match[bytes]) -> bytes:
        rows = found[0].split(b"\n")[1:]
        # Copying drops a space at the end of a row.
        full = len(list(takewhile(lambda row: len(row) >= width - 1, rows[:-1])))
        whole = b"".join(row.ljust(width) for row in rows[:full]) + rows[full]
        return b"\n".join([b"", whole, *[b""] * full, *rows[full + 1 :]])

    return block._replace(text=_WRAPPED_LINE.sub(joined, block.text))


def is_operator_log(block: Block) -> bool:
    is_named = b"/operator/inventory" in block.text or "inventory" in block.command
    return bool(_OPERATOR_MARKER.search(block.text) or (is_named and _CRASHED.search(block.text)))


def is_device_plugin_log(block: Block) -> bool:
    is_named = re.search("device-plugin|nvdp", block.command) and _PLUGIN_LINE.search(block.text)
    return bool(is_named or _PLUGIN_MARKER.search(block.text))


def is_provider_log(block: Block) -> bool:
    text = block.text
    if is_operator_log(block):  # its first line is in the provider's format
        return b" module=" in text and looks_like_provider_log(text)
    is_named = b"akash-network/provider" in text or "akash-provider" in block.command
    found = _PROVIDER_MARKER.search(text) or (is_named and _CRASHED.search(text))
    return bool(found) or looks_like_provider_log(text)


def read_operator(saved: Saved, block: Block) -> None:
    for line in _lines(_OPERATOR_ERROR, block):
        node = re.search(r'node"?:? \\?"([\w.-]+)', line)
        cause = re.search(r'"error": "((?:[^"\\]|\\.)*)', line)
        text = ": ".join([re.split(r'\s\{"', line)[0], *(cause.groups() if cause else ())])
        _note(saved, "inventory operator", text, subject=node[1] if node else None)
    _note_crashes(saved, "inventory operator", block)


def read_device_plugin(saved: Saved, block: Block) -> None:
    for level, message in _PLUGIN_LINE.findall(block.text):
        line = message[:_MAX_LINE_BYTES].decode(errors="replace")
        if level or _PLUGIN_PROBLEM.search(line):
            card = re.search(r"(?:GPU|MIG)-[0-9a-f-]{8,36}", line)
            _note(saved, "device plugin", line, subject=card[0] if card else None)
    _note_crashes(saved, "device plugin", block)


def read_provider(saved: Saved, block: Block) -> None:
    """Reads errors, replica counts and status from the provider's log. Orders are streamed."""
    saved.order_lines += block.text.count(ORDER_MODULE)
    for whole, message in _PROVIDER_ERROR.findall(block.text):
        if not parse_line(whole[1:]):
            text = message[:_MAX_LINE_BYTES].decode(errors="replace")
            _note(saved, "provider", _without_fields(text))
    for dseq, service, available, target in _MISSING_REPLICAS.findall(block.text):
        saved.replicas[f"{service.decode()} of lease {dseq.decode()}"] = int(available), int(target)
    if (at := block.text.rfind(SNAPSHOT)) >= 0:
        line = block.line + block.text.count(b"\n", 0, at) - 1
        snapshot = block._replace(line=line, text=b"\n" + block.text[at:].partition(b"\n")[0])
        if status_text.WRAPPED_COUNT.search(snapshot.text):
            status_text.read_fragment(saved, snapshot)
    if not is_operator_log(block):
        _note_crashes(saved, "provider", block)


def _without_fields(line: str) -> str:
    """Returns the message and its error, without quoted text that may come from a manifest."""
    message = re.split(r" [\w.-]++=", line, maxsplit=1)[0].strip()
    if not (field := re.search(r' err(?:or)?=(?:"((?:[^"\\]|\\.)*)|(\S*))', line)):
        return message
    error = (field[1] or field[2] or "").replace('\\"', '"').replace("\\n", " ")
    if re.search(r" (?:lease|deployment)=|manifest", line):
        error = re.sub(r"[\"'`\[{(].*|(?<=\benv).*", "...", error)
    return f"{message}: {error}"


def _note_crashes(saved: Saved, program: _Program, block: Block) -> None:
    for line in (*_lines(_CRASHED, block), *_lines(_EXIT_ERROR, block)):
        saved.add_error(LoggedError(program=program, text=fit_to_show(line), fatal=True))


def _note(saved: Saved, program: _Program, text: str, subject: str | None = None) -> None:
    saved.add_error(LoggedError(program=program, text=fit_to_show(text), subject=subject))


def _lines(pattern: re.Pattern[bytes], block: Block) -> Iterator[str]:
    return (line[:_MAX_LINE_BYTES].decode(errors="replace") for line in pattern.findall(block.text))
