"""Answering a paste.

The thread is made of every paste in the tests, fenced and with prose between them, repeated to
64 KiB, which is the most that a comment on GitHub holds. Each repeat has its own pods and nodes.
`check` is a whole process, start-up included. Times are CPU time, and the best of three counts.
Growth is what ten times the input adds to an empty run, over what the smaller input adds; 10 is
in step. It is taken from 640 KiB to ten times that, since the cost of 64 KiB is lost in start-up.
"""

import json
import tempfile
from itertools import count
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.usage import Usage, measure
from tests.rig.product import EXECUTABLE
from tests.sources.files.inputs import QUIET_LINE
from tests.sources.files.pastes import CASES, LEASE

ORDINARY = 64 * 2**10


def run(quick: bool) -> list[Figure]:
    sizes = (
        (ORDINARY, 2 * ORDINARY, 4 * ORDINARY) if quick else (ORDINARY * 10**n for n in range(3))
    )
    with tempfile.TemporaryDirectory() as folder:
        empty = _check(Path(folder), QUIET_LINE)
        ordinary, large, larger = (_check(Path(folder), _thread(size)) for size in sizes)
        assert len(json.loads(Path(folder, "output").read_bytes())["findings"]) > 30
    time = (larger.cpu_seconds - empty.cpu_seconds) / (large.cpu_seconds - empty.cpu_seconds)
    memory = (larger.peak_mb - empty.peak_mb) / (large.peak_mb - empty.peak_mb)
    return [
        Figure("one line", empty.cpu_seconds, "s"),
        Figure("a thread of 64 KiB", ordinary.cpu_seconds, "s", at_most=0.5),
        Figure("a thread of 64 KiB: peak memory", ordinary.peak_mb, "MB"),
        Figure("ten times that", large.cpu_seconds, "s", at_most=10 * ordinary.cpu_seconds),
        Figure("ten times that: peak memory", large.peak_mb, "MB"),
        Figure("a hundred times that", larger.cpu_seconds, "s"),
        Figure("a hundred times that: peak memory", larger.peak_mb, "MB"),
        Figure("growth in time", time, "", at_most=13),
        Figure("growth in memory", memory, "", at_most=13),
    ]


def _thread(size: int) -> str:
    parts, length = [], 0
    for number in count():
        for case in CASES.values():
            text = case.text.replace(LEASE, f"{number:045}").replace("gpu1", f"gpu{number}")
            parts.append(f"Then I tried this:\n\n```\n{text}\n```\n\n")
            if (length := length + len(parts[-1])) >= size:
                return "".join(parts)


def _check(folder: Path, text: str) -> Usage:
    paste, config = folder / "paste.md", folder / "config.toml"
    config.touch()
    paste.write_text(text)
    command = [EXECUTABLE, "check", "--config", config, "--json", paste]
    runs = [measure(command, folder / "output") for _ in range(3)]
    assert {run.status for run in runs} <= {0, 1}
    return min(runs, key=lambda usage: usage.cpu_seconds)
