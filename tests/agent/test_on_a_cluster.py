"""The agent as a process, against the real API server, with the least rights that it needs."""

import json
import os
import time

import psutil
import pytest

from akash_ext.agent.memory import MEMORY
from akash_ext.sources.gpus.agent_report import REPORT, decode_heartbeat
from tests.agent import machine
from tests.agent.machine import A, B, events, presence, uuid, xid
from tests.rig import objects
from tests.rig.product import Product
from tests.rig.waiting import eventually

NAMESPACE = "akash-ext"
QUICK = {"scan_seconds": 0.1, "heartbeat_seconds": 1}


def lease(rig, namespace=NAMESPACE):
    return rig.api.get("leases", "agent-node1", namespace)


def report(rig, namespace=NAMESPACE):
    return decode_heartbeat(json.dumps(lease(rig, namespace)).encode()).report


def start(agent):
    return agent.start("agent", "--node", "node1")


def least_rights(rig):
    name = {"name": "agent-under-test", "namespace": NAMESPACE}
    rbac = "rbac.authorization.k8s.io"
    rule = {
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "verbs": ["get", "create", "patch"],
    }
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": name["name"]},
        "subjects": [{"kind": "ServiceAccount", **name}],
    }
    rig.api.ensure({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": name})
    rig.api.ensure({"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": name, "rules": [rule]})
    rig.api.ensure({"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": name, **binding})
    return rig.control_plane.kubeconfig(token=rig.control_plane.token_for(NAMESPACE, name["name"]))


def test_a_fault_is_reported_with_its_pod_and_outlives_a_restart_but_not_a_reboot(rig):
    agent = rig.product({"agent": QUICK}, kubeconfig=least_rights(rig), env={"NODE_NAME": "node1"})
    machine.add_device(agent.sysfs, A)
    machine.add_device(agent.sysfs, B)
    machine.write_checkpoint(agent.kubelet_checkpoint, {"pod-a": {"0": [uuid(1)]}})
    agent.start("agent")
    eventually(lambda: presence(report(rig)), equals={A: "present", B: "present"})
    first = lease(rig)
    assert first["metadata"]["labels"] == {"akash-ext.io/role": "agent"}
    assert first["spec"]["leaseDurationSeconds"] == 3
    eventually(lambda: lease(rig)["spec"]["renewTime"] > first["spec"]["renewTime"])

    agent.write_kernel_log(f"NVRM: GPU at PCI:{A}: {uuid(1)}", xid(79))
    machine.lose_card(agent.sysfs, A)
    eventually(lambda: presence(report(rig)), equals={A: "unreachable", B: "present"})
    fault = eventually(lambda: report(rig).events)[0]
    assert (fault.code, fault.pci, fault.count) == (79, A, 1)
    assert "trainer" not in json.dumps(lease(rig)) + agent.output()

    agent.kill()
    machine.write_checkpoint(agent.kubelet_checkpoint, {})
    agent.write_kernel_log(xid(13, B))
    agent.start()
    eventually(lambda: events(report(rig)), equals={(79, A): 1, (13, B): 1})
    assert report(rig).events[0] == fault
    assert (report(rig).cards[0].uuid, report(rig).cards[0].pod_uids) == (uuid(1), ("pod-a",))

    assert agent.stop() == 0
    machine.remove_card(agent.sysfs, A)
    agent.set_boot_id("second-boot")
    agent.start()
    eventually(lambda: report(rig).boot_id, equals="second-boot")
    agent.write_kernel_log(xid(31, B))
    eventually(lambda: events(report(rig)), equals={(31, B): 1})
    eventually(lambda: presence(report(rig)), equals={A: "absent", B: "present"})
    assert (report(rig).cards[0].uuid, report(rig).cards[0].pod_uids) == (uuid(1), ())

    agent.set_boot_id("third-boot")
    eventually(lambda: report(rig).boot_id, equals="third-boot")
    assert (report(rig).events, report(rig).problems) == ((), ())


def test_it_reads_on_while_the_api_server_or_its_namespace_is_missing(rig):
    proxy = rig.start_proxy()
    outage = proxy.refuse(503)
    config = {"agent": QUICK, "state": {"namespace": "made-later"}}
    agent = rig.product(config, kubeconfig=proxy.kubeconfig())
    agent.kernel_log.unlink()
    os.mkfifo(agent.kernel_log)
    start(agent)
    outage.wait(2)
    # Several times what a pipe holds, so this returns only if the agent reads.
    agent.write_kernel_log(*[xid(13)] * 5000, xid(79))
    outage.discard()
    eventually(lambda: "made-later" in str(agent.logs("cannot report; will keep trying")))
    agent.write_kernel_log(xid(48, B))
    rig.api.create(objects.namespace("made-later"))
    expected = {(13, A): 5000, (79, A): 1, (48, B): 1}
    eventually(lambda: events(report(rig, "made-later")), equals=expected)

    rig.api.delete(lease(rig, "made-later"))
    eventually(lambda: events(report(rig, "made-later")), equals=expected)
    assert "Traceback" not in agent.output()


def test_a_flood_of_repeats_costs_about_a_write_a_second(rig):
    agent = start(rig.product())
    agent.write_kernel_log(xid(13))
    eventually(lambda: report(rig).events)
    versions, began = set(), time.monotonic()
    for _ in range(100):
        agent.write_kernel_log(*[xid(13)] * 10)
        versions.add(lease(rig)["metadata"]["resourceVersion"])
        time.sleep(0.02)
    assert len(versions) <= time.monotonic() - began + 3
    eventually(lambda: events(report(rig)), equals={(13, A): 1001})


def test_damaged_memory_is_rebuilt_and_newer_memory_is_left_alone(rig):
    agent = start(rig.product({"agent": QUICK}))
    agent.write_kernel_log(xid(79))
    eventually(lambda: report(rig).events)
    for damaged, other in ((MEMORY, 13), (REPORT, 31)):
        agent.kill()
        rig.api.patch(lease(rig), {"metadata": {"annotations": {damaged: '{"format": 1, "cu'}}})
        agent.write_kernel_log(xid(other))
        start(agent)
        eventually(lambda code=other: report(rig) and (code, A) in events(report(rig)))
        assert events(report(rig))[79, A] == 1
        assert json.loads(lease(rig)["metadata"]["annotations"][MEMORY])["format"] == 1
    assert agent.logs("cannot use the stored memory")

    newer = '{"format": 2, "cursor": "of another shape"}'
    rig.api.patch(
        lease(rig),
        {"metadata": {"annotations": {MEMORY: newer}}},
    )
    agent.write_kernel_log(xid(48))
    eventually(lambda: events(report(rig)), equals={(code, A): 1 for code in (79, 13, 31, 48)})
    eventually(lambda: "newer format" in report(rig).problems[0])
    assert lease(rig)["metadata"]["annotations"][MEMORY] == newer


def test_an_xid_is_followed_by_a_probe_and_a_hung_probe_stalls_nothing(rig, tmp_path):
    program = tmp_path / "nvidia-smi"
    machine.write_program(program, f"print({machine.smi_rows((A, 1))!r})")
    probing = {"probe": "nvidia-smi", "nvidia_smi": str(program), "probe_timeout_seconds": 600}
    agent = start(rig.product({"agent": probing}))
    eventually(lambda: (report(rig).probe, report(rig).cards[0].uuid), equals=("ok", uuid(1)))

    lost = "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error"
    machine.write_program(program, f"sys.exit({lost!r})")
    agent.write_kernel_log(xid(119))
    eventually(lambda: report(rig).cards[0].probe_error, equals=999)
    assert report(rig).probed_at > report(rig).events[0].last_at

    machine.write_program(program, "time.sleep(600)")
    agent.write_kernel_log(xid(120))
    (probe,) = eventually(psutil.Process(agent.process.pid).children)
    agent.write_kernel_log(xid(79))
    eventually(lambda: (79, A) in events(report(rig)))
    assert agent.stop(timeout=10) == 0
    eventually(lambda: not probe.is_running() or probe.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "NODE_NAME"),
        (("--node", "Node_1"), "not a node's name"),
        (("--node", "n" * 250), "247"),
    ],
)
def test_a_missing_or_impossible_node_name_is_refused(tmp_path, arguments, said):
    result = Product(tmp_path).command("agent", *arguments)
    assert (result.returncode, said in result.stderr) == (2, True)
