from gpu_temperature import GpuTemperature

from akash_ext.testing import Replay, make_node


def cards(*degrees):
    return "".join(f'DCGM_FI_DEV_GPU_TEMP{{gpu="{n}"}} {each}\n' for n, each in enumerate(degrees))


def test_a_node_is_cordoned_while_it_stays_hot_or_cannot_be_read(server):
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
