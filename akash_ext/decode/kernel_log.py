"""The GPU events in a saved kernel log of any size."""

from collections.abc import Iterable, Iterator

from akash_ext.decode.kernel_events import EventFold
from akash_ext.decode.kernel_lines import parse_line
from akash_ext.decode.kernel_messages import MessageReader
from akash_ext.facts.gpus import GpuEvent

# Every message of interest holds one of these. The longer a needle, the faster the search.
_NEEDLES = (b"NVRM: ", b": SXid (", b"amdgpu ")
# The journal writes a message as a list of numbers when a process name in it is unprintable.
_JOURNAL_NEEDLES = (b'"MESSAGE":[', b'"MESSAGE" : [', b'"MESSAGE": [')
_DRIVERS = ("NVRM: ", "nvidia-nvswitch", "amdgpu ")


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
    """Each block must end at the end of a line."""
    messages, fold = MessageReader(), EventFold()
    for block in blocks:
        for record in map(parse_line, _gpu_lines(block)):
            if isinstance(seen := messages.read(record), GpuEvent):
                fold.add(seen, record.time())
    return fold.events()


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
