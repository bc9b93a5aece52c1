"""The same fault on many nodes at once is one incident."""

import random

import pytest
from msgspec.structs import replace

from akash_ext import AgentReport, GpuEvent
from akash_ext.testing import make_node, make_pod
from tests.alerts.night import _LOST, CARD, PCI, Night, line, saying
from tests.host.support import finding

NAMES = [f"node{number}" for number in range(1, 21)]


class Fleet(Night):
    def __init__(self, **options):
        super().__init__(**options)
        self.put(*(make_node(name, agent=self._report()) for name in NAMES))
        self.count()

    def report(self, name, **fields):
        self.change_node(name, agent=replace(self.cluster.nodes[name].agent, **fields))

    def xid(self, name, code):
        event = GpuEvent(kind="xid", code=code, pci=PCI, first_at=self.now, last_at=self.now)
        self.report(name, events=(*self.cluster.nodes[name].agent.events, event))

    def bad_driver(self, names=NAMES, seconds_apart=0):
        for name in names:
            self.xid(name, 119)
            self.report(name, probe="failed", probed_at=self.now)
            self.wait(seconds_apart)

    def roll_back(self, names=NAMES, seconds_apart=0):
        for name in names:
            self.report(name, probe="ok", probed_at=self.now)
            self.wait(seconds_apart)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_bad_driver_is_two_messages_and_ends_with_the_roll_back(restarts):
    fleet = Fleet()
    fleet.bad_driver()
    fleet.wait(300)
    if restarts:
        fleet.restart()
    fleet.wait(600)
    assert [each.incident.nodes for each in fleet.incidents.open] == [tuple(sorted(NAMES))]
    fleet.roll_back(seconds_apart=30)
    fleet.wait(86400)

    first, last = fleet.chat.notices
    assert first.title == "CRITICAL: A GPU has failed (gpu-fault on 20 nodes)" and first.is_urgent
    done = line(first, "Done")
    assert done.startswith("Cordoned: node1, node2, node3 and node4; 29 free GPUs are")
    assert "NOT cordoned: node10," in done
    assert "suggests a common cause" in line(first, "Next")
    assert last.title == "RESOLVED: gpu-fault on 20 nodes is over"
    assert last.lines[0] == "All 20 nodes came back."
    (incident,) = fleet.period(hours=48).incidents
    # Four nodes are cordoned until the roll-back ends. A crash loses the cost since it was stored.
    seconds = 900 + 19 * 30 - (300 if restarts else 0)
    assert incident.gpu_hours == pytest.approx(29 * seconds / 3600, rel=0.05)
    assert not any(node.held for node in fleet.cluster.nodes.values())


@pytest.mark.parametrize("allow", [(), ("cordon",)])
@pytest.mark.parametrize("seconds_apart", [1, 5, 20, 60, 240])
def test_a_rollout_at_any_pace_is_three_messages_at_most(allow, seconds_apart):
    fleet = Fleet(allow=allow)
    fleet.bad_driver(seconds_apart=seconds_apart)
    fleet.wait(900)
    fleet.roll_back()
    fleet.wait(60)

    *alerts, last = fleet.chat.notices
    assert len(alerts) <= 2 and last.title == "RESOLVED: gpu-fault on 20 nodes is over"
    assert "20 nodes" in alerts[-1].title or "get no alert of their own" in str(alerts[-1].lines)
    assert len(fleet.period().incidents) == 1


def test_more_nodes_are_reported_once_if_a_message_is_to_spare():
    fleet = Fleet(allow=())
    fleet.bad_driver(NAMES[:5])
    fleet.wait(60)
    fleet.bad_driver(NAMES[5:], seconds_apart=60)
    fleet.wait(900)
    assert [line(each, "Why") for each in fleet.chat.notices[1:]] == ["it has spread to 20 nodes"]


def test_it_is_not_resolved_while_one_node_still_has_the_fault():
    fleet = Fleet(allow=())
    fleet.bad_driver()
    fleet.wait(60)
    fleet.roll_back(NAMES[1:])
    fleet.wait(3600)

    assert fleet.chat.titles == ["CRITICAL: gpu-fault on 20 nodes"]
    (still_open,) = fleet.incidents.open
    assert "Only node1 still has the fault." in still_open.incident.done


def test_a_card_that_fails_later_gets_its_own_alert():
    fleet = Fleet(allow=())
    fleet.bad_driver()
    fleet.wait(60)
    fleet.roll_back(NAMES[1:])
    fleet.wait(3600)
    fleet.xid("node7", 79)
    fleet.wait(60)
    assert fleet.chat.titles[1:] == ["CRITICAL: gpu-fault on node7"]


def test_storms_on_every_node_are_one_incident():
    fleet = Fleet()
    said = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": _LOST}
    for name in NAMES:
        options = {"namespace": f"on-{name}", "gpus": 1, "node": name, "created_at": fleet.now}
        fleet.put(*(make_pod(f"llm-{number}", **options, **said) for number in range(3)))
    fleet.wait(600)
    assert fleet.chat.titles == ["CRITICAL: pod-storm on 20 nodes"]


def test_nodes_that_go_down_together_are_one_incident():
    fleet = Fleet()
    for ready, status in ((False, "Unknown"), (True, "True")):
        for name in NAMES[:10]:
            fleet.change_node(
                name, ready=ready, ready_since=fleet.now, conditions={"Ready": status}
            )
        fleet.wait(300)
    assert fleet.chat.titles == [
        "CRITICAL: node-down on 10 nodes",
        "RESOLVED: node-down on 10 nodes",
    ]


