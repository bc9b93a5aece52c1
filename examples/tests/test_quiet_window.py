from datetime import time

from quiet_window import QuietWindow

from akash_ext import AgentReport, GpuEvent
from akash_ext.testing import START, Replay, make_node
from akash_ext_gpu_health import GpuHealth

LOST_GPU = AgentReport(boot_id="boot-1", events=(GpuEvent(kind="xid", code=79, pci="0000:a1:00"),))


def test_a_cordon_waits_for_the_morning_and_then_stands_through_the_next_night():
    plugins = {"gpu-health": GpuHealth(), "night": QuietWindow(time(22), time(6))}
    replay = Replay(plugins, allow=["cordon"], start=START.replace(hour=5, minute=50))
    replay.put(make_node("node1", agent=LOST_GPU), make_node("node2"))
    replay.advance(599)
    assert [each.detail for each in replay.actions if each.action == "cordon"] == [
        "night: it is the quiet window until 06:00 UTC"
    ]

    replay.advance(2)
    assert replay.cluster.nodes["node1"].held
    replay.advance(17 * 3600)
    assert replay.cluster.nodes["node1"].held
