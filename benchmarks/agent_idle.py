"""What an idle agent costs.

Two agents report to the real API server at their default intervals, each on a made-up node with
8 GPUs among 300 PCI devices. One waits on a pipe, as it would on /dev/kmsg; the other polls a file.
Memory is the resident set at the end. CPU is user and system time over 90 s after the first
report. Probes are off: their cost is the driver's, and is paid once in five minutes.
"""

import os
import time

from benchmarks.figures import Figure
from benchmarks.usage import cpu_seconds, resident_mb
from tests.agent import machine
from tests.rig import ControlPlane, Rig
from tests.rig.waiting import eventually


def run(quick: bool) -> list[Figure]:
    seconds = 10 if quick else 90
    with ControlPlane(scheduler=False) as plane, Rig(plane) as rig:
        on_pipe, on_file = rig.product(), rig.product()
        on_pipe.kernel_log.unlink()
        os.mkfifo(on_pipe.kernel_log)
        with open(on_pipe.kernel_log, "r+b", buffering=0):
            agents = {"pipe": _start(rig, on_pipe, "pipe"), "file": _start(rig, on_file, "file")}
            before = {name: cpu_seconds(agent) for name, agent in agents.items()}
            time.sleep(seconds)
            figures = []
            for name, agent in agents.items():
                share = 100 * (cpu_seconds(agent) - before[name]) / seconds
                resident = resident_mb(agent)
                figures += [
                    Figure(f"idle agent on a {name}: CPU", share, "% of a core", at_most=0.5),
                    Figure(f"idle agent on a {name}: memory", resident, "MB", at_most=80),
                ]
            return figures


def _start(rig, agent, node):
    for number in range(300):
        pci = f"0000:{number >> 4:02x}:{number & 15:02x}"
        machine.add_device(agent.sysfs, pci, kind="0x030200" if number < 8 else "0x060400")
    machine.write_checkpoint(agent.kubelet_checkpoint, {f"pod-{n}": [str(n)] for n in range(8)})
    agent.start("agent", "--node", node)
    eventually(lambda: "pod-7" in str(rig.api.get("leases", f"agent-{node}", "akash-ext")))
    return agent.process.pid