def test_any_plugins_warning_on_many_nodes_is_one_incident_and_hides_no_fault():
    replay, tell, chat = saying()
    replay.put(*map(make_node, NAMES))
    warnings = [finding("hot", node=name) for name in NAMES]
    tell(*warnings, wait=60)
    tell(*warnings, finding("dead", node="node3", details={"gpus_unsellable": True}), wait=60)
    tell(wait=60)
    assert chat.titles[:2] == ["WARNING: hot on 20 nodes", "WARNING: dead on node3"]
    assert sorted(chat.titles[2:]) == ["RESOLVED: dead on node3", "RESOLVED: hot on 20 nodes"]


def test_faults_that_are_far_apart_are_incidents_of_their_own():
    fleet = Fleet(allow=())
    fleet.bad_driver(NAMES[:3], seconds_apart=400)
    assert fleet.chat.titles == [f"CRITICAL: gpu-fault on {name}" for name in NAMES[:3]]


def test_a_node_that_does_not_come_back_is_named():
    fleet = Fleet(allow=())
    fleet.bad_driver()
    fleet.change_node("node9", unschedulable=True)
    fleet.wait(60)
    fleet.roll_back()
    fleet.wait(700)
    said = fleet.chat.notices[-1]
    assert fleet.chat.titles[-1] == "ESCALATED (critical): gpu-fault on 20 nodes"
    assert said.lines[0] == "On node9, 8 GPUs are unavailable: the node is cordoned."
    assert "`kubectl uncordon node9`" in line(said, "Next")


def five_faulty():
    fleet = Fleet(allow=())
    fleet.bad_driver(NAMES[:5])
    fleet.wait(60)
    assert fleet.chat.titles == ["CRITICAL: gpu-fault on 5 nodes"]
    return fleet


def test_a_node_that_has_recovered_gets_its_own_alerts_again():
    fleet = five_faulty()
    fleet.roll_back(NAMES[1:5])
    fleet.wait(7200)
    fleet.restart()
    fleet.change_node("node3", ready=False, ready_since=fleet.now, conditions={"Ready": "Unknown"})
    fleet.wait(600)
    assert fleet.chat.titles[1:] == ["WARNING: node-down on node3"]


def test_another_xid_on_one_of_the_nodes_is_reported():
    fleet = five_faulty()
    fleet.xid("node4", 79)
    fleet.wait(60)
    assert "Why: Xid 79 has appeared on node4" in fleet.chat.notices[-1].lines


def test_a_node_that_returns_from_an_outage_with_a_lost_card_is_its_own_incident():
    fleet = Fleet(allow=())
    for name in NAMES[:3]:
        fleet.change_node(name, ready=False, ready_since=fleet.now, conditions={"Ready": "Unknown"})
    fleet.wait(300)
    for name in NAMES[:3]:
        fleet.change_node(name, ready=True, ready_since=fleet.now, conditions={"Ready": "True"})
        if name == "node1":
            fleet.xid(name, 79)
    fleet.wait(60)
    assert sorted(fleet.chat.titles[1:]) == [
        "CRITICAL: gpu-fault on node1",
        "RESOLVED: node-down on 2 nodes",
    ]


def test_the_end_of_one_nodes_maintenance_reports_its_fault():
    fleet = five_faulty()
    fleet.maintenance("node1", 900)
    fleet.wait(800)
    assert len(fleet.chat.titles) == 1
    fleet.wait(200)
    assert fleet.chat.titles[1:] == ["CRITICAL: gpu-fault on node1"]


def test_a_restart_does_not_split_a_slow_rollout():
    fleet = Fleet(allow=())
    fleet.bad_driver(NAMES[:4], seconds_apart=240)
    fleet.restart()
    fleet.bad_driver(NAMES[4:5], seconds_apart=60)
    assert [len(each.incident.nodes) for each in fleet.incidents.open] == [5]


def play(fleet, step, name, boot):
    down = {"ready": False, "ready_since": fleet.now, "conditions": {"Ready": "Unknown"}}
    up = {"ready": True, "ready_since": fleet.now, "conditions": {"Ready": "True"}}
    match step:
        case "bad driver":
            fleet.bad_driver([name])
        case "roll-back":
            fleet.roll_back([name])
        case 79 | 119 | 154:
            fleet.xid(name, step)
        case "down":
            fleet.change_node(name, **down)
        case "boot":
            agent = AgentReport(boot_id=boot, cards=(CARD,))
            fleet.change_node(name, **up, boot_id=boot, agent=agent)
        case "maintenance":
            fleet.maintenance(name, 900)
        case "restart":
            fleet.restart()


@pytest.mark.parametrize("seed", range(20))
def test_any_sequence_alerts_on_each_fault_and_leaves_nothing_open(seed):
    chance, fleet = random.Random(seed), Fleet(allow=["cordon"] if seed % 2 else ())
    steps = ["bad driver", "bad driver", "roll-back", 79, 119, 154, "down", "boot", "maintenance"]
    for number in range(14):
        step = chance.choice([*steps, "restart"])
        for name in chance.sample(NAMES[:6], chance.choice([1, 1, 3, 6])):
            play(fleet, step, name, f"new-{number}")
        fleet.wait(chance.choice([0, 1, 20, 300, 1000]))
    fleet.wait(1000)
    alerted = {
        n for o in fleet.incidents.open if o.incident.alerted for n in o.incident.faulty_nodes
    }
    assert {each.node for each in fleet.findings() if each.impact.gpus_unsellable} <= alerted

    for name in NAMES[:6]:
        play(fleet, "boot", name, "last")
        fleet.clear_fault(name)
    fleet.wait(1000)
    fleet.wait(1000)
    stored = fleet.incidents.record.incidents
    assert [each.cause for each in stored if not each.closed_at] == []
    assert len({notice.id for notice in fleet.chat.notices}) == len(fleet.chat.notices)
