"""`maintenance --cordon` on the real control plane."""

from tests.plugins.gpu_health.cluster import ALLOW, condition, hold, start_agent, xid_79
from tests.rig import eventually

BEGIN = ("maintenance", "node1", "--for", "2h", "--cordon")
END = ("maintenance", "node1", "--end")


def run(product, *arguments):
    result = product.command(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def site(rig, config=ALLOW):
    rig.add_node("node1", gpus=8)
    rig.add_node("node2", gpus=1)
    return rig.start_product(config)


def uncordons(rig):
    events = rig.api.list("events", "default")
    return sum(event["reason"] == "AkashExtLifted" for event in events)


def test_it_takes_over_our_cordon_and_keeps_it_through_a_reboot_although_a_pod_waits(rig):
    product, agent = site(rig), start_agent(rig)
    xid_79(agent)
    eventually(lambda: rig.is_cordoned("node1"))
    assert "cordoned until then, also through reboots" in run(product, *BEGIN)

    agent.kernel_log.write_text("")
    agent.set_boot_id(rig.kubelet.reboot("node1"))
    lease = rig.add_lease("llm", gpu=8, wait=False)
    eventually(lambda: not product.findings("gpu-fault"))
    product.stop()
    product.start().wait_ready().wait_for_finding("pod-unplaceable")
    assert (rig.is_cordoned("node1"), uncordons(rig)) == (True, 0)

    run(product, *END)
    assert (rig.is_cordoned("node1"), hold(rig), condition(rig)) == (False, None, None)
    eventually(lambda: rig.running_pods(lease))


def test_it_ends_by_itself_and_a_new_end_moves_the_cordon_too(rig):
    product = site(rig)
    run(product, *BEGIN)
    assert (rig.is_cordoned("node1"), condition(rig)) == (True, None)
    run(product, "maintenance", "node1", "--for", "2s")
    eventually(lambda: (rig.is_cordoned("node1"), hold(rig)), equals=(False, None))


def test_a_fault_that_outlasts_it_keeps_the_cordon_without_a_gap(rig):
    product, agent = site(rig), start_agent(rig)
    run(product, *BEGIN)
    xid_79(agent)
    product.wait_for_finding("gpu-fault")
    run(product, *END)
    eventually(lambda: "Xid 79" in hold(rig)["reason"])
    assert (rig.is_cordoned("node1"), uncordons(rig)) == (True, 0)


def test_the_command_uncordons_if_the_controller_may_not(rig):
    product = site(rig, {})
    run(product, *BEGIN)
    run(product, *END)
    assert (rig.is_cordoned("node1"), hold(rig)) == (False, None)


def test_a_persons_cordon_stays_after_it(rig):
    product = site(rig)
    rig.cordon("node1")
    assert "kubectl uncordon node1" in run(product, *BEGIN)
    run(product, *END)
    assert (rig.is_cordoned("node1"), hold(rig)) == (True, None)
