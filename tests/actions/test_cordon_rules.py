"""The host's rules for cordons, with a plugin that asks for whatever the test says."""

import pytest
from msgspec.structs import replace

from akash_ext import Cordon, Finding, Resources, Unavailable, hookimpl
from akash_ext.actions.cordon.rules import cordon_limit
from akash_ext.labels import HOLD
from akash_ext.testing import Replay, make_node, make_pod
from tests.plugins.gpu_health.scene import waiting_pod

NO_GPUS = Resources(cpu=64_000, memory=2**39, storage=2**41)


class Asker:
    def __init__(self):
        self.asks = {}

    @hookimpl
    def gpu_health(self, node):
        for code, ask in self.asks.get(node.name, {}).items():
            about = {"node": node.name, "sources": ("kubernetes", "agents"), "requests": (ask,)}
            yield Finding(code=code, severity="critical", message="bad", **about)


class Yard(Replay):
    def __init__(self, nodes=3, allow=("cordon",), **actions):
        self.asker = Asker()
        super().__init__({"asker": self.asker}, allow=allow, config={"actions": actions})
        self.put(*(make_node(f"node{number + 1}") for number in range(nodes)))

    @property
    def node(self):
        return self.cluster.nodes["node1"]

    def ask(self, *nodes, code="fault", **fields):
        for name in nodes or ["node1"]:
            self.asker.asks.setdefault(name, {})[code] = Cordon(reason=code, **fields)
        self.put(*(self.cluster.nodes[name] for name in nodes or ["node1"]))

    def withdraw(self, code="fault", node="node1"):
        del self.asker.asks[node][code]
        self.change_node(node)

    def closed(self):
        return {name: node.hold.kind for name, node in self.cluster.nodes.items() if node.held}

    def lift_by_hand(self):
        lifted = replace(self.node.hold, in_force=False)
        self.change_node("node1", unschedulable=False, taints=(), hold=lifted)

    def strip(self):
        """What the inventory operator does to a cordoned node, and the device plugin with it."""
        self.change_node("node1", labels={}, allocatable=NO_GPUS, capacity=NO_GPUS)

    def restore(self, gpus=8):
        whole = make_node()
        allocatable = replace(whole.allocatable, gpu=gpus)
        self.change_node(
            "node1", labels=whole.labels, capacity=whole.capacity, allocatable=allocatable
        )

    def reasons(self):
        return [change.reason for change in self.changes if change.kind == "escalated"]

    def held_back(self):
        return [action.detail for action in self.actions if action.result == "held"]


def test_a_cordon_lasts_while_any_finding_asks_and_across_restarts():
    yard = Yard()
    yard.ask()
    yard.ask(code="storm")
    yard.restart()
    yard.withdraw()
    assert yard.closed() == {"node1": "cordon"}
    del yard.asker.asks["node1"]
    yard.restart()
    assert yard.node.takes_pods and yard.node.hold is None


@pytest.mark.parametrize(("nodes", "cap"), [(2, 1), (9, 1), (10, 2), (35, 7)])
def test_the_cap_holds_when_all_fail_at_once(nodes, cap):
    yard = Yard(nodes)
    yard.ask(*yard.cluster.nodes)
    yard.advance(120)
    assert len(yard.closed()) == cap
    assert len(yard.reasons()) == nodes - cap


def test_the_cap_is_not_rounded_down_by_floating_point():
    assert cordon_limit(Yard(100).cluster, 0.29) == 29


def test_a_node_that_waited_for_the_cap_gets_its_turn():
    yard = Yard()
    yard.ask("node1", "node2")
    yard.withdraw()
    assert yard.closed() == {"node2": "cordon"}


@pytest.mark.parametrize(
    "other",
    [{"allocatable": NO_GPUS}, {"ready": False}, {"unschedulable": True}, {"taints": ("x",)}],
    ids=str,
)
def test_never_the_last_gpu_node(other):
    yard = Yard(2)
    yard.put(make_node("cpu1", gpus=0))
    yard.change_node("node2", **other)
    yard.ask()
    assert (yard.closed(), yard.reasons()) == ({}, ["it is not cordoned: it is the last GPU node"])


def test_a_tenant_costs_one_node_even_if_named_late():
    yard = Yard(15)
    yard.ask()
    yard.ask(tenants=("mallory",))
    yard.restart()
    yard.ask("node2", tenants=("mallory", "alice"))
    yard.ask("node3", tenants=("bob",))
    assert yard.closed().keys() == {"node1", "node3"}
    assert "the same tenant" in yard.reasons()[0]


def test_past_the_cap_a_taint_stands_in_until_there_is_room_for_the_cordon():
    yard = Yard()
    yard.ask("node2")
    yard.ask(or_taint=True)
    assert yard.closed() == {"node1": "taint", "node2": "cordon"}
    yard.withdraw(node="node2")
    assert yard.closed() == {"node1": "cordon"} and yard.node.taints == ()
    yard.withdraw()
    assert yard.node.takes_pods


