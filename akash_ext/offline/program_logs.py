"""The errors in the logs of the provider, its inventory operator and NVIDIA's device plugin."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Literal

from akash_ext.api.facts import LoggedError
from akash_ext.offline.akash import status_parts
from akash_ext.offline.blocks import Block
from akash_ext.offline.merging import Saved
from akash_ext.sources.provider.log_lines import (
    PREFIX,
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

_OF_THE_OPERATOR = re.compile(
    rb"%b%b(?:[\w.]*?(?:nodes|watcher|inventory|rancher|ceph)[\w.]*+\s|(?:rest|grpc) listening)"
    % (_LINE, _OPERATOR)
)
# The kubelet logs in the same form, and of NVIDIA too, but from other source files.
_PLUGINS_FILE = rb"(?=\d{4}/|[^\]\n]*? (?:main|server|health|rm|factory|nvidia|\w*nvml\w*)\.go:)"
_OF_THE_PLUGIN = re.compile(
    rb"%b%b%b.*?(?:NVML|(?i:nvidia)|FS watcher|XidCritical|Retr\w+ plugins|No devices found)"
    % (_LINE, _PLUGINS_FILE, _PLUGIN)
)
_OF_THE_PROVIDER = re.compile(
    rb"%b%b(?:starting provider|.*? (?:lease|err|operator)=)" % (_LINE, _PROVIDER)
)
_CRASHED = re.compile(rb"%b(%b.*+)" % (_LINE, _CRASH))
# Every command-line tool says `Error:`, so it counts only right after a line of the log.
_GAVE_UP = re.compile(rb"%b(?:%b|%b).*+%b(Error: .*+)" % (_LINE, _PROVIDER, _OPERATOR, _LINE))
_PROVIDER_ERROR = re.compile(rb"(%b(?:E\[[\d|:.-]++\]|\d\d?:\d\d[AP]M (?:ERR|FTL)) (.*+))" % _LINE)
_OPERATOR_ERROR = re.compile(
    rb"%b(?=\S*+\s?ERROR|ERROR)%b(?:[a-z.]++\t)?(.*+)" % (_LINE, _OPERATOR)
)
_PLUGIN_LINE = re.compile(rb"%b(?=([EF]?))%b (.*+)" % (_LINE, _PLUGIN))
_PLUGIN_TROUBLE = re.compile(
    r"unhealthy|No devices found|(?i:(?:failed to|could not) (?:initialize|register|start))"
)
_SHORT = re.compile(
    rb"%b%bservice available replicas below target .*? lease=\w++/(\d++)/\S++ "
    rb".*?service=([\w-]++) available=(\d{1,9}) target=(\d{1,9})" % (_LINE, _PROVIDER)
)
_LONGEST_LINE = 4000
_RUNS_ON = re.compile(
    rb"%b%b.*+(?:\n(?!%b(?:%b|%b)).++)++" % (_LINE, _PROVIDER, _LINE[2:], _PROVIDER, _TRACE)
)
_NARROWEST_TERMINAL = 60


def unwrapped(block: Block) -> Block:
    """With the provider's lines whole again, if a terminal has broken them. No other line moves."""
    if not _RUNS_ON.search(block.text):
        return block
    lengths = [len(line) for line in block.text.split(b"\n")]
    if (width := max(lengths)) < _NARROWEST_TERMINAL or lengths.count(width) < 2:
        return block

    def joined(found: re.Match[bytes]) -> bytes:
        rows = found[0].split(b"\n")[1:]
        # Copying drops a space at the end of a row.
        full = len(list(takewhile(lambda row: len(row) >= width - 1, rows[:-1])))
        whole = b"".join(row.ljust(width) for row in rows[:full]) + rows[full]
        return b"\n".join([b"", whole, *[b""] * full, *rows[full + 1 :]])

    return block._replace(text=_RUNS_ON.sub(joined, block.text))


