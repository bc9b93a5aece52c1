"""The agent's own checks of an order, and its evidence. The reboot command is a stand-in."""

import json
from datetime import timedelta

import msgspec
import psutil
import pytest

from akash_ext import AgentReport, GpuCard, RebootOrder, RepairRequest
from akash_ext.agent.evidence import Evidence
from akash_ext.clock import system_time
from akash_ext.config import AgentConfig
from akash_ext.kube.control import NAME, Control, Pause
from tests.agent import machine
from tests.rig import consistently, eventually, objects

BOOT = "boot-1"


class Node:
    def __init__(self, rig, *, lost=True, allow=("reboot-node",), then="true", **settings):
        self._rig, self._file = rig, rig.folder / "reboots"
        self._file.touch()
        command = ["sh", "-c", f"echo once >> {self._file}; {then}"]
        table = {"reboot_command": command, "scan_seconds": 0.1, "heartbeat_seconds": 0.3}
        self.agent = rig.product({"actions": {"allow": list(allow)}, "agent": table | settings})
        self.agent.set_boot_id(BOOT)
        machine.add_device(self.agent.sysfs, machine.A)
        if lost:
            machine.lose_card(self.agent.sysfs, machine.A)
        self.agent.start("agent", "--node", "node1")
        eventually(lambda: self.report()["cards"])

    def reboots(self):
        return len(self._file.read_text().split())

    def report(self):
        lease = self._rig.api.get("leases", "agent-node1", "akash-ext")
        return json.loads(lease["metadata"]["annotations"]["akash-ext.io/report"])["report"]

    def store(self, control):
        data = {"format": "1", "state.json": msgspec.json.encode(control).decode()}
        config_map = objects.manifest("ConfigMap", NAME, "akash-ext", data=data)
        self._rig.api.ensure(config_map)
        self._rig.api.patch(config_map, {"data": data})


def ordered(node="node1", *, boot_id=BOOT, minutes=5, requested_at=None, **control):
    now = system_time()
    until = now + timedelta(minutes=minutes)
    order = RebootOrder(boot_id=boot_id, at=now, expires_at=until, requested_at=requested_at)
    return Control(reboots={node: order}, **control)


def test_an_order_is_carried_out_once_also_by_a_restarted_agent(rig):
    node = Node(rig)
    node.store(ordered())
    eventually(node.reboots, equals=1)
    node.agent.kill()
    node.agent.start()
    eventually(lambda: len(node.agent.logs("agent started")), equals=2)
    consistently(node.reboots, 3, equals=1)
    assert node.report()["reboot_attempt"]["evidence"].startswith(str(node.agent.evidence_folder))


@pytest.mark.parametrize(
    ("setup", "order", "error"),
    [
        ({"lost": False}, {}, "saw no lost card"),
        ({}, {"minutes": -1}, "had expired"),
        ({}, {"paused": Pause(since=system_time())}, "was paused"),
        ({"lost": False}, {"requested_at": system_time()}, "no person had asked"),
        ({"evidence_folder": "/dev/null/evidence"}, {}, "cannot write"),
    ],
)
def test_the_agent_refuses_and_says_why(rig, setup, order, error):
    node = Node(rig, **setup)
    node.store(ordered(**order))
    eventually(lambda: error in node.report()["reboot_attempt"]["error"])
    consistently(node.reboots, 1.5, equals=0)


def test_another_nodes_or_boots_order_is_ignored_and_a_persons_needs_no_lost_card(rig):
    node, at = Node(rig, lost=False), system_time()
    asked = {"requested_at": at, "repairs": {"node1": RepairRequest(boot_id=BOOT, at=at)}}
    for control in (ordered("node2", **asked), ordered(boot_id="boot-0", **asked)):
        node.store(control)
        consistently(
            lambda: (node.reboots(), node.report().get("reboot_attempt")), equals=(0, None)
        )
    node.store(ordered(**asked))
    eventually(node.reboots, equals=1)


@pytest.mark.parametrize("setup", [{"allow": ()}, {"reboot_command": []}])
def test_without_the_action_or_a_command_the_agent_reads_no_order(rig, setup):
    node = Node(rig, **setup)
    node.store(ordered())
    consistently(lambda: rig.audit.requests(resource="configmaps"), equals=[])
    assert "can_reboot" not in node.report() and not node.agent.evidence_folder.exists()


def test_a_pause_while_the_evidence_is_saved_stops_the_reboot(rig):
    go_on = rig.folder / "go-on"
    wait = ["sh", "-c", f"until [ -e {go_on} ]; do sleep 0.1; done"]
    node, control = Node(rig, bug_report_command=wait), ordered()
    node.store(control)
    eventually(lambda: list(node.agent.evidence_folder.glob("*/bug-report.out")))
    node.store(msgspec.structs.replace(control, paused=Pause(since=system_time())))
    go_on.touch()
    eventually(lambda: "was paused" in node.report()["reboot_attempt"]["error"])
    assert node.reboots() == 0


def test_a_failing_command_is_reported_without_its_output(rig):
    node = Node(rig, then="echo hunter2 >&2; exit 3")
    node.store(ordered())
    eventually(lambda: "ended with status 3" in node.report()["reboot_attempt"]["error"])
    assert "hunter2" not in str(node.report())


def evidence(folder, script, **settings):
    (folder / "kernel.log").write_text("noise\n" * 200_000 + "the last line\n")
    device = machine.add_device(folder / "sys", machine.A)
    (device / "current_link_width").write_text("16\n")
    paths = {"kernel_log": "kernel.log", "sysfs": "sys", "evidence_folder": "evidence"}
    config = AgentConfig(**{key: str(folder / name) for key, name in paths.items()}, **settings)
    return Evidence(config, ["sh", "-c", script])


def test_a_bug_report_that_hangs_is_ended_at_the_deadline_and_the_rest_is_kept(tmp_path):
    (tmp_path / "sys").mkdir()
    saver = evidence(tmp_path, "echo $$ > $EVIDENCE/pid; exec sleep 600", evidence_seconds=2)
    saver.save("20300101T120000.000000Z", AgentReport(cards=(GpuCard(pci=machine.A),)))

    (folder,) = saver.root.iterdir()
    eventually(lambda: not psutil.pid_exists(int((folder / "pid").read_text())))
    assert "current_link_width: 16" in (folder / "pci.txt").read_text()
    assert machine.A in (folder / "report.json").read_text()


def test_the_size_limit_holds_and_the_oldest_evidence_goes(tmp_path):
    (tmp_path / "sys").mkdir()
    endless = "for name in a b c d e; do yes > $name; done"
    saver = evidence(tmp_path, endless, evidence_megabytes=1)
    (theirs := saver.root / "notes").mkdir(parents=True)
    for day in (1, 2):
        folder = saver.save(f"2030010{day}T120000.000000Z", AgentReport())

    assert sorted(map(str, saver.root.iterdir())) == [folder, str(theirs)]
    assert sum(path.stat().st_size for path in saver.root.glob("*/*")) <= 2**20
    assert next(saver.root.glob("*/kernel.log")).read_text().endswith("the last line\n")
