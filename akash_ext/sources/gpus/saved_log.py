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
from akash_ext.sources.redaction import fit_to_show

MAX_SAVED_CARDS = 128

# Only lines with a keyword are parsed. Each keyword costs a pass over the log, and a longer keyword
# is faster to search for.
_KEYWORDS = (b"NVRM: ", b": SXid (", b"amdgpu ", b"oom-kill:constraint=", b"ut of memory: Kill")
_TRIGGERS = (b"severity=Uncorrect", b"-fabricmanager")
# In a complete log these keywords appear near a trigger, or near the driver's rejection of a card.
# So after a megabyte without any, they are searched for only in blocks that have a trigger.
_NEAR_TRIGGERS = (
    b"Uncorrect", b"(no error_detected callback)", b" failed with error -", b" 64bit pref]",
    b"] [tid ", b"NVSwitch", b"fabric manager", b"memory.oom.group",
)  # fmt: skip
_NEAR_BYTES = 2**20
_ANY_KEYWORD = re.compile(b"|".join(map(re.escape, _KEYWORDS + _TRIGGERS + _NEAR_TRIGGERS)))
# The journal writes a message as a list of numbers when a process name in it is unprintable.
_JOURNAL_KEYWORDS = (b'"MESSAGE":[', b'"MESSAGE" : [', b'"MESSAGE": [')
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
ERROR_MARKS = (
    b"NVRM: ", b"nvidia", b"amdgpu ", b"Kernel panic", b"BUG", b"Oops", b"general protection",
    b"INFO: ", b"LOCKUP", b"NETDEV WATCHDOG", b"rror", b"EDAC ", b"table full", b"orrupt",
    b"read-only", b"nvme nvme",
)  # fmt: skip
"""Every line that `_ERRORS` matches contains one of these."""
_MAY_BE_AN_ERROR = re.compile(b"|".join(map(re.escape, ERROR_MARKS)))
# Too long to be a process name. The driver itself cannot say what caused such an Xid.
_UNEXPLAINED_XID = re.compile(r"NVRM: Xid .*UNRECOGNIZED_[A-Z]{4}")
_PROCESS_NAME = re.compile(
    r"(?<=name=)[^,]*+|(?<=task ).*(?=:\d)|(?<=\[).*(?=:\d+\]$)|(?<=[Cc]omm[: ]).*"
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
        if _ANY_KEYWORD.search(line) and _is_relevant(record):
            return True
        prefixed += record.prefixed
    return prefixed > 0 and prefixed * 2 >= len(lines)


def _is_relevant(record: Record) -> bool:
    kills = SavedKills()
    kills.read(record)
    return is_fabric_manager(record) or any((*kills.kills(), *MessageReader().read(record)))


def read_kernel_report(blocks: Iterable[bytes]) -> AgentReport:
    """Parses kernel and fabric manager lines. Each block must end at the end of a line."""
    messages, fold, kills, driver = MessageReader(), EventFold(), SavedKills(), None
    cards: dict[str, GpuCard] = {}
    for record in map(parse_line, _lines_of_interest(blocks)):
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
    messages = MessageReader()
    for number, line in enumerate(text.split(b"\n"), first_line):
        if not _MAY_BE_AN_ERROR.search(line):
            continue
        record = parse_line(line)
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


def _lines_of_interest(blocks: Iterable[bytes]) -> Iterator[bytes]:
    since_trigger = 0
    for block in blocks:
        journal = block.startswith(b"{") or block.endswith((b"}", b"}\n"))
        lines = _lines_with(_KEYWORDS + _TRIGGERS + (_JOURNAL_KEYWORDS if journal else ()), block)
        if (triggered := _has_trigger(lines)) or since_trigger < _NEAR_BYTES:
            lines |= (near := _lines_with(_NEAR_TRIGGERS, block))
            since_trigger = 0 if triggered or near else since_trigger + len(block)
        yield from (lines[start] for start in sorted(lines))


def _has_trigger(lines: dict[int, bytes]) -> bool:
    text = b"".join(lines.values())
    return any(trigger in text for trigger in (*_TRIGGERS, b"NVRM: The NVIDIA ", b"oom-kill:"))


def _lines_with(keywords: tuple[bytes, ...], block: bytes) -> dict[int, bytes]:
    """Returns the lines that contain a keyword, by their offset in the block."""
    lines = {}
    for keyword in keywords:
        end = 0
        while (hit := block.find(keyword, end)) >= 0:
            start = block.rfind(b"\n", 0, hit) + 1
            end = block.find(b"\n", hit) + 1 or len(block)
            lines[start] = block[start:end]
    return lines


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))
