"""What an idle agent costs.

Two agents report to the real API server at their default intervals, each on a made-up node with
8 GPUs among 300 PCI devices. One waits on a pipe, as it would on /dev/kmsg; the other polls a file.
Memory is the resident set at the end. CPU is user and system time over 90 s after the first
report. It leaves out the probe, which comes once in five minutes, so a third agent probes a
stand-in NVML every 2 s to find what one costs; a real driver adds its own time to that.
"""

import os
import time

from akash_ext.config import AgentConfig
from benchmarks.figures import Figure
from benchmarks.usage import cpu_seconds, resident_mb
from tests.agent import machine, stand_in_nvml
from tests.rig import ControlPlane, Rig
from tests.rig.waiting import eventually

_OFTEN = 2


def run(quick: bool) -> list[Figure]:
    seconds = 10 if quick else 90
    with ControlPlane(scheduler=False) as plane, Rig(plane) as rig:
        on_pipe, on_file = rig.product(), rig.product()
        probing = rig.product({"agent": {"probe_seconds": _OFTEN}})
        on_pipe.kernel_log.unlink()
        os.mkfifo(on_pipe.kernel_log)
        with open(on_pipe.kernel_log, "r+b", buffering=0):
            agents = {"pipe": _start(rig, on_pipe, "pipe"), "file": _start(rig, on_file, "file")}
            agents["probing"] = _start(rig, probing, "probing")
            before = {name: cpu_seconds(agent) for name, agent in agents.items()}
            time.sleep(seconds)
            used = {name: (cpu_seconds(agents[name]) - before[name]) / seconds for name in agents}
            probe = (used.pop("probing") - used["file"]) * _OFTEN
            figures = [Figure("one probe of 8 stand-in cards: CPU", 1000 * probe, "ms")]
            for name, idle in used.items():
                share = 100 * (idle + probe / AgentConfig().probe_seconds)
                resident = resident_mb(agents[name])
                figures += [
                    Figure(f"idle agent on a {name}: CPU", share, "% of a core", at_most=0.5),
                    Figure(f"idle agent on a {name}: memory", resident, "MB", at_most=80),
                ]
            return figures


def _start(rig, agent, node):
    for number in range(300):
        pci = f"0000:{number & 63:02x}:{number >> 6:02x}"
        machine.add_device(agent.sysfs, pci, kind="0x030200" if number < 8 else "0x060400")
    machine.write_checkpoint(agent.kubelet_checkpoint, {f"pod-{n}": [str(n)] for n in range(8)})
    readings = {"state": 0, "celsius": 60, "width": 16, "replays": 0, "nvlinks": "1" * 18}
    cards = [{"bus": n, "uuid": machine.uuid(n), **readings} for n in range(8)]
    stand_in_nvml.install(agent.driver_root / stand_in_nvml.HOST, cards=cards)
    agent.configure({"agent": {"probe": "nvml"}})
    agent.start("agent", "--node", node)
    eventually(lambda: "celsius" in str(rig.api.get("leases", f"agent-{node}", "akash-ext")))
    return agent.process.pid
