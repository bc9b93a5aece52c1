"""Reading a saved provider log.

Each file is 500 MB of made-up lines from the stand-in provider, and is in the page cache. The
ordinary log is a busy provider's: for each order there is a snapshot of eight nodes and ten lease
checks, every other order gets a bid, and one bid in twenty is won. It is read in both formats.
The log of orders only has nothing else, and is the worst case. `check` is a whole process,
start-up included, and the best of three runs counts. Growth in memory is the peak at full size
less the peak at a fifth.
"""

import json
import tempfile
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.usage import fastest, measure
from tests.rig.product import EXECUTABLE
from tests.sources.provider_logs import busy_log

LOGS = {
    "provider log to v0.8": {"colour": False},
    "provider log from v0.10": {"colour": True},
    "provider log of orders only": {"colour": True, "checks": 0},
}


def run(quick: bool) -> list[Figure]:
    figures = []
    for name, options in LOGS.items():
        with tempfile.TemporaryDirectory() as folder:
            figures += _figures(Path(folder), name, _part(options), 150 if quick else 500)
    return figures


def _figures(folder: Path, name: str, part: bytes, megabytes: int) -> list[Figure]:
    log, config, output = folder / "provider.log", folder / "config.toml", folder / "output"
    config.touch()
    check = [EXECUTABLE, "check", "--config", config, "--json", log]
    _write(log, part, megabytes // 5)
    small = measure(check, output)
    _write(log, part, megabytes)
    ours = fastest(check, output)
    assert len(json.loads(output.read_bytes())["orders"]) >= 500
    name = f"{name}, {megabytes} MB"
    return [
        Figure(f"{name}: check", ours.seconds, "s"),
        Figure(f"{name}: peak memory", ours.peak_mb, "MB"),
        Figure(f"{name}: growth in memory", max(0, ours.peak_mb - small.peak_mb), "MB", at_most=5),
    ]


def _part(options) -> bytes:
    log, bids, leases = busy_log(2000, **options)
    for order in bids:
        log.end(order, "closed")
    for order in leases:
        log.release(order)
    return log.text


def _write(log: Path, part: bytes, megabytes: int) -> None:
    with log.open("wb") as file:
        for number in range(megabytes * 10**6 // len(part) + 1):
            file.write(part.replace(b"/2000", b"/%d" % (2000 + number)))
        file.truncate(megabytes * 10**6)