def test_a_taint_goes_with_the_finding_that_asked_for_one():
    yard = Yard(1)
    yard.ask()
    yard.ask(code="storm", or_taint=True)
    assert yard.node.taints == (HOLD,)
    yard.withdraw("storm")
    assert yard.node.takes_pods


def test_our_taint_goes_even_if_its_record_has():
    yard = Yard(1)
    yard.change_node("node1", taints=("theirs", HOLD))
    assert yard.node.taints == ("theirs",)


@pytest.mark.parametrize("nodes", [1, 3], ids=["taint", "cordon"])
def test_it_is_removed_for_a_pod_and_set_again_once_the_kubelet_has_admitted_it(nodes):
    yard = Yard(nodes)
    yard.ask(gpus_unusable=True, or_taint=True)
    yard.put(waiting_pod("gpu-0", gpus=1), waiting_pod("huge-0", cpu=65))
    yard.put(waiting_pod("picky-0", required_labels=("akash.network/other",)))
    assert yard.node.held
    yard.put(pod := waiting_pod())
    assert yard.node.takes_pods
    yard.put(pod := replace(pod, node="node1", reason=None, container=None))
    assert yard.node.takes_pods
    yard.put(replace(pod, container="late"))
    assert yard.node.held
    assert nodes == 1 or yard.reasons() == [
        "the cordon cannot stay: the pod waiting/late-0 fits nowhere else"
    ]


@pytest.mark.parametrize("restart", [False, True])
def test_the_node_stays_open_until_its_labels_and_gpus_are_back(restart):
    yard = Yard()
    yard.ask()
    yard.strip()
    yard.put(pod := waiting_pod(gpus=1))
    assert yard.node.takes_pods
    if restart:
        yard.restart()
    yard.advance(100)
    yard.change_node("node1", labels=make_node().labels)
    yard.advance(100)
    yard.restore()
    yard.advance(15)
    assert len(yard.done(Cordon)) == 2
    yard.put(replace(pod, node="node1", phase="Running", reason=None))
    assert yard.node.held


def test_a_cordon_set_before_the_labels_were_back_strands_nobody():
    yard = Yard()
    yard.change_node("node1", labels={})
    yard.ask(gpus_unusable=True)
    yard.put(waiting_pod())
    assert yard.node.takes_pods


def test_a_pod_that_needs_the_withdrawn_card_causes_no_flapping():
    yard = Yard()
    yard.ask()
    yard.strip()
    yard.put(waiting_pod(gpus=8))
    yard.restore(gpus=7)
    yard.strip()
    yard.advance(3600)
    assert yard.node.held and len(yard.done(Cordon)) == 3


def test_a_pod_that_does_not_come_gets_one_chance_for_each_cause():
    yard = Yard()
    yard.put(waiting_pod(message="unbound claim"))
    yard.ask()
    yard.advance(19)
    assert not yard.node.held
    yard.advance(3600)
    assert len(yard.done(Cordon)) == 1
    yard.put(waiting_pod(message="1 node(s) were unschedulable"))
    assert not yard.node.held
    yard.advance(20)
    yard.put(waiting_pod(message="unbound claim"))
    assert yard.node.held


def test_it_is_not_removed_where_that_would_not_help_or_the_config_insists():
    for change, fields in [
        ({"ready": False}, {}),
        ({"taints": ("x",)}, {}),
        ({}, {"insist": True}),
    ]:
        yard = Yard()
        yard.ask(**fields)
        yard.change_node("node1", **change)
        yard.put(waiting_pod())
        assert yard.node.held


def test_a_frozen_finding_keeps_its_cordon_but_strands_no_gpu_pod_after_a_reboot():
    yard = Yard()
    yard.ask(gpus_unusable=True)
    yard.set_source("agents", "unknown")
    yard.withdraw()
    yard.put(waiting_pod(gpus=1))
    yard.restart()
    yard.advance(60)
    assert yard.node.held
    yard.change_node("node1", boot_id="boot-2", ready_since=yard.now)
    assert yard.node.takes_pods


def test_a_hold_without_a_stored_finding_waits_for_a_judgement_but_strands_nobody():
    first, yard = Yard(), Yard()
    first.ask()
    yard.set_source("agents", "unknown")
    yard.put(first.node)
    yard.advance(60)
    assert yard.node.held
    yard.put(waiting_pod())
    assert yard.node.takes_pods


def test_a_persons_cordon_is_never_ours():
    yard = Yard()
    yard.change_node("node1", unschedulable=True)
    yard.ask(or_taint=True)
    yard.put(waiting_pod())
    yard.withdraw()
    assert yard.node.unschedulable and yard.actions == []


