"""After our cordon, a node whose labels stay away is touched, so that the operator looks again."""

import pytest
from msgspec.structs import replace

from akash_ext import Cordon
from akash_ext.labels import AKASH, TOUCH
from tests.alerts.night import saying
from tests.host.support import finding
from tests.plugins.gpu_health import cluster
from tests.rig import eventually


def touches(replay):
    return sum(action.summary.endswith("label node1 again") for action in replay.actions)


def start_operator(replay, *, running=True):
    pod = replace(replay.cluster.inventory_operator, running_since=replay.now if running else None)
    replay.put(inventory_operator=pod)


@pytest.fixture
def lifted():
    replay, tell, _ = saying(allow=["cordon"])
    tell(finding(node="node1", requests=(Cordon(reason="faulty"),)))
    replay.change_node("node1", labels={})
    replay.advance(60)
    tell(wait=0)
    assert not replay.cluster.nodes["node1"].unschedulable
    return replay


def test_labels_that_come_back_by_themselves_cost_no_write(lifted):
    lifted.advance(1)
    lifted.change_node("node1", labels={AKASH: "true"})
    lifted.advance(600)
    assert touches(lifted) == 0


def test_an_operator_that_starts_late_is_waited_for(lifted):
    start_operator(lifted, running=False)
    lifted.advance(600)
    assert touches(lifted) == 0
    start_operator(lifted)
    lifted.advance(2)
    assert touches(lifted) == 1
    lifted.change_node("node1", labels={AKASH: "true"})
    lifted.advance(600)
    assert touches(lifted) == 1


def test_an_excluded_node_is_touched_six_times_for_each_start_of_the_operator(lifted):
    lifted.advance(3600)
    assert touches(lifted) == 6
    start_operator(lifted)
    lifted.advance(3600)
    assert touches(lifted) == 12


def test_a_plugins_test_does_not_take_a_touch_for_a_cordon(lifted):
    reacted_to = []
    lifted.on(Cordon, reacted_to.append)
    lifted.advance(3600)
    assert [action.follow_up for action in lifted.actions] == [False] * 2 + [True] * 6
    assert (len(lifted.done(Cordon)), reacted_to) == (2, [])


def test_a_pause_holds_it_without_using_up_its_tries(lifted):
    lifted.pause()
    lifted.advance(600)
    assert touches(lifted) == 0
    lifted.pause(False)
    lifted.advance(2)
    assert touches(lifted) == 1


def test_a_node_that_only_a_person_had_cordoned_is_left_alone():
    replay, _, _ = saying(allow=["cordon"])
    replay.change_node("node1", unschedulable=True, labels={})
    replay.change_node("node1", unschedulable=False)
    replay.advance(600)
    assert touches(replay) == 0


def test_a_node_that_had_no_labels_before_our_cordon_is_left_alone():
    replay, tell, _ = saying(allow=["cordon"])
    replay.change_node("node1", labels={})
    tell(finding(node="node1", requests=(Cordon(reason="faulty"),)))
    tell(wait=600)
    assert (len(replay.done(Cordon)), touches(replay)) == (2, 0)


def test_the_node_changes_and_nothing_is_left_on_it(rig):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    rig.start_provider()
    agent = cluster.start_agent(rig)
    rig.start_product(cluster.ALLOW)
    cluster.xid_79(agent)
    eventually(lambda: AKASH not in rig.node("node1")["metadata"]["labels"])
    rig.provider.operator.exclude("node1")

    marked = []

    def note(_, node):
        marked.append(TOUCH in node["metadata"].get("annotations", {}))

    watch = rig.api.watch("nodes", note)
    agent.set_boot_id(rig.kubelet.reboot("node1"))
    eventually(lambda: any(marked) and not marked[-1])
    watch.stop()
