"""Finds the errors and crashes in programs' logs, and attributes each to its program.

An error is quoted only if something shows that the program is not a tenant's.
"""

import re
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from akash_ext.api.facts import LoggedError
from akash_ext.offline import status_text
from akash_ext.offline.blocks import Block
from akash_ext.offline.merging import Saved
from akash_ext.sources.log_prefix import PREFIX
from akash_ext.sources.log_search import Marks
from akash_ext.sources.provider.log_lines import ORDER_MODULE, SNAPSHOT, repeats_order_outcome
from akash_ext.sources.redaction import LEASE_NAMESPACE, quotable

# The text before the message, by logging library.
_HEADS = {
    "cosmos": rb"[DIE]\[\d{4}-[\d|:.-]++\] |\d\d?:\d\d[AP]M (?:DBG|INF|WRN|ERR|FTL|PNC) ",
    "zap": rb"(?:DEBUG|INFO|WARN|ERROR|FATAL)[ \t]++(?:[a-z.]++\t)?",
    "klog": rb"[IWEF]\d{4} [\d:.]++ ++\d++ [\w-]++\.go:\d++\] |\d{4}/\d\d/\d\d [\d:]{8} ",
    "logfmt": rb'time="[^"\n]++" level=\w++ msg=',
    "crash": rb"(?=(?:panic|fatal error): )",
    "exit": rb"(?=Error: )",
    "trace": rb"(?=goroutine \d|\[signal |created by |panic\(|[\w/-]++\.[^\s(]*+\("
    rb"|Running with config|[ \t]*+(?:#011)?\S+\.(?:go|s):\d)",
}
_ANY_HEAD = b"|".join(b"(?P<%b>%b)" % (style.encode(), head) for style, head in _HEADS.items())
_ENTRY = re.compile(rb"\n%b(?:%b).*+" % (PREFIX, _ANY_HEAD))
LINES = re.compile(rb"%b(?:\n[\t ]++[\w>].*+)*|\n\d{4}-\S++ ?(?![^\n])" % _ENTRY.pattern)
_ERROR_LEVEL = re.compile(r"[EF][\[\d]|ERROR|FATAL|\S++ (?:ERR|FTL|PNC)|.*level=(?:error|fatal)")
CRASH_MARKS = (b"panic: ", b"fatal error: ")
PROVIDER_ERROR_MARKS = Marks(
    b"E[2", b"ERR", b"FTL", b"PNC", b'"error"', b'"fatal"', b"Error: ", *CRASH_MARKS,
)  # fmt: skip
# The device plugin logs its worst errors at the info level.
_PLUGIN_PROBLEM = re.compile(r"unhealthy|No devices found|(?i:failed to|could not|error:)")
_FRAME = re.compile(r"(?:#011|\s)*+(\S+\.go:\d++)")
_GO_ITSELF = re.compile(r"(?:^|/src/)(?:runtime|internal|sync|reflect)/")
_ERROR_FIELD = re.compile(r'[ "]err(?:or)?(?:=|": ?)(?:"((?:[^"\\]|\\.)*+)|(\S*+))')
_SUBJECT = re.compile(
    r'lease="?\w++/(?P<lease>\d++)/|"node": "(?P<node>[\w.-]++)|((?:GPU|MIG)-[0-9a-f-]{8,36})'
)
_TEARDOWN = re.compile(r"(?i)tear(?:ing)? ?down|purged |lease (?:removed|closed)")
_REPLICAS = re.compile(r"service=([\w-]++) available=(\d{1,9}) target=(\d{1,9})")
_TENANTS_LOG = re.compile(rf"lease-(?:logs|shell)|{LEASE_NAMESPACE.pattern}")
_MAX_LINE_BYTES, _MAX_TRACE_LINES = 8000, 60


class _Program(NamedTuple):
    name: str
    style: str
    name_pattern: str
    """Matches the program's name in a command, a line's prefix or a stack trace."""
    line_pattern: str
    """Matches text that only this program logs in that style."""


_PROGRAMS = (
    _Program(
        "inventory operator",
        "zap",
        r"operator[-/ ]inventory|inventory-operator",
        r"(?m)^\w++\s++[\w.]*?(?:nodes|watcher|inventory|rancher|ceph)[\w.]*+\s"
        r"|(?:rest|grpc) listening",
    ),
    _Program("provider", "cosmos", "(?!)", r"module=(?:bidengine|provider-)|cmp=waiter"),
    _Program("IP operator", "cosmos", r"operator[-/]ip|ip-?operator", r"operator=ip"),
    _Program("hostname operator", "cosmos", r"operator[-/]hostname|hostname-?op", r"or=hostname"),
    _Program("RPC node", "cosmos", r"akash-node", r"module=(?:p2p|consensus|state|pex)\b"),
    _Program(
        "provider",
        "cosmos",
        r"akash-provider|provider-services(?:\[|:| run)|provider\.sh"
        r"|(?:akash-network|ovrclk)/",
        r"(?m)^[DIE]\[| (?:module|cmp|order|lease)=|starting provider|grpc listening|akash",
    ),
    _Program("kubelet", "klog", r"kubelet|\bk3s|rke2", r" (?:kube\w+|pod_workers)\.go:"),
    _Program(
        "device plugin",
        "klog",
        r"device-plugin|nvdp",
        r"(?m)^(?:\d{4}/|.*? (?:main|server|health|rm|factory|nvidia|\w*nvml\w*)\.go:)"
        r".*?(?:NVML|(?i:nvidia)|FS watcher|XidCritical|Retr\w+ plugins|No devices found)",
    ),
    _Program("container runtime", "logfmt", r"containerd", r"containerd|RunPodSandbox"),
)


