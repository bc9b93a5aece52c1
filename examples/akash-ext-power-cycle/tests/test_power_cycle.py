import pytest
from akash_ext_power_cycle import PowerCycle

from akash_ext import AgentReport, GpuEvent, Hold
from akash_ext.testing import START, Replay, make_node, make_pod

LOST_GPU = AgentReport(boot_id="boot-1", events=(GpuEvent(kind="xid", code=79),))
CORDON = Hold(kind="cordon", reason="Xid 79", since=START)
BROKEN = make_node("node1", agent=LOST_GPU, unschedulable=True, hold=CORDON)


@pytest.fixture
def plugin(tmp_path):
    return PowerCycle(command=("touch", f"{tmp_path}/{{node}}"))


def test_it_waits_for_the_last_tenant_and_then_for_a_person(plugin, tmp_path):
    replay = Replay({"power-cycle": plugin}, allow=["power-cycle/run"])
    replay.put(BROKEN, tenant := make_pod())
    replay.advance(3600)
    assert replay.findings() == []

    replay.remove(tenant)
    replay.advance(299)
    assert not (tmp_path / "node1").exists()
    replay.advance(1)
    assert (tmp_path / "node1").exists()

    replay.change_node("node1", boot_id="boot-2")
    assert replay.findings("power-cycle-due") == []
