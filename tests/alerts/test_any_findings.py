"""No valid finding from a third-party plugin stops the loop, or damages its state or the page."""

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from akash_ext import Cordon, DeleteDeadPods, Diagnosis, Finding, RestartInventory
from akash_ext.alerts.record import INCIDENT
from akash_ext.hooks.results import with_impact
from akash_ext.reporting.cards import FAULT
from akash_ext.stored import SHAPES
from akash_ext.testing import make_node, make_pod
from tests.alerts.night import PCI, saying
from tests.host.support import ALL_ACTIONS, finding
from tests.web.desk import Desk

NODES, LEASES = ["node1", "node2", "node3"], ["lease1", "lease2", "lease3"]
KEYS_READ = ("gpus_unsellable", "because_of", "node", "pci", "xids", "uuid", "expires", "pod")
nodes = st.sampled_from(NODES)
values = st.sampled_from(
    [
        None,
        True,
        79,
        1.5,
        "",
        "node1",
        PCI,
        [],
        [79],
        [True],
        ["79"],
        [[79]],
        [{"code": 79}],
        {"a": 1},
    ]
)
card = {"gpus_unsellable": st.just(True), "pci": st.just(PCI), "xids": values, "uuid": values}


def are_accepted(details):
    try:
        return bool(with_impact(finding(details=details), "inventory_gate"))
    except ValueError:
        return False


def accepted(key):
    return values.filter(lambda value: are_accepted({key: value}))


details = (
    st.fixed_dictionaries(card)
    | st.fixed_dictionaries({}, optional={key: accepted(key) for key in (*KEYS_READ, "resource")})
).filter(are_accepted)


@st.composite
def findings(draw):
    node = draw(st.sampled_from([*NODES, "stranger", None]))
    on_the_node = [
        Cordon(reason="faulty"),
        Cordon(reason="faulty", or_taint=True),
        DeleteDeadPods(),
    ]
    side = draw(st.sampled_from([None, "tenant", "provider", "unknown"]))
    return Finding(
        code=draw(st.sampled_from(["one", "two", "maintenance"])),
        severity=draw(st.sampled_from(["info", "warning", "critical"])),
        message="Something is wrong.",
        node=node,
        namespace=draw(st.sampled_from([None, None, *LEASES, "elsewhere"])),
        details=draw(details),
        for_tenant=side and Diagnosis(cause="A cause.", side=side, next_step="A step."),
        requests=draw(st.sampled_from([(), *((each,) for each in on_the_node)])) if node else (),
        remedies=draw(st.sampled_from([(), (RestartInventory(),)])),
        escalate=draw(st.booleans()),
    )


class AnyFindings(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.replay, self.tell, _ = saying(allow=ALL_ACTIONS)
        self.replay.put(
            *(make_pod(namespace=a, node=b) for a, b in zip(LEASES, NODES, strict=True))
        )
        self.open = {}

    @rule(finding=findings())
    def opens(self, finding):
        self.open[finding.id] = finding
        self.tell(*self.open.values(), wait=0)

    @rule(index=st.integers(0, 5))
    def closes(self, index):
        if self.open:
            del self.open[list(self.open)[index % len(self.open)]]
            self.tell(*self.open.values(), wait=0)

    @rule(name=nodes, ready=st.booleans(), boot=st.sampled_from(["a", "b"]))
    def node_comes(self, name, ready, boot):
        self.replay.put(make_node(name, ready=ready, boot_id=boot))

    @rule(name=nodes)
    def node_leaves(self, name):
        self.replay.remove(make_node(name))

    @rule(name=nodes, seconds=st.sampled_from([0, 600]))
    def maintenance(self, name, seconds):
        self.replay.maintenance(name, seconds)

    @rule(name=st.sampled_from(LEASES))
    def lease_ends(self, name):
        self.replay.end_lease(name)

    @rule(state=st.sampled_from(["ok", "ok", "unknown"]))
    def kubernetes_is(self, state):
        self.replay.set_source("kubernetes", state)

    @rule()
    def restart(self):
        self.replay.restart()

    @rule(seconds=st.sampled_from([5, 61, 700]))
    def time_passes(self, seconds):
        self.replay.advance(seconds)

    @invariant()
    def the_record_can_be_read_back(self):
        for prefix in (INCIDENT, FAULT):
            for each in self.replay._store.read(prefix).values():
                assert msgspec.json.decode(msgspec.json.encode(each), type=SHAPES[prefix]) == each


SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
TestAnyFindings = AnyFindings.TestCase
TestAnyFindings.settings = settings(SEEDED, max_examples=100, stateful_step_count=25)


def test_the_page_shows_any_findings():
    with Desk() as desk:
        for name in NODES:
            desk.world.put_node(make_node(name))

        @settings(SEEDED, max_examples=60)
        @given(st.lists(findings(), max_size=4, unique_by=lambda each: each.id))
        def shows(found):
            desk.report()
            desk.report(*found)
            for path in ("/", "/findings", "/metrics"):
                assert desk.get(path).status_code == 200

        shows()


def test_one_incident_may_span_cordoned_nodes():
    replay, tell, chat = saying(allow=ALL_ACTIONS, config={"actions": {"cordon_share": 1.0}})
    replay.put(make_node("node3"))
    cordon = (Cordon(reason="faulty"),)
    first, second = (finding(node=name, namespace="lease1", requests=cordon) for name in NODES[:2])
    tell(first, wait=0)
    tell(first, second, wait=60)
    [notice] = chat.notices
    assert notice.lines[1] == "Done: Cordoned node1. Cordoned node2."
