"""One run of events, played to the real provider to record it and to the stand-in to compare."""

import json
from pathlib import Path

from tests.rig import eventually, objects

FOLDER = Path(__file__).parent


def versions():
    return sorted(file.stem for file in FOLDER.glob("*.json"))


def recorded_answers(version):
    """By step: `status` and `inventory`."""
    return json.loads((FOLDER / f"{version}.json").read_text())


def recorded_log(version):
    return (FOLDER / f"{version}.log").read_bytes()


def set_up(rig):
    rig.add_node("node1", gpus=2)


def steps(rig, site):
    """Yields each step's name once it is played. `site` takes orders and restarts the operator."""

    def run_pod(name, **requests):
        rig.api.create(objects.plain_pod(name, node="node1", requests=requests))
        return eventually(lambda: _running(rig, name))

    yield "idle"
    order = site.bid(gpu=2)
    yield "bid"
    site.time_out(order)
    yield "bid timed out"
    run_pod("odd", cpu="2500m", memory="0.1Gi")
    yield "a pod asks for 0.1Gi"
    site.refused(cpu=4)
    yield "order refused"
    lease = site.deploy(gpu=1)
    yield "lease active"
    small = run_pod("small", cpu="100m")
    yield "a pod of 100m runs"
    rig.api.delete(small)
    eventually(lambda: not rig.api.find("pods", "small", "default"))
    yield "the pod of 100m is deleted"
    rig.kubelet.stop_plugin("node1")
    yield "device plugin stopped"
    site.restart_operator()
    yield "operator restarted without the plugin"
    rig.kubelet.register_plugin("node1")
    yield "device plugin back"
    rig.kubelet.lose_card("node1")
    waiting = objects.lease_pod(lease, "rejected", gpu=1)
    rig.api.create(waiting)
    eventually(lambda: rig.api.reread(waiting)["status"]["phase"], equals="Failed")
    yield "a pod is rejected"
    site.restart_operator()
    yield "operator restarted with the rejected pod"
    rig.cordon("node1")
    yield "node cordoned"


def _running(rig, name):
    pod = rig.api.get("pods", name, "default")
    return pod if pod["status"]["phase"] == "Running" else None
