"""Folding a kernel log of any size into a bounded number of GPU events."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec.structs import replace

from akash_ext.agent_facts import AgentReport, GpuCard, GpuEvent
from akash_ext.sources.gpus.driver_messages import MessageReader
from akash_ext.sources.gpus.identity import Driver
from akash_ext.sources.gpus.kernel_log import parse_line

# As JSON they fit in the 256 KiB that Kubernetes allows for an object's annotations.
MAX_EVENTS = 768
MAX_SAVED_CARDS = 128
# NVIDIA's codes end well below this. Whatever is above shares one pool.
_XID_CODES = 256

# Every message of interest holds one of these. The longer a needle, the faster the search.
_NEEDLES = (b"NVRM: ", b": SXid (", b"amdgpu ")
# The journal writes a message as a list of numbers when a process name in it is unprintable.
_JOURNAL_NEEDLES = (b'"MESSAGE":[', b'"MESSAGE" : [', b'"MESSAGE": [')
_DRIVERS = ("NVRM: ", "nvidia-nvswitch", "amdgpu ")

_Key = tuple[str, str | None, int | None]


class EventFold:
    """Events by kind, device and code.

    When it is full, the stalest of the largest pool goes. So a flood of one code, or of many,
    pushes out only its own kind, and we need not know which codes are grave.
    """

    def __init__(self, events: Iterable[GpuEvent] = ()) -> None:
        self._events: dict[_Key, GpuEvent] = {}
        self._pools: defaultdict[object, dict[_Key, None]] = defaultdict(dict)
        for event in events:
            self._keep(event)

    def __contains__(self, event: GpuEvent) -> bool:
        return _key(event) in self._events

    def events(self) -> tuple[GpuEvent, ...]:
        """In the order of their latest lines, which holds also where lines carry no date."""
        return tuple(self._events.values())

    def add(self, line: GpuEvent, at: datetime | None) -> bool:
        """Count one line. False for a plain repeat, which changes only the count and the time."""
        known = self._events.pop(key := _key(line), None)
        if known:
            del self._pools[_pool(known)][key]
        old = known or line
        event = GpuEvent(
            kind=line.kind,
            pci=line.pci,
            code=line.code,
            fatal=old.fatal if old.fatal or line.fatal is None else line.fatal,
            recovery_action=(old if line.recovery_action is None else line).recovery_action,
            count=known.count + 1 if known else 1,
            first_at=old.first_at or at,
            last_at=at or old.last_at,
        )
        self._keep(event)
        return not known or (old.fatal, old.recovery_action) != (event.fatal, event.recovery_action)

    def _keep(self, event: GpuEvent) -> None:
        key = _key(event)
        self._events[key], self._pools[_pool(event)][key] = event, None
        if len(self._events) > MAX_EVENTS:
            pool = max(self._pools.values(), key=len)
            stalest = next(iter(pool))
            del pool[stalest], self._events[stalest]


def _key(event: GpuEvent) -> _Key:
    return event.kind, event.pci, event.code


def _pool(event: GpuEvent) -> object:
    if event.kind == "xid":
        return min(event.code or 0, _XID_CODES)
    return event.kind, bool(event.fatal)


def looks_like_kernel_log(head: bytes) -> bool:
    """True also where no line is about a GPU."""
    # Other documents, such as YAML, can quote a log; they indent it.
    margin = _indent(head.lstrip(b"\r\n"))
    lines = [line for line in head.split(b"\n") if line.strip() and _indent(line) <= margin]
    prefixed = 0
    for record in map(parse_line, lines):
        by_kernel = record.from_kernel and record.starts_message
        in_syslog = record.persistent and record.date
        if by_kernel and (in_syslog or record.text.startswith(_DRIVERS)):
            return True
        prefixed += record.prefixed
    return prefixed > 0 and prefixed * 2 >= len(lines)


def read_kernel_log(blocks: Iterable[bytes]) -> tuple[GpuEvent, ...]:
    return read_kernel_report(blocks).events


def read_kernel_report(blocks: Iterable[bytes]) -> AgentReport:
    """Each block must end at the end of a line."""
    messages, fold, driver = MessageReader(), EventFold(), None
    cards: dict[str, GpuCard] = {}
    for block in blocks:
        for record in map(parse_line, _gpu_lines(block)):
            if isinstance(seen := messages.read(record), GpuEvent):
                fold.add(seen, record.time())
            elif isinstance(seen, Driver):
                driver = seen.version
            elif seen and (seen.pci in cards or len(cards) < MAX_SAVED_CARDS):
                cards[seen.pci] = _named_again(cards.get(seen.pci, seen), seen)
    return AgentReport(driver=driver, events=fold.events(), cards=tuple(cards.values()))


def _named_again(known: GpuCard, seen: GpuCard) -> GpuCard:
    if seen.uuid and seen.uuid != known.uuid:
        return seen
    return replace(known, serial=seen.serial or known.serial)


def _gpu_lines(block: bytes) -> Iterator[bytes]:
    journal = block.startswith(b"{") or block.endswith((b"}", b"}\n"))
    ends: dict[int, int] = {}
    for needle in _NEEDLES + _JOURNAL_NEEDLES if journal else _NEEDLES:
        end = 0
        while (hit := block.find(needle, end)) >= 0:
            end = block.find(b"\n", hit) + 1 or len(block)
            ends[block.rfind(b"\n", 0, hit) + 1] = end
    return (block[start : ends[start]] for start in sorted(ends))


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))
