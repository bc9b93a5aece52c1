from gpu_temperature import GpuTemperature

from akash_ext import AgentReport, GpuCard, GpuTelemetry
from akash_ext.testing import Replay, make_node


def cards(*degrees):
    return "".join(f'DCGM_FI_DEV_GPU_TEMP{{gpu="{n}"}} {each}\n' for n, each in enumerate(degrees))


def report(celsius):
    telemetry = celsius and GpuTelemetry(celsius=celsius)
    return AgentReport(cards=(GpuCard(pci="0000:a1:00", telemetry=telemetry),))


def test_a_node_is_cordoned_from_staying_hot_until_it_is_seen_to_be_cool():
    replay = Replay({"heat": GpuTemperature()}, allow=["cordon"])
    replay.put(make_node("node1", agent=report(95)), make_node("node2", agent=report(60)))
    replay.advance(299)
    assert not replay.cluster.nodes["node1"].held
    replay.advance(1)
    assert replay.cluster.nodes["node1"].held

    replay.change_node("node1", agent=report(None))
    assert replay.cluster.nodes["node1"].held

    replay.change_node("node1", agent=report(70))
    assert not replay.cluster.nodes["node1"].held


def test_the_same_with_an_exporter(server):
    replay = Replay({"heat": GpuTemperature(url=server.url + "/{address}")}, allow=["cordon"])
    replay.put(make_node("node1", address="192.0.2.1"), make_node("node2", address="192.0.2.2"))
    server.pages = {"/192.0.2.1": cards(60, 95)}
    replay.poll()
    replay.advance(299)
    assert not replay.cluster.nodes["node1"].held
    replay.advance(1)
    assert replay.cluster.nodes["node1"].held

    server.pages = {}
    replay.poll()
    assert replay.cluster.nodes["node1"].held

    replay.put_reading("heat/hottest", 70, node="node1")
    assert not replay.cluster.nodes["node1"].held
