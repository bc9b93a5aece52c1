"""Reading a saved kernel log, beside `grep -c NVRM` on the same file.

The file is 500 MB of made-up syslog lines (firewall drops, container networking, audit), with
one Xid in 10,000 lines, and is in the page cache. Each reader is a whole process, start-up
included, and the best of three runs counts. Growth in memory is the peak at full size less the
peak at a tenth. The dense figure reads, in this process, a log in which every line is an Xid.
"""

import json
import random
import tempfile
import time
from pathlib import Path

from akash_ext.sources.gpus.saved_log import read_kernel_report
from benchmarks.figures import Figure
from benchmarks.usage import fastest, measure
from tests.rig.product import EXECUTABLE

XID = "NVRM: Xid (PCI:0000:3b:00): 79, pid={a}, name=trainer, GPU has fallen off the bus."
ORDINARY = (
    "[UFW BLOCK] IN=eno1 OUT= SRC=192.0.2.{b} DST=198.51.100.7 LEN=40 TOS=0x00 TTL=242 ID={a} "
    "PROTO=TCP SPT={a} DPT=23 WINDOW=1024 RES=0x00 SYN URGP=0",
    "IPv6: ADDRCONF(NETDEV_CHANGE): cali{a:x}: link becomes ready",
    "cni0: port {b}(veth{a:x}) entered forwarding state",
    'audit: type=1400 audit(1772525702.{b}:{a}): apparmor="DENIED" operation="ptrace" pid={a}',
    "EXT4-fs (rbd{b}): mounted filesystem with ordered data mode. Quota mode: none.",
)


def run(quick: bool) -> list[Figure]:
    megabytes = 50 if quick else 500
    with tempfile.TemporaryDirectory() as folder:
        log, config, output = (Path(folder, name) for name in ("kern.log", "config.toml", "out"))
        config.touch()
        check = [EXECUTABLE, "check", "--config", config, "--json", log]
        _write(log, megabytes // 10)
        small_peak = measure(check, output).peak_mb
        _write(log, megabytes)
        grep_seconds = fastest(["grep", "-c", "NVRM", log], output).seconds
        _, seconds, _, peak = fastest(check, output)
        findings = json.loads(output.read_bytes())["findings"]
    assert [finding["code"] for finding in findings] == ["gpu-fault"]
    name = f"kernel log, {megabytes} MB"
    return [
        Figure(f"{name}: grep -c NVRM", grep_seconds, "s"),
        Figure(f"{name}: check", seconds, "s"),
        Figure(f"{name}: check over grep", seconds / grep_seconds, "times", None if quick else 10),
        Figure(f"{name}: peak memory", peak, "MB"),
        Figure(f"{name}: growth in memory", max(0, peak - small_peak), "MB", at_most=5),
        Figure("kernel log of Xids only", _dense_rate(2 if quick else 20), "lines/s"),
    ]


def _lines(messages: list[str]) -> bytes:
    pick = random.Random(1).randrange
    return "".join(
        f"Mar  3 08:{n // 60 % 60:02}:{n % 60:02} gpu-7 kernel: [{400 + n * 1.37:12.6f}] "
        f"{message.format(a=pick(65536), b=pick(255))}\n"
        for n, message in enumerate(messages)
    ).encode()


def _write(log: Path, megabytes: int) -> None:
    part = _lines([*random.Random(1).choices(ORDINARY, k=9999), XID])
    with log.open("wb") as file:
        while file.tell() < megabytes * 10**6:
            file.write(part)


def _dense_rate(blocks: int) -> float:
    block = _lines([XID] * 8000)
    began = time.perf_counter()
    (event,) = read_kernel_report([block] * blocks).events
    return event.count / (time.perf_counter() - began)
