"""What the host owes after an action survives a restart and a step of the clock."""

import pytest
from msgspec.structs import replace

from akash_ext import PublishEvent
from tests.alerts.night import Night

INTERRUPTIONS = {
    "nothing": lambda night: None,
    "restart": Night.restart,
    "clock forward": lambda night: night.step_clock(8 * 86_400),
    "clock back": lambda night: night.step_clock(-8 * 86_400),
}
interruptions = pytest.mark.parametrize("interrupt", INTERRUPTIONS.values(), ids=INTERRUPTIONS)


@interruptions
def test_the_all_clear_for_a_fault_that_ended_during_a_pause_is_published(interrupt):
    night = Night()
    night.lose_card()
    night.wait(60)
    night.pause()
    night.boot()
    night.wait(5)

    interrupt(night)
    night.pause(False)
    night.wait(120)

    assert sum("is over" in event.note for event in night.done(PublishEvent)) == 2
    assert night._store.read("follow-up") == {}


@interruptions
def test_a_node_is_touched_for_an_inventory_operator_that_starts_after_the_uncordon(interrupt):
    night = Night()
    labels, operator = night.cluster.nodes["node2"].labels, night.cluster.inventory_operator
    night.lose_card()
    night.change_node("node2", labels={})
    night.put(inventory_operator=replace(operator, running_since=None))
    night.boot()
    night.advance(10)

    interrupt(night)
    night.put(inventory_operator=replace(operator, running_since=night.now))
    night.advance(3600)

    assert sum("label node2 again" in action.summary for action in night.actions) == 6
    night.change_node("node2", labels=labels)
    assert night._store.read("follow-up") == {}
