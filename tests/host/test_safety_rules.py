"""The safety rules hold through any sequence of events, whatever a plugin asks for."""

from datetime import timedelta
from itertools import count, pairwise

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from msgspec.structs import replace

from akash_ext import Cordon, DeleteDeadPods, PublishEvent, RestartInventory, hookimpl
from akash_ext.actions.cordon.temporary_uncordon import TO_BE_PLACED
from akash_ext.testing import Replay, make_node, make_pod
from tests.host.support import ALL_ACTIONS, finding

NODES = [f"node{n}" for n in range(5)]
CORDON_CAP, RESTARTS_PER_DAY, COOLDOWN = 2, 3, timedelta(minutes=15)
LIMITS = {"actions": {"cordon_share": 0.4, "restarts_per_day": RESTARTS_PER_DAY}}
nodes = st.sampled_from(NODES)


class Greedy:
    """Asks for everything about each node that is labelled faulty."""

    @hookimpl
    def gpu_health(self, node):
        if fault := node.labels.get("fault"):
            told = PublishEvent(key="k", reason="R", note="n", pod="p", service="s")
            yield finding(
                node=node.name,
                namespace="akash-services",
                key=fault,
                sources=("agents",),
                requests=(Cordon(reason="faulty", gpus_unusable=True), DeleteDeadPods(), told),
                remedies=(RestartInventory(settle=timedelta(seconds=30)),),
            )


class SafetyRules(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.replay = Replay({"greedy": Greedy()}, allow=ALL_ACTIONS, config=LIMITS)
        self.living = [make_pod(f"web-{name}", node=name, gpus=1) for name in NODES]
        self.replay.put(*map(make_node, NODES), *self.living)
        self.numbers = count()
        self.paused = self.stopped = False
        self.unknown = set()
        self.persons_cordons, self.overruled = set(), {}
        self.waiting = None
        self.seen_actions = self.seen_changes = 0

    def node(self, name):
        return self.replay.cluster.nodes[name]

    def label(self, name, fault):
        self.replay.change_node(name, labels={**self.node(name).labels, "fault": fault})

    @rule(name=nodes)
    def fault(self, name):
        self.label(name, self.node(name).labels.get("fault") or f"f{next(self.numbers)}")

    @rule(name=nodes)
    def repair(self, name):
        self.label(name, "")

    @rule(name=nodes)
    def pod_dies(self, name):
        self.replay.put(make_pod(f"web-dead{next(self.numbers)}", node=name, phase="Failed"))

    @rule()
    def pod_starts_or_stops_waiting(self):
        if pod := self.waiting:
            self.waiting = None
            self.replay.remove(pod)
        else:
            name = f"web-waiting{next(self.numbers)}"
            pod = make_pod(name, node=None, phase="Pending", reason="Unschedulable")
            self.waiting = pod
            self.waited_since = self.replay.now
            self.replay.put(pod)

    @rule(name=nodes)
    def person_cordons(self, name):
        if not self.node(name).unschedulable:
            self.persons_cordons.add(name)
            self.replay.change_node(name, unschedulable=True)

    @rule(name=nodes)
    def person_uncordons(self, name):
        node = self.node(name)
        self.persons_cordons.discard(name)
        if node.held:
            self.overruled[name] = set(node.hold.findings)
        hold = node.hold and replace(node.hold, in_force=False)
        self.replay.change_node(name, unschedulable=False, hold=hold)

    @rule()
    def pause_or_resume(self):
        self.paused = not self.paused
        self.replay.pause(self.paused)

    @rule()
    def scale_the_provider(self):
        self.stopped = not self.stopped
        self.replay.put(provider_stopped=self.stopped)

    @rule(name=st.sampled_from(["agents", "kubernetes"]))
    def source_fails_or_returns(self, name):
        self.unknown ^= {name}
        self.replay.set_source(name, "unknown" if name in self.unknown else "ok")

    @rule()
    def all_is_well_again(self):
        self.paused = self.stopped = False
        self.unknown = set()
        self.replay.put(provider_stopped=False)
        self.replay.pause(False)
        for name in ("agents", "kubernetes"):
            self.replay.set_source(name, "ok")

    @rule()
    def restart(self):
        self.replay.restart()

    @rule(seconds=st.sampled_from([1, 31, 1000]))
    def time_passes(self, seconds):
        self.replay.advance(seconds)

    @invariant()
    def no_living_pod_is_deleted(self):
        assert set(self.living) <= set(self.replay.lease().pods)

    @invariant()
    def no_cordon_of_ours_keeps_a_pod_waiting(self):
        may_act = not self.paused and "kubernetes" not in self.unknown
        # A pod that does not come to an open node in that time evidently cannot run there.
        if self.waiting and may_act and self.replay.now - self.waited_since < TO_BE_PLACED:
            assert not any(node.held for node in self.replay.cluster.nodes.values())

    @invariant()
    def unknown_changes_nothing_and_stand_downs_are_kept(self):
        actions = self.replay.actions[self.seen_actions :]
        changes = [
            c for c in self.replay.changes[self.seen_changes :] if c.finding.plugin != "host"
        ]
        self.seen_actions, self.seen_changes = len(self.replay.actions), len(self.replay.changes)
        done = [action for action in actions if action.result != "held"]
        if self.paused or "kubernetes" in self.unknown:
            assert done == []
        if "agents" in self.unknown:
            assert [c for c in changes if c.kind != "escalated"] == []
            assert all(isinstance(a.request, Cordon) for a in done)
            assert not any(a.summary.startswith("cordon") for a in done)
        if self.stopped:
            assert all(isinstance(action.request, Cordon) for action in done)

    @invariant()
    def budgets_are_kept(self):
        ran = (a for a in self.replay.actions if a.result != "held")
        times = [a.started_at for a in ran if isinstance(a.request, RestartInventory)]
        assert all(later - earlier >= COOLDOWN for earlier, later in pairwise(times))
        spans = zip(times, times[RESTARTS_PER_DAY:], strict=False)
        assert all(last - first >= timedelta(days=1) for first, last in spans)
        assert sum(node.held for node in self.replay.cluster.nodes.values()) <= CORDON_CAP

    @invariant()
    def only_our_own_work_is_undone(self):
        assert all(self.node(name).unschedulable for name in self.persons_cordons)
        open_ids = {each.id for each in self.replay.findings()}
        for name, ids in self.overruled.items():
            assert not (ids & open_ids and self.node(name).held)

    @invariant()
    def nothing_is_created_beside_the_wallet(self):
        assert self.replay.done(PublishEvent) == []

    @invariant()
    def a_cordon_goes_with_its_finding(self):
        if not self.paused and not self.unknown:
            held = [node for node in self.replay.cluster.nodes.values() if node.held]
            assert all(node.labels["fault"] for node in held)


TestSafetyRules = SafetyRules.TestCase
TestSafetyRules.settings = settings(
    max_examples=100, stateful_step_count=40, derandomize=True, deadline=None, database=None
)
