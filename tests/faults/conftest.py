"""A cluster with one recorded exit and a budget of one restart, for faults to work on."""

from dataclasses import dataclass

import pytest

from tests.host.support import ask, crash, operator_deletions, start_labelled, wait_until_stored
from tests.rig import Lease, Product, Rig, eventually

ONE_RESTART = {"restarts_per_day": 1, "restart_cooldown_seconds": 0}


@dataclass
class Scene:
    rig: Rig
    lease: Lease
    product: Product | None = None

    def start(self, config=None, **options):
        tables = {"actions": ONE_RESTART, "state": {"lease_seconds": 6}, **(config or {})}
        self.product = start_labelled(self.rig, tables, **options)
        return self.product

    def record_an_exit(self):
        """Its pod is then deleted, so that nothing but our history has it."""
        crash(self.rig, self.lease, 101)
        wait_until_stored(self.rig, self.lease, [101])
        pod = self.rig.pod(self.lease)
        self.rig.api.delete(pod)
        eventually(lambda: self.rig.pod(self.lease)["metadata"]["uid"] != pod["metadata"]["uid"])

    def spend_the_restart(self):
        ask(self.rig, "node1", "restart-1")
        eventually(lambda: self.rig.provider.operator.restarts, equals=1)

    def exit_events(self, code):
        events = self.rig.lease_events(self.lease, "web", reason="ContainerExited")
        return [event for event in events if f" {code}" in event["note"]]

    def assert_nothing_lost_and_budget_kept(self, codes, restarts=1):
        wait_until_stored(self.rig, self.lease, codes)
        for code in codes:
            eventually(lambda code=code: len(self.exit_events(code)), equals=1)
        ask(self.rig, "node1", "restart-2")
        eventually(lambda: self.product.logs(reason="the budget of 1 in 24 h is spent"))
        assert len(operator_deletions(self.rig)) == restarts
        assert "Traceback" not in self.product.output()


@pytest.fixture
def scene(rig):
    rig.add_node("node1", gpus=8)
    rig.start_provider()
    return Scene(rig, rig.add_lease())
