"""Reads a saved kernel log of any size into a report of bounded size."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from akash_ext.api.agent_facts import AgentReport, GpuCard, GpuEvent
from akash_ext.api.facts import LoggedError
from akash_ext.sources.gpus.driver_messages import MessageReader
from akash_ext.sources.gpus.event_fold import EventFold
from akash_ext.sources.gpus.fabric_manager import is_fabric_manager
from akash_ext.sources.gpus.kernel_log import Driver, Record, Resolved, parse_line
from akash_ext.sources.gpus.oom_kills import SavedKills
from akash_ext.sources.log_search import Marks
from akash_ext.sources.redaction import fit_to_show

MAX_SAVED_CARDS = 128

# Only lines with a keyword are parsed, so that an unrelated line cannot split a driver's message.
# The last three are for the journal, which writes a message as a list of numbers when a process
# name in it is unprintable.
_KEYWORDS = Marks(
    b"NVRM: ", b": SXid (", b"amdgpu ", b"oom-kill:constraint=", b"ut of memory: Kill",
    b"-fabricmanager", b"Uncorrect", b"(no error_detected callback)", b" failed with error -",
    b" 64bit pref]", b"] [tid ", b"NVSwitch", b"fabric manager", b"memory.oom.group",
    b'"MESSAGE":[', b'"MESSAGE" : [', b'"MESSAGE": [',
)  # fmt: skip
_DRIVERS = ("NVRM: ", "nvidia-nvswitch", "amdgpu ", "pcieport ")

# A healthy boot says "error" and "failed" too, about ACPI tables and firmware. So only the GPU
# drivers' lines count by their words, and the rest of the kernel's by its own marks of a fault.
_ERRORS = {
    "GPU driver": re.compile(
        r"(?:NVRM|nvidia[-_]\w++|nvidia [\w:.]++): (?!S?Xid |The NVIDIA probe routine)"
        r".*?(?i:error|fail|time[d ]*out|lost|fatal|NV_ERR)|amdgpu [\w:.]++ .*?(?i:failed|fatal)"
    ),
    "kernel": re.compile(
        r"Kernel panic|(?:watchdog: )?BUG: |kernel BUG |Oops|general protection fault|INFO: task "
        r"|(?:rcu: )?INFO: rcu|(?:NMI )?[Ww]atchdog.*LOCKUP|NETDEV WATCHDOG"
        r"|(?:mce: |\{\d+\})?\[Hardware Error"
        r"|EDAC .* UE |(?:\w++: |Buffer )?(?:I/O|critical \w++) error|nf_conntrack: .*table full"
        r"|(?:EXT4-fs|XFS|BTRFS) .*?(?:error(?!s=)|[Cc]orrupt|read-only)"
        r"|nvme nvme\d++: .*(?:timeout|is down)"
    ),
}
# Every line that `_ERRORS` matches contains one of these.
_ERROR_MARKS = Marks(
    b"NVRM: ", b"nvidia", b"amdgpu ", b"Kernel panic", b"BUG", b"Oops", b"general protection",
    b"INFO: ", b"LOCKUP", b"NETDEV WATCHDOG", b"rror", b"EDAC ", b"table full", b"orrupt",
    b"read-only", b"nvme nvme",
)  # fmt: skip
MARKS = Marks(*_KEYWORDS.words, *_ERROR_MARKS.words)
"""Every line that can give an event or an error contains one of these."""
# Too long to be a process name. The driver itself cannot say what caused such an Xid.
_UNEXPLAINED_XID = re.compile(r"NVRM: Xid .*UNRECOGNIZED_[A-Z]{4}")
_PROCESS_NAME = re.compile(
    r"(?s)(?<=name=)[^,]*+|(?<=task ).*(?=:\d)|(?<=\[).*(?=:\d+\]$)|(?<=[Cc]omm[: ]).*"
)


def looks_like_kernel_log(head: bytes) -> bool:
    """Returns whether the text starts like a kernel log, even one without GPU messages."""
    # Other documents, such as YAML, can quote a log; they indent it.
    margin = _indent(head.lstrip(b"\r\n"))
    lines = [line for line in head.split(b"\n") if line.strip() and _indent(line) <= margin]
    prefixed = 0
    for line in lines:
        record = parse_line(line)
        by_kernel = record.from_kernel and record.starts_message
        in_syslog = record.persistent and record.date
        if by_kernel and (in_syslog or record.text.startswith(_DRIVERS)):
            return True
        prefixed += record.prefixed
    if prefixed > 0 and prefixed * 2 >= len(lines):
        return True
    text = b"\n".join(lines)
    return any(_is_relevant(parse_line(text[start:end])) for start, end in _KEYWORDS.lines_in(text))


def _is_relevant(record: Record) -> bool:
    kills = SavedKills()
    kills.read(record)
    return is_fabric_manager(record) or any((*kills.kills(), *MessageReader().read(record)))


def read_kernel_report(blocks: Iterable[bytes]) -> AgentReport:
    """Parses kernel and fabric manager lines. Each block must end at the end of a line."""
    messages, fold, kills, driver = MessageReader(), EventFold(), SavedKills(), None
    cards: dict[str, GpuCard] = {}
    lines = (block[start:end] for block in blocks for start, end in _KEYWORDS.lines_in(block))
    for record in map(parse_line, lines):
        kills.read(record)
        for seen in messages.read(record):
            if isinstance(seen, GpuEvent):
                fold.add(seen, record.time())
            elif isinstance(seen, Resolved):
                fold.drop(seen.event)
            elif isinstance(seen, Driver):
                driver = seen.version
            elif seen.pci in cards or len(cards) < MAX_SAVED_CARDS:
                cards[seen.pci] = _updated_identity(cards.get(seen.pci, seen), seen)
    return AgentReport(
        driver=driver, events=fold.events(), cards=tuple(cards.values()), oom_kills=kills.kills()
    )


def other_errors(text: bytes, file: str, first_line: int) -> Iterator[LoggedError]:
    """Yields the errors of the kernel and the GPU drivers that `read_kernel_report` passes over."""
    messages, number, counted = MessageReader(), first_line, 0
    for start, end in _ERROR_MARKS.lines_in(text):
        number, counted = number + text.count(b"\n", counted, start), start
        record = parse_line(text[start:end])
        is_known = any([*messages.read(record)])
        if not (record.from_kernel and record.starts_message):
            continue
        program = next((name for name, form in _ERRORS.items() if form.match(record.text)), None)
        if (program and not is_known) or _UNEXPLAINED_XID.match(record.text):
            shown = fit_to_show(_PROCESS_NAME.sub("...", record.text[:1000]))
            origin = f"{file}, line {number}"
            yield LoggedError(program=program or "GPU driver", text=shown, origin=origin)


def _updated_identity(known: GpuCard, seen: GpuCard) -> GpuCard:
    if seen.uuid and seen.uuid != known.uuid:
        return seen
    return replace(known, serial=seen.serial or known.serial)


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))