def is_operators(block: Block) -> bool:
    is_named = b"/operator/inventory" in block.text or "inventory" in block.command
    return bool(_OF_THE_OPERATOR.search(block.text) or (is_named and _CRASHED.search(block.text)))


def is_device_plugins(block: Block) -> bool:
    is_named = re.search("device-plugin|nvdp", block.command) and _PLUGIN_LINE.search(block.text)
    return bool(is_named or _OF_THE_PLUGIN.search(block.text))


def is_providers(block: Block) -> bool:
    text = block.text
    if is_operators(block):  # its first line is in the provider's format
        return b" module=" in text and looks_like_provider_log(text)
    is_named = b"akash-network/provider" in text or "akash-provider" in block.command
    said = _OF_THE_PROVIDER.search(text) or (is_named and _CRASHED.search(text))
    return bool(said) or looks_like_provider_log(text)


def read_operator(saved: Saved, block: Block) -> None:
    for line in _lines(_OPERATOR_ERROR, block):
        node = re.search(r'node"?:? \\?"([\w.-]+)', line)
        cause = re.search(r'"error": "((?:[^"\\]|\\.)*)', line)
        text = ": ".join([re.split(r'\s\{"', line)[0], *(cause.groups() if cause else ())])
        _note(saved, "inventory operator", text, subject=node[1] if node else None)
    _note_crashes(saved, "inventory operator", block)


def read_device_plugin(saved: Saved, block: Block) -> None:
    for level, said in _PLUGIN_LINE.findall(block.text):
        line = said[:_LONGEST_LINE].decode(errors="replace")
        if level or _PLUGIN_TROUBLE.search(line):
            card = re.search(r"(?:GPU|MIG)-[0-9a-f-]{8,36}", line)
            _note(saved, "device plugin", line, subject=card[0] if card else None)
    _note_crashes(saved, "device plugin", block)


def read_provider(saved: Saved, block: Block) -> None:
    """All but its orders, which a stream of any length gives."""
    for whole, said in _PROVIDER_ERROR.findall(block.text):
        if not parse_line(whole[1:]):
            _note(saved, "provider", _without_fields(said[:_LONGEST_LINE].decode(errors="replace")))
    for dseq, service, available, target in _SHORT.findall(block.text):
        saved.replicas[f"{service.decode()} of lease {dseq.decode()}"] = int(available), int(target)
    if (at := block.text.rfind(SNAPSHOT)) >= 0:
        line = block.line + block.text.count(b"\n", 0, at) - 1
        snapshot = block._replace(line=line, text=b"\n" + block.text[at:].partition(b"\n")[0])
        if status_parts.WRAPPED.search(snapshot.text):
            status_parts.read(saved, snapshot)
    if not is_operators(block):
        _note_crashes(saved, "provider", block)


def _without_fields(line: str) -> str:
    """The message and its error. An error may quote a manifest, so what it quotes is left out."""
    message = re.split(r" [\w.-]++=", line, maxsplit=1)[0].strip()
    if not (said := re.search(r' err(?:or)?=(?:"((?:[^"\\]|\\.)*)|(\S*))', line)):
        return message
    error = (said[1] or said[2] or "").replace('\\"', '"').replace("\\n", " ")
    if re.search(r" (?:lease|deployment)=|manifest", line):
        error = re.sub(r"[\"'`\[{(].*|(?<=\benv).*", "...", error)
    return f"{message}: {error}"


def _note_crashes(saved: Saved, program: _Program, block: Block) -> None:
    for line in (*_lines(_CRASHED, block), *_lines(_GAVE_UP, block)):
        saved.add_error(LoggedError(program=program, text=fit_to_show(line), fatal=True))


def _note(saved: Saved, program: _Program, text: str, subject: str | None = None) -> None:
    saved.add_error(LoggedError(program=program, text=fit_to_show(text), subject=subject))


def _lines(pattern: re.Pattern[bytes], block: Block) -> Iterator[str]:
    return (line[:_LONGEST_LINE].decode(errors="replace") for line in pattern.findall(block.text))
