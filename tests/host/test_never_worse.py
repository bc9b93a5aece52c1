"""Safety rule 9, by comparison: the same random faults with akash-ext and without it."""

import os
import random
from datetime import timedelta
from functools import partial

import pytest
from msgspec.structs import replace

from akash_ext import Cordon
from akash_ext.testing import START
from tests.host.fleet import CARDS, GPUS, PROVIDER, TICK_SECONDS, Fleet
from tests.rig.pod_states import GPU_LOST, NVML_UNKNOWN

SEEDS = range(int(os.environ.get("AKASH_EXT_SEEDS", "60")))
FAULTS_BEGIN_WITHIN, TO_RECOVER = 300, 160
SETTLED = START + timedelta(seconds=2 * TICK_SECONDS)


class Faults:
    """A seed's site and its faults, each as steps of (second, what to do to a fleet)."""

    def __init__(self, seed, *, repairs=False):
        """With `repairs`, akash-ext may reboot, and at least one node really loses a card."""
        self._repairs = repairs
        self._random = chance = random.Random(seed)
        nodes = chance.choice([1, 2, 3, 5])
        self.site = {
            "nodes": nodes,
            "gpu_leases": chance.choice([nodes, nodes * GPUS - 1, nodes * GPUS]),
            "cpu_leases": chance.randint(0, 2),
            "agents": chance.random() < 0.5,
            "seed": seed,
        }
        self.nodes = [f"node{n + 1}" for n in range(nodes)]
        self.steps, self.broken_for_good = [], set()
        on_gpus = [self._passing, self._passing, self._lasting, self._probe, self._provoked]
        on_gpus += [self._hostile, self._flaky, self._bad_driver]
        others = [self._update, self._plugin, self._state, self._clock, self._scheduler]
        kinds = [*chance.choices(on_gpus, k=2), *chance.choices(others, k=chance.randint(1, 4))]
        for number, kind in enumerate(kinds):
            kind(number, chance.randrange(FAULTS_BEGIN_WITHIN))
        if repairs:
            self.site["agents"], at = True, chance.randrange(FAULTS_BEGIN_WITHIN)
            self._reject(len(kinds), at, self.nodes[-1:], GPU_LOST, None)
            self._at(at, Fleet.log_xid, self.nodes[-1], 79)
            self._at(at + TICK_SECONDS, Fleet.lose_card, self.nodes[-1])
            self.broken_for_good.add(self.nodes[-1])

    def play(self, with_us):
        fleet = Fleet(**self.site, with_us=with_us, repairs=with_us and self._repairs)
        assert fleet.running == fleet.wanted.keys()
        began = fleet.seconds
        for second, step in sorted(self.steps, key=lambda each: each[0]):
            fleet.run(began + second - fleet.seconds)
            step(fleet)
        fleet.run(TO_RECOVER - TICK_SECONDS)
        return fleet

    def _at(self, second, step, *arguments, **options):
        self.steps.append((second, lambda fleet: step(fleet, *arguments, **options)))

    def _length(self):
        return self._random.choice([4, 30, 100, 400, 1500])

    def _some_nodes(self):
        return self._random.choice([self.nodes, [self._random.choice(self.nodes)]])

    def _reject(self, number, at, nodes, cause, end):
        for node in nodes:
            self._at(at, lambda f, node: f.machines[node].rejects.update({number: cause}), node)
            if end:
                self._at(end, lambda f, node: f.machines[node].rejects.pop(number, None), node)
        leases = [f"gpu{n}" for n in range(self.site["gpu_leases"])]
        self._at(at, Fleet.replace_pods, *self._random.sample(leases, (len(leases) + 1) // 2))

    def _passing(self, number, at):
        cause = self._random.choice([GPU_LOST, NVML_UNKNOWN])
        self._reject(number, at, self._some_nodes(), cause, at + self._length())

    def _lasting(self, number, at):
        """A lost card, until a reboot or for good. On a whole fleet the Xid may be a false one."""
        nodes, end = self._some_nodes(), at + self._length()
        ending = self._random.choice(["reboot", "reboot", "never", *["none"] * (len(nodes) > 1)])
        self._reject(number, at, nodes, GPU_LOST, end if ending == "none" else None)
        for node in nodes:
            self._at(at, Fleet.log_xid, node, 79)
            if self._repairs and ending != "none":
                self._at(at, Fleet.lose_card, node)
            if ending == "reboot":
                self._at(end, Fleet.reboot, node)
        self.broken_for_good.update(nodes if ending == "never" else ())

    def _probe(self, number, at):
        """A probe fails along with the pods, and its agent does not live to take that back."""
        nodes, cards = self._some_nodes(), tuple(replace(c, probe_error=999) for c in CARDS)
        self._reject(number, at, nodes, NVML_UNKNOWN, at + self._length())
        for node in nodes:
            self._at(at, Fleet.report, node, probe="ok", cards=cards)
            self._at(at + 10, Fleet.report, node, silent=True)

    def _provoked(self, _, at):
        for node in self._some_nodes():
            self._at(at, Fleet.log_xid, node, self._random.choice([13, 48, 119]))
        self._update(_, at + 20)

    def _hostile(self, _, at):
        """A tenant provokes an Xid on one node after another, and a probe times out meanwhile."""
        for node in self.nodes * 3:
            self._at(at, Fleet.give_card_to_a_lease, node)
            self._at(at, Fleet.log_xid, node, 119)
            self._at(at + 4, Fleet.probe, node, "hung")
            self._at(at := at + self._random.choice([8, 40]), Fleet.probe, node, "ok")

    def _flaky(self, _, at):
        for node in self._some_nodes():
            self._at(at, Fleet.log_xid, node, self._random.choice([13, 62, 119]))
            for second in range(at, at + self._length(), 60):
                self._at(second, Fleet.probe, node, self._random.choice(["ok", "failed", "hung"]))
                self._at(second + 30, Fleet.probe, node, "ok")

    def _bad_driver(self, number, at):
        """On every node, until a roll-back without a reboot."""
        self._reject(number, at, self.nodes, NVML_UNKNOWN, end := at + self._length())
        for node in self.nodes:
            self._at(at, Fleet.log_xid, node, 119)
            self._at(at, Fleet.probe, node, "failed")
            self._at(end, Fleet.probe, node, "ok")

    def _update(self, _, at):
        names = ["gpu0", "gpu1", "cpu0", "cpu1", PROVIDER]
        self._at(at, Fleet.replace_pods, *self._random.sample(names, 3))

    def _plugin(self, _, at):
        for node in self._some_nodes():
            self._at(at, Fleet.delete_device_plugin, node)

    def _state(self, _, at):
        restart = lambda fleet: fleet.replay.restart()  # noqa: E731
        self._at(at, self._random.choice([restart, Fleet.lose_state, Fleet.damage_state]))
        if self._random.random() < 0.5:
            self._at(at + self._length(), Fleet.clear_damage)

    def _clock(self, _, at):
        hours = self._random.choice([-8, -0.1, 0.1, 8])
        self._at(at, Fleet.step_clock, hours)
        if self._random.random() < 0.7:
            self._at(at + self._length(), Fleet.step_clock, -hours)

    def _scheduler(self, number, at):
        def stall(fleet, change):
            fleet.stalls += change

        self._update(number, at)
        self._at(at + TICK_SECONDS, partial(stall, change=1))
        self._at(at + TICK_SECONDS + self._length(), partial(stall, change=-1))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_lease_that_runs_without_us_runs_with_us(seed):
    faults = Faults(seed)
    control, ours = faults.play(with_us=False), faults.play(with_us=True)

    _assert_no_worse(faults, control, ours)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_a_reboot_costs_no_lease_and_hits_only_a_node_that_has_lost_a_card(seed):
    faults = Faults(seed, repairs=True)
    control, ours = faults.play(with_us=False), faults.play(with_us=True)
    # A reboot stops pods on purpose, so the comparison is made when the repairs are over.
    for _ in range(20):
        if ours.replay.findings("repair-running"):
            ours.run(TO_RECOVER)

    _assert_no_worse(faults, control, ours)
    rebooted = [name for name, _ in ours.ordered_reboots]
    assert len(set(rebooted)) == len(rebooted) and "node1" not in rebooted
    for name, machines in ours.ordered_reboots:
        assert 79 in {event.code for event in machines[name].agent.events}
        assert not any(machine.down_until for machine in machines.values())


def test_the_reboot_brings_back_a_lease_that_stays_down_without_it():
    running = {}
    for repairs in (False, True):
        site = {"nodes": 3, "gpu_leases": 6, "cpu_leases": 1, "agents": True, "seed": 1}
        fleet = Fleet(**site, with_us=True, repairs=repairs)
        fleet.machines["node3"].rejects[0] = GPU_LOST
        fleet.log_xid("node3", 79)
        fleet.lose_card("node3")
        fleet.replace_pods(*(f"gpu{n}" for n in range(6)))
        fleet.run(600)
        running[repairs] = len(fleet.running)
    assert running == {False: len(fleet.wanted) - GPUS, True: len(fleet.wanted)}


def _assert_no_worse(faults, control, ours):
    if faults.broken_for_good:
        # Which leases get the GPUs that are left is the scheduler's luck. So is a start between
        # two faults on a node that then breaks for good: rule 9 gives us 160 s after the first.
        lucky = [
            pod
            for pod in control.pods.values()
            if pod.node in faults.broken_for_good and pod.requests.gpu and pod.created_at > SETTLED
        ]
        assert len(ours.running) >= len(control.running) - len(lucky)
        assert {name for name in control.running if not control.wanted[name]} <= ours.running
    else:
        assert control.running == control.wanted.keys()
        assert ours.running == control.running
    assert all(m.plugin for name, m in ours.machines.items() if not _cordoned_lately(ours, name))

    # The longest wait for a temporary uncordon is an hour.
    ours.clear_damage()
    ours.idle(3900)
    assert ours.withheld <= {name for name, m in ours.machines.items() if _needs_a_reboot(m)}


def _needs_a_reboot(machine):
    xids = {event.code for event in machine.agent.events} if machine.agent else set()
    return machine.rejects or xids & {48, 79}


def _cordoned_lately(fleet, name):
    return fleet.machines[name].labelled_from > fleet.seconds


def test_a_lost_card_costs_a_dead_pod_for_each_trial_and_its_reboot_ends_them():
    fleet = Fleet(nodes=3, gpu_leases=6, cpu_leases=0, agents=False, seed=1, with_us=True)
    fleet.machines[node := fleet.pods["gpu0"].node].rejects[0] = GPU_LOST
    fleet.replace_pods("gpu0")
    fleet.run(3600)

    times = [a.started_at for a in fleet.replay.actions if isinstance(a.request, Cordon)]
    closed_for = [(b - a).total_seconds() for a, b in zip(times[::2], times[1::2], strict=False)]
    assert closed_for[:4] == [30, 60, 90, 90]
    assert fleet.dead_pods <= 3 + len(closed_for)
    assert [
        change.kind for change in fleet.replay.changes if change.finding.code == "pod-storm"
    ] == ["opened"]

    fleet.reboot(node)
    fleet.run(40)
    assert (fleet.running, fleet.replay.findings()) == (fleet.wanted.keys(), [])
