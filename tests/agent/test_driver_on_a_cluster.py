"""The agent's process, its real probe child and a stand-in NVML, against the real API server."""

import json
import shutil
from pathlib import Path

import psutil

from tests.agent import machine, stand_in_nvml
from tests.agent.machine import A, uuid, xid
from tests.agent.stand_in_nvml import HOST, OPERATOR
from tests.agent.test_on_a_cluster import lease, report, start
from tests.rig.waiting import consistently, eventually

CARD = {"bus": 0x3B, "uuid": uuid(1), "recovery": 0, "state": 0, "celsius": 60, "width": 16}


def new_agent(rig, **settings):
    agent = rig.product({"agent": {"probe": "nvml", "probe_seconds": 0.1, **settings}})
    machine.add_device(agent.sysfs, A)
    return agent


def test_a_driver_that_comes_later_is_found_and_never_held_open(rig):
    rig.add_node("node1", gpus=1)
    agent = new_agent(rig)
    agent.set_boot_id(rig.kubelet.machines["node1"].boot_id)
    start(agent)
    controller = rig.start_product()

    def gaps():
        return " ".join(json.loads(controller.command("status", "--json").stdout)["not_monitored"])

    assert "found no libnvidia-ml.so.1" in controller.wait_for_finding("agent-impaired")["message"]
    assert "cannot query the GPU driver on node1" in gaps()
    assert controller.command("dismiss", "no-probe", "node1").returncode == 0
    eventually(lambda: "GPU driver" not in gaps())

    stand_in_nvml.install(agent.driver_root / OPERATOR, cards=[CARD])
    eventually(lambda: (report(rig).probe, report(rig).problems), equals=("ok", ()))
    assert report(rig).driver_root == "/run/nvidia/driver"
    eventually(lambda: controller.findings("agent-impaired"), equals=[])
    assert "libnvidia-ml" not in Path(f"/proc/{agent.process.pid}/maps").read_text()
    eventually(psutil.Process(agent.process.pid).children, equals=[], interval=0.005)

    shutil.rmtree((agent.driver_root / "run/nvidia/driver").rename(agent.folder / "unmounted"))
    eventually(lambda: "found no" in (report(rig).probe_problem or ""))
    assert report(rig).driver_root == "/run/nvidia/driver"


def test_a_steady_card_causes_no_write_and_its_readings_go_with_the_next_one(rig):
    agent = new_agent(rig, heartbeat_seconds=3600)
    folder = agent.driver_root / HOST
    stand_in_nvml.install(folder, cards=[CARD])
    start(agent)
    eventually(lambda: report(rig).probe, equals="ok")
    version, probes = lease(rig)["metadata"]["resourceVersion"], set()

    def jitter_until_probed_often():
        probes.update(child.pid for child in psutil.Process(agent.process.pid).children())
        n = len(probes)
        busy = {"celsius": 61 + n, "replays": n, "corrected": n, "reasons": 4 * (n % 2)}
        stand_in_nvml.write_plan(folder, [CARD | busy | {"state": 8 * (n % 2)}])
        return n > 8

    eventually(jitter_until_probed_often, interval=0.01)
    consistently(lambda: lease(rig)["metadata"]["resourceVersion"], 0.5, equals=version)

    # After an Xid, a probe with the same result is evidence, and is not kept waiting.
    agent.write_kernel_log(xid(119))
    eventually(lambda: (seen := report(rig)).events and seen.probed_at > seen.events[0].last_at)
    assert report(rig).cards[0].telemetry.celsius > 61


def test_a_hung_card_is_cordoned_until_a_probe_shows_its_reset_and_a_slow_one_only_warns(rig):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=1)
    agent = new_agent(rig, heartbeat_seconds=2)
    folder = agent.driver_root / HOST
    stand_in_nvml.install(folder, cards=[CARD])
    agent.set_boot_id(rig.kubelet.machines["node1"].boot_id)
    start(agent)
    controller = rig.start_product({"actions": {"allow": ["cordon"]}})
    eventually(lambda: report(rig).probe, equals="ok")

    stand_in_nvml.write_plan(folder, [CARD | {"recovery": 1}])
    verdict = "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"
    agent.write_kernel_log(xid(119), xid(154, rest=verdict))
    eventually(lambda: rig.is_cordoned("node1") and len(report(rig).events) == 2)
    stand_in_nvml.write_plan(folder, [CARD])
    eventually(lambda: not rig.is_cordoned("node1"))

    stand_in_nvml.write_plan(folder, [CARD | {"reasons": 0x88, "width": 4}])
    assert "x4, and was x16" in controller.wait_for_finding("gpu-link-degraded")["message"]
    assert "brake" in controller.wait_for_finding("gpu-throttled")["message"]
    assert not rig.is_cordoned("node1")
