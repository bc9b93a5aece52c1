"""When findings open and close, and what plugins remember."""

from datetime import timedelta

from akash_ext import ProviderStatus, RefreshInventory, Remember, Wake, hookimpl
from akash_ext.testing import START, Replay, make_inventory, make_node, make_pod, make_status
from tests.host.support import Saying, finding, kinds, nudge, say

MINUTE = timedelta(minutes=1)


def test_a_finding_opens_only_once_it_has_lasted():
    replay = Replay({"test": Saying(finding(confirm_after=MINUTE))})
    replay.advance(59)
    assert replay.findings() == []
    replay.advance(1)
    assert [(f.plugin, f.code) for f in replay.findings()] == [("test", "trouble")]


def test_a_finding_that_passes_starts_its_wait_anew():
    slow = finding(confirm_after=MINUTE)
    replay = Replay({"test": (plugin := Saying(slow))})
    replay.advance(50)
    say(replay, plugin)
    say(replay, plugin, slow)
    replay.advance(50)
    assert replay.changes == []


def test_findings_on_an_unknown_source_neither_open_nor_close_and_others_carry_on():
    old, new = (finding(code, sources=("provider",)) for code in ("old", "new"))
    replay = Replay({"test": (plugin := Saying(old))})
    replay.set_source("provider", "unknown")
    say(replay, plugin, new, finding("unrelated"))
    assert [f.code for f in replay.findings()] == ["old", "unrelated"]

    replay.set_source("provider", "ok")
    assert [f.code for f in replay.findings()] == ["new", "unrelated"]


def test_time_in_which_the_source_was_unknown_confirms_nothing():
    replay = Replay({"test": Saying(finding(confirm_after=MINUTE, sources=("provider",)))})
    replay.advance(30)
    replay.set_source("provider", "unknown")
    replay.advance(40)
    replay.set_source("provider", "ok")
    assert replay.findings("trouble") == []
    replay.advance(60)
    assert kinds(replay) == ["opened"]


def test_a_lasting_gap_is_itself_reported():
    replay = Replay({})
    replay.set_source("inventory", "unknown")
    assert replay.findings() == []
    replay.advance(60)
    assert [(f.code, f.key) for f in replay.findings()] == [("source-unknown", "inventory")]
    replay.set_source("inventory", "ok")
    assert replay.findings() == []


def test_a_restart_does_not_open_a_finding_again():
    replay = Replay({"test": (plugin := Saying(finding()))})
    replay.restart()
    say(replay, plugin)
    assert kinds(replay) == ["opened", "closed"]


def test_rising_severity_escalates_and_the_end_is_told_at_the_peak():
    replay = Replay({"test": (plugin := Saying(finding(severity="info")))})
    for severity in ("critical", "info", "critical", "info"):
        say(replay, plugin, finding(severity=severity))
    say(replay, plugin)
    assert [(c.kind, c.severity) for c in replay.changes] == [
        ("opened", "info"),
        ("escalated", "critical"),
        ("closed", "critical"),
    ]


def test_memory_survives_a_restart_and_then_expires():
    replay = Replay({"test": (plugin := Saying(Remember("seen", (1, "a"), MINUTE)))})
    plugin.results = ()
    replay.restart()
    assert plugin.memory == {"seen": [1, "a"]}
    replay.advance(60)
    assert plugin.memory == {}


def test_a_hook_cannot_change_its_memory_except_by_remembering():
    replay = Replay({"test": (plugin := Saying(Remember("list", [1])))})
    say(replay, plugin)
    plugin.memory["list"].append(2)
    nudge(replay)
    assert plugin.memory == {"list": [1]}
    say(replay, plugin, Remember("list", None))
    say(replay, plugin)
    assert plugin.memory == {}


class Counting:
    def __init__(self):
        self.calls = []

    @hookimpl
    def gpu_health(self, node):
        self.calls.append(node.name)
        if not node.ready:
            yield finding("down", node=node.name)

    @hookimpl
    def inventory_gate(self, now):
        self.calls.append("cluster")
        if now < START + MINUTE:
            yield Wake(START + MINUTE)

    @hookimpl
    def pod_status(self, lease, cluster):
        self.calls.append((lease.namespace, [f.code for f in cluster.findings]))


def two_leases_on_two_nodes():
    replay = Replay({"test": (plugin := Counting())})
    pods = [make_pod(namespace=f"lease{n}", node=f"node{n}") for n in (1, 2)]
    replay.put(make_node("node1"), make_node("node2"), *pods)
    plugin.calls.clear()
    return replay, plugin.calls, pods


def test_a_restarted_container_calls_only_its_own_leases_hook():
    replay, calls, pods = two_leases_on_two_nodes()
    replay.exit(pods[0])
    assert calls == [("lease1", [])]


def test_a_finding_about_a_node_reaches_the_leases_on_it_in_the_same_turn():
    replay, calls, _ = two_leases_on_two_nodes()
    replay.change_node("node2", ready=False)
    assert calls == ["node2", "cluster", ("lease2", ["down"])]


def test_nothing_is_called_while_nothing_changes_unless_it_asked():
    replay, calls, _ = two_leases_on_two_nodes()
    replay.advance(3600)
    assert calls == ["cluster"]


def test_the_findings_of_a_removed_node_close():
    replay, _, _ = two_leases_on_two_nodes()
    replay.change_node("node2", ready=False)
    replay.remove(replay.cluster.nodes["node2"])
    assert kinds(replay, "down") == ["opened", "closed"]


def test_a_finding_that_comes_to_depend_on_an_unknown_source_stays_open():
    replay = Replay({"test": (plugin := Saying(finding()))})
    replay.set_source("agents", "unknown")
    say(replay, plugin, finding(sources=("kubernetes", "agents")))
    assert kinds(replay) == ["opened"]


def test_a_leases_finding_opens_when_its_source_returns():
    class AboutLeases:
        @hookimpl
        def pod_status(self, lease):
            yield finding(namespace=lease.namespace, sources=("agents",))

    replay = Replay({"test": AboutLeases()})
    replay.set_source("agents", "unknown")
    replay.put(make_pod())
    assert kinds(replay) == []
    replay.set_source("agents", "ok")
    assert kinds(replay) == ["opened"]


def test_a_source_that_fails_in_mid_turn_closes_nothing():
    class Interrupted:
        meanwhile = None

        @hookimpl
        def gpu_health(self):
            if work := self.meanwhile:
                self.meanwhile = None
                work()

        @hookimpl
        def inventory_gate(self, cluster):
            if cluster.status and cluster.status.nodes:
                yield finding(sources=("provider",))

    def provider_goes_empty():
        replay._world.set_source("provider", "unknown", "no nodes")
        replay._world.update(status=ProviderStatus())

    replay = Replay({"test": (plugin := Interrupted())})
    replay.put(make_node(), status=make_status(make_inventory([make_node()])))
    plugin.meanwhile = provider_goes_empty
    replay.change_node("node1", boot_id="boot-2")
    assert kinds(replay) == ["opened"]


def test_a_change_says_whether_a_person_is_needed():
    replay = Replay({"test": (plugin := Saying(finding(severity="warning")))})
    say(replay, plugin, finding(severity="critical"))
    say(replay, plugin, finding(severity="critical", remedies=(RefreshInventory(),)))
    replay.advance(60)
    told = [(change.kind, change.needs_person) for change in replay.changes]
    assert told == [("opened", False), ("escalated", False), ("escalated", True)]
