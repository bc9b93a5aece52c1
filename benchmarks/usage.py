"""What a process costs."""

import json
import subprocess
import sys
from typing import NamedTuple

import psutil

# Linux counts a parent's memory into its child's peak, so a small process does the starting.
_METER = """
import json, os, subprocess, sys, time
began = time.monotonic()
child = subprocess.Popen(sys.argv[2:], stdout=open(sys.argv[1], "wb"))
_, status, used = os.wait4(child.pid, 0)
seconds = time.monotonic() - began
status = os.waitstatus_to_exitcode(status)
print(json.dumps([status, seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6]))
"""


class Usage(NamedTuple):
    status: int
    seconds: float
    cpu_seconds: float
    peak_mb: float


def measure(command, output, **options) -> Usage:
    """Run a command to its end, with its stdout in the file `output`."""
    meter = [sys.executable, "-ISc", _METER, str(output), *map(str, command)]
    return Usage(*json.loads(subprocess.check_output(meter, **options)))


def fastest(command, output) -> Usage:
    """The best of three runs."""
    return min((measure(command, output) for _ in range(3)), key=lambda usage: usage.seconds)


def cpu_seconds(pid) -> float:
    return sum(psutil.Process(pid).cpu_times()[:4])


def resident_mb(pid) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6
