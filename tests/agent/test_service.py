"""The agent inside this process, where a test can make a reader misbehave."""

import json
import threading

import pytest

from akash_ext.agent.cards import ListedCard, PciBus
from akash_ext.agent.service import Agent
from akash_ext.config_reader import load_config
from akash_ext.sources.gpus.agent_report import decode_heartbeat
from tests.agent.machine import A, B, events, presence, xid
from tests.rig.waiting import eventually


@pytest.fixture
def product(rig):
    kubernetes = {"kubeconfig": str(rig.control_plane.kubeconfig())}
    return rig.product({"kubernetes": kubernetes, "agent": {"scan_seconds": 0.05}})


def agent_of(product):
    return Agent(load_config(str(product.config_file)), "node1")


def test_a_reset_is_no_loss_and_a_bus_that_hangs_stalls_nothing(rig, product, monkeypatch):
    stop, hanging = threading.Event(), threading.Event()
    well, lost = ListedCard("nvidia", answers=True), ListedCard("nvidia", answers=False)
    scans = iter([{A: well, B: well}, {A: lost, B: lost}, {A: well, B: lost}, {A: lost, B: lost}])

    def scan(_bus):
        if listed := next(scans, None):
            return listed
        hanging.set()
        stop.wait()
        return {}

    def report():
        lease = rig.api.get("leases", "agent-node1", "akash-ext")
        return decode_heartbeat(json.dumps(lease).encode()).report

    monkeypatch.setattr(PciBus, "scan", scan)
    running = threading.Thread(target=agent_of(product).run, args=[stop], daemon=True)
    running.start()
    try:
        eventually(hanging.is_set)
        product.write_kernel_log(xid(79, B))
        eventually(lambda: events(report()), equals={(79, B): 1})
        assert presence(report()) == {A: "present", B: "unreachable"}
    finally:
        stop.set()
        running.join()


def test_a_reader_that_crashes_ends_the_agent(product, monkeypatch):
    monkeypatch.setattr(PciBus, "scan", lambda _bus: 1 / 0)
    assert agent_of(product).run(threading.Event()) is False
