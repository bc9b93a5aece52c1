"""Where this boot begins in a log file that may also hold earlier ones."""

import math
import os
from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext.agent import clock
from akash_ext.sources.gpus.kernel_log import MAX_LINE_BYTES, Record, parse_line

_BLOCK_BYTES = 2**18
# Lines of different CPUs are stamped slightly out of order.
_DISORDER_SECONDS = 5


def start_of_boot(fd: int, start: int, end: int) -> int:
    """The offset, from `start` to `end`, of the first line that can be of this boot."""
    booted_at = clock.booted_at()
    if os.fstat(fd).st_mtime < booted_at.timestamp():
        return end
    later_uptime = math.inf
    for offset, line in _lines_backwards(fd, start, end):
        record = parse_line(line)
        if not (record.from_kernel and record.prefixed and record.starts_message):
            continue
        uptime_restarts = (record.uptime or 0) > later_uptime + _DISORDER_SECONDS
        if uptime_restarts or _dated_before(record, booted_at):
            return min(end, offset + len(line) + 1)
        if record.text.startswith("Linux version "):
            return offset
        later_uptime = later_uptime if record.uptime is None else record.uptime
    return start


def _dated_before(record: Record, booted_at: datetime) -> bool:
    # dmesg shows one boot only, and works its dates out from the uptime, often wrongly.
    # A journal entry with a boot id is told by that.
    if not record.persistent or record.boot_id or not (date := clock.rough_date(record)):
        return False
    doubt = timedelta(seconds=_DISORDER_SECONDS) if record.time() else clock.ZONE_DOUBT
    return date < booted_at - doubt


def _lines_backwards(fd: int, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    while end > start:
        begin = max(start, end - _BLOCK_BYTES)
        lines = os.pread(fd, end - begin, begin).split(b"\n")
        # The first line may begin in the block before, and is then read with that.
        cut = begin > start and len(lines) > 1 and len(lines[0]) <= MAX_LINE_BYTES
        offset = end
        for line in reversed(lines[cut:]):
            yield offset - len(line), line
            offset -= len(line) + 1
        end = begin + len(lines[0]) if cut else begin
