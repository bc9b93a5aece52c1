"""A saved kernel log of any size, read into a report of bounded size."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from akash_ext.agent_facts import AgentReport, GpuCard, GpuEvent
from akash_ext.sources.gpus.driver_messages import MessageReader
from akash_ext.sources.gpus.event_fold import EventFold
from akash_ext.sources.gpus.fabric_manager import is_fabric_manager
from akash_ext.sources.gpus.kernel_log import Record, parse_line
from akash_ext.sources.gpus.oom_kills import SavedKills
from akash_ext.sources.gpus.sightings import Driver, Mended

MAX_SAVED_CARDS = 128

# Every message of interest holds one of these. The longer a needle, the faster the search.
_NEEDLES = (
    b"NVRM: ", b": SXid (", b"amdgpu ", b"Uncorrect", b"(no error_detected callback)",
    b" failed with error -", b" 64bit pref]", b"oom-kill:constraint=", b"ut of memory: Kill",
    b"-fabricmanager",
)  # fmt: skip
# Lines of the fabric manager that do not name it. Each needle is a pass over the log, so these are
# given up after a megabyte without any, until its name turns up.
_FABRIC_NEEDLES = (b"] [tid ", b"NVSwitch", b"fabric manager", b"-fabricmanager")
_FABRIC_WITHIN_BYTES = 2**20
_ANY_NEEDLE = re.compile(b"|".join(map(re.escape, _NEEDLES + _FABRIC_NEEDLES)))
# The journal writes a message as a list of numbers when a process name in it is unprintable.
_JOURNAL_NEEDLES = (b'"MESSAGE":[', b'"MESSAGE" : [', b'"MESSAGE": [')
_DRIVERS = ("NVRM: ", "nvidia-nvswitch", "amdgpu ", "pcieport ")


def looks_like_kernel_log(head: bytes) -> bool:
    """True also where no line is about a GPU."""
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
        if _ANY_NEEDLE.search(line) and _tells_something(record):
            return True
        prefixed += record.prefixed
    return prefixed > 0 and prefixed * 2 >= len(lines)


def _tells_something(record: Record) -> bool:
    kills = SavedKills()
    kills.read(record)
    return is_fabric_manager(record) or any((*kills.kills(), *MessageReader().read(record)))


def read_kernel_log(blocks: Iterable[bytes]) -> tuple[GpuEvent, ...]:
    return read_kernel_report(blocks).events


def read_kernel_report(blocks: Iterable[bytes]) -> AgentReport:
    """Each block must end at the end of a line. The fabric manager's lines are read too."""
    messages, fold, kills, driver = MessageReader(), EventFold(), SavedKills(), None
    cards: dict[str, GpuCard] = {}
    for record in map(parse_line, _lines_of_interest(blocks)):
        kills.read(record)
        for seen in messages.read(record):
            if isinstance(seen, GpuEvent):
                fold.add(seen, record.time())
            elif isinstance(seen, Mended):
                fold.drop(seen.event)
            elif isinstance(seen, Driver):
                driver = seen.version
            elif seen.pci in cards or len(cards) < MAX_SAVED_CARDS:
                cards[seen.pci] = _named_again(cards.get(seen.pci, seen), seen)
    return AgentReport(
        driver=driver, events=fold.events(), cards=tuple(cards.values()), oom_kills=kills.kills()
    )


def _named_again(known: GpuCard, seen: GpuCard) -> GpuCard:
    if seen.uuid and seen.uuid != known.uuid:
        return seen
    return replace(known, serial=seen.serial or known.serial)


def _lines_of_interest(blocks: Iterable[bytes]) -> Iterator[bytes]:
    since_fabric = 0
    for block in blocks:
        needles: tuple[bytes, ...] = _NEEDLES
        if block.startswith(b"{") or block.endswith((b"}", b"}\n")):
            needles += _JOURNAL_NEEDLES
        if since_fabric < _FABRIC_WITHIN_BYTES:
            needles += _FABRIC_NEEDLES
        lines = list(_lines_with(needles, block))
        found = b"".join(lines)
        has_fabric = any(needle in found for needle in _FABRIC_NEEDLES)
        since_fabric = 0 if has_fabric else since_fabric + len(block)
        yield from lines


def _lines_with(needles: tuple[bytes, ...], block: bytes) -> Iterator[bytes]:
    ends: dict[int, int] = {}
    for needle in needles:
        end = 0
        while (hit := block.find(needle, end)) >= 0:
            end = block.find(b"\n", hit) + 1 or len(block)
            ends[block.rfind(b"\n", 0, hit) + 1] = end
    return (block[start : ends[start]] for start in sorted(ends))


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))