@pytest.mark.parametrize("nodes", [1, 3], ids=["taint", "cordon"])
@pytest.mark.parametrize("with_its_record", [False, True])
def test_a_persons_lift_stands_for_that_fault_and_not_for_the_next(nodes, with_its_record):
    yard = Yard(nodes)
    yard.ask(or_taint=True)
    if with_its_record:
        yard.change_node("node1", unschedulable=False, taints=(), hold=None)
    else:
        yard.lift_by_hand()
    yard.restart()
    yard.ask(code="storm", or_taint=True)
    yard.withdraw()
    yard.advance(3600)
    assert yard.node.takes_pods and "a person removed our" in yard.held_back()[-1]
    yard.asker.asks.clear()
    yard.ask(code="next", or_taint=True)
    assert yard.node.held


def test_a_spent_budget_escalates_and_never_delays_a_lift():
    yard = Yard(cordons_per_hour=1)
    yard.ask()
    yard.withdraw()
    assert yard.node.takes_pods
    yard.ask()
    assert not yard.node.held and "budget of 1 in 1 h is spent" in yard.reasons()[0]
    yard.advance(3600)
    assert yard.node.held


def test_a_lift_that_fails_is_tried_again_within_two_seconds():
    yard, attempts = Yard(), []
    yard.ask()
    held = yard.node

    def fail(_):
        attempts.append(yard.now)
        yard.put(held)
        raise Unavailable("no answer")

    yard.on(Cordon, fail)
    yard.withdraw()
    yard.advance(60)
    assert len(attempts) >= 30
    yard.on(Cordon, lambda _: None)
    yard.advance(2)
    assert yard.node.takes_pods


def test_nothing_happens_while_paused_unknown_or_not_allowed():
    paused, blind, barred = Yard(), Yard(), Yard(allow=())
    paused.pause()
    blind.set_source("kubernetes", "unknown")
    for yard in (paused, blind, barred):
        yard.ask()
        yard.put(make_pod())
        yard.advance(60)
        assert yard.closed() == {}
    assert barred.held_back() == ["cordon is not in actions.allow"]
    paused.pause(False)
    blind.set_source("kubernetes", "ok")
    assert paused.node.held and blind.node.held


def system_pod(name="akash-provider-0", **fields):
    outside = {"namespace": "akash-services", "service": "", "required_labels": ()}
    return waiting_pod(name, **outside | fields)


@pytest.mark.parametrize("nodes", [1, 3], ids=["taint", "cordon"])
def test_it_is_removed_for_a_system_pod_even_where_the_config_insists(nodes):
    yard = Yard(nodes)
    yard.ask(or_taint=True, insist=True)
    yard.put(system_pod("trainer", gpus=1))
    assert yard.node.held
    yard.put(pod := system_pod())
    assert yard.node.takes_pods
    yard.put(replace(pod, node="node1", phase="Running", reason=None))
    assert yard.node.held


def test_a_taint_is_taken_off_now_and_then_and_sooner_for_a_daemon_that_has_gone():
    yard = Yard(1)
    yard.put(
        plugin := system_pod("nvdp", node="node1", phase="Running", controller_kind="DaemonSet")
    )
    yard.ask(gpus_unusable=True, or_taint=True)
    yard.advance(DAY := 86_400)
    lifts = sum(action.summary.startswith("remove") for action in yard.actions)
    assert DAY // 620 <= lifts <= DAY // 600 + 5

    while not yard.node.held:
        yard.advance(1)
    before = len(yard.done(Cordon))
    yard.remove(plugin)
    yard.advance(90)
    assert len(yard.done(Cordon)) > before


@pytest.mark.parametrize(("nodes", "suspected"), [(1, False), (3, True)], ids=["taint", "cordon"])
def test_a_new_certain_fault_ends_a_temporary_uncordon_at_once(nodes, suspected):
    yard = Yard(nodes)
    yard.ask(code="storm", gpus_unusable=True, or_taint=True, suspected=suspected)
    while yard.node.held:
        yard.advance(1)

    yard.ask(code="xid-79", gpus_unusable=True, or_taint=True)

    assert yard.node.held


def test_a_chance_that_the_scheduler_does_not_answer_is_given_again():
    yard = Yard()
    yard.ask()
    yard.put(waiting_pod(message="1 node(s) were unschedulable"))
    for pause in (30, 60, 90, 90):
        yard.advance(20 + pause - 1)
        assert yard.node.held
        yard.advance(1)
        assert yard.node.takes_pods
    yard.put(waiting_pod(message="1 node(s) had volume node affinity conflict"))
    yard.advance(20)
    yard.put(waiting_pod(message="1 node(s) were unschedulable"))
    lifts = len(yard.done(Cordon))
    yard.advance(3600)
    assert yard.node.held and len(yard.done(Cordon)) == lifts


def test_past_the_cap_even_a_sure_hold_is_tried_for_a_gpu_pod_that_waits():
    for nodes, tried in ((["node1"], False), (["node1", "node2"], True)):
        yard = Yard()
        yard.ask(*nodes, gpus_unusable=True)
        yard.put(waiting_pod(gpus=1))
        yard.advance(30)
        assert yard.node.takes_pods == tried
