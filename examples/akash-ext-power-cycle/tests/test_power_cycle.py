import pytest
from akash_ext_power_cycle import PowerCycle

from akash_ext import AgentReport, GpuEvent, PluginAction
from akash_ext.testing import Replay, make_node, make_pod
from akash_ext_gpu_health import GpuHealth

LOST_GPU = AgentReport(boot_id="boot-1", events=(GpuEvent(kind="xid", code=79, pci="0000:a1:00"),))


def with_a_lost_gpu(*command, allow=("cordon", "power-cycle/run")):
    """The built-in gpu-health plugin does the cordoning."""
    plugins = {"gpu-health": GpuHealth(), "power-cycle": PowerCycle(command=command)}
    replay = Replay(plugins, allow=allow)
    replay.put(make_node("node2"), make_node("node1", agent=LOST_GPU))
    return replay


def test_it_waits_for_the_last_tenant_and_then_for_a_person(tmp_path):
    replay = with_a_lost_gpu("touch", f"{tmp_path}/{{node}}")
    replay.put(tenant := make_pod(node="node1"))
    replay.advance(3600)
    replay.remove(tenant)
    replay.advance(299)
    assert not (tmp_path / "node1").exists()

    replay.advance(1)
    assert (tmp_path / "node1").exists()

    replay.change_node("node1", boot_id="boot-2")
    assert replay.findings("power-cycle-due") == []


@pytest.mark.parametrize("allow", [["cordon"], ["power-cycle/run"]])
def test_it_needs_both_the_cordon_and_permission(allow):
    replay = with_a_lost_gpu("true", allow=allow)
    replay.advance(3600)
    assert replay.done(PluginAction) == []


def test_without_a_new_boot_it_tries_once_and_calls_for_a_person():
    replay = with_a_lost_gpu("true")
    replay.advance(24 * 3600)
    turns = [change.kind for change in replay.changes if change.finding.plugin == "power-cycle"]
    assert (len(replay.done(PluginAction)), turns) == (1, ["opened", "escalated"])


def test_a_failure_does_not_quote_the_password():
    replay = with_a_lost_gpu("false", "--password", "hunter2")
    replay.advance(300)
    [cause] = {action.detail for action in replay.actions if action.result == "failed"}
    assert "false exited with status 1" in cause
    assert "hunter2" not in cause