class _Entry(NamedTuple):
    line: int
    style: str
    prefix: str
    head: str
    message: str
    program: str = ""
    """Empty if nothing shows whose line it is, or if it is a tenant's."""

    @property
    def is_error(self) -> bool:
        is_problem = self.program == "device plugin" and _PLUGIN_PROBLEM.search(self.message)
        return bool(self.style in ("crash", "exit") or _ERROR_LEVEL.match(self.head) or is_problem)


@lru_cache(maxsize=1)
def _entries(block: Block) -> list[_Entry]:
    """Parses the block's log lines, and attributes each to a program."""
    entries = []
    for found, part in block.parts(_ENTRY):
        start, end = found.span(style := found.lastgroup or "")
        cuts = (found.start() + 1, start), (start, end), (end, found.end())
        pieces = (block.text[a:b][:_MAX_LINE_BYTES].decode(errors="replace") for a, b in cuts)
        entries.append(_Entry(part.line, style, *pieces))
    prefixes = {re.sub(r"\b\d++", "", entry.prefix) for entry in entries}
    if any(map(_TENANTS_LOG.search, (block.command, *{entry.prefix for entry in entries}))):
        return entries
    by_prefix = {prefix: _named_in(prefix) for prefix in prefixes}
    by_style = {style: _writer_of(style, entries) for style in {e.style for e in entries}}
    by_command = _named_in(block.command.partition("|")[0])
    for at, entry in enumerate(entries):
        program = by_prefix[re.sub(r"\b\d++", "", entry.prefix)] or by_command
        if entry.style in ("crash", "exit"):
            follows = at and entries[at - 1].line >= entry.line - 1
            program = program or (entries[at - 1].program if follows else "")
            program = _named_in(" ".join(_trace(entries, at))) or program
        entries[at] = entry._replace(program=program or by_style[entry.style])
    return entries


@lru_cache(maxsize=64)
def _named_in(text: str) -> str:
    return next((each.name for each in _PROGRAMS if re.search(each.name_pattern, text)), "")


def _writer_of(style: str, entries: list[_Entry]) -> str:
    text = "\n".join(entry.head + entry.message for entry in entries if entry.style == style)
    candidates = (each for each in _PROGRAMS if each.style == style)
    return next((each.name for each in candidates if re.search(each.line_pattern, text)), "")


def _trace(entries: list[_Entry], at: int) -> list[str]:
    """Returns the stack trace that follows a crash."""
    following = entries[at + 1 : at + _MAX_TRACE_LINES]
    return [each.message for each in takewhile(lambda each: each.style == "trace", following)]


def is_log(block: Block) -> bool:
    return any(entry.program or entry.is_error for entry in _entries(block))


def is_provider_log(block: Block) -> bool:
    programs = {entry.program for entry in _entries(block)}
    # The inventory operator's first line is in the provider's format.
    return "provider" in programs and (
        "inventory operator" not in programs or b" module=" in block.text
    )


def read_errors(saved: Saved, block: Block) -> None:
    entries = _entries(block)
    for at, entry in enumerate(entries):
        if entry.program not in ("", "provider"):
            saved.kinds[f"the {entry.program}'s log"] = None
        if not entry.is_error or repeats_order_outcome((entry.head + entry.message).encode()):
            continue
        if not entry.program:
            saved.kinds["another program's errors"] = None
        frames = (found[1] for found in map(_FRAME.match, _trace(entries, at)) if found)
        own = next((frame for frame in frames if not _GO_ITSELF.search(frame)), None)
        error = LoggedError(
            program=entry.program,
            text=_error_text(entry) if entry.program else "",
            subject=_subject(entry.message) if entry.program else None,
            fatal=bool(entry.program) and entry.style in ("crash", "exit"),
            frame=own if entry.program else None,
            origin=f"{block.file}, line {entry.line}",
        )
        saved.add_error(error)


def _error_text(entry: _Entry) -> str:
    """Returns the message and its error. Other fields may hold a tenant's manifest."""
    text = entry.message
    if entry.head and entry.program != "device plugin":
        message = re.split(r' [\w.-]++=(?! )|\s\{"', text, maxsplit=1)[0].strip(' "')
        field = _ERROR_FIELD.search(text)
        text = f"{message}: {field[1] or field[2] or ''}" if field else message
    return quotable(re.sub(r"\\[nt]", " ", text).replace('\\"', '"'), entry.message)


def _subject(message: str) -> str | None:
    found = _SUBJECT.search(message)
    return found and " ".join(filter(None, (found.lastgroup, found[found.lastindex or 0])))


def read_provider(saved: Saved, block: Block) -> None:
    """Reads teardowns, replica counts and status from the provider's log. Orders are streamed."""
    saved.order_lines += block.text.count(ORDER_MODULE)
    snapshot = None
    for entry in _entries(block):
        if entry.message.startswith(SNAPSHOT.decode()):
            snapshot = entry.line
        elif (found := _SUBJECT.search(entry.message)) and found["lease"]:
            if _TEARDOWN.search(entry.message.partition("=")[0]):
                saved.torn_down[found["lease"]] = None
            if short := _REPLICAS.search(entry.message):
                service = f"{short[1]} of lease {found['lease']}"
                saved.replicas[service] = int(short[2]), int(short[3])
    if snapshot:
        text = b"\n" + block.text[block.text.rfind(SNAPSHOT) :].partition(b"\n")[0]
        if status_text.WRAPPED_COUNT.search(text):
            status_text.read_fragment(saved, block._replace(line=snapshot, text=text))


_WRAPPED_LINE = re.compile(
    rb"\n%b(?:%b).*+(?:\n(?!%b(?:%b)).++)++"
    % (PREFIX, _HEADS["cosmos"], PREFIX.replace(b"?P<stamp>", b"?:"), b"|".join(_HEADS.values()))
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
