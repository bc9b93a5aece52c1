"""Each gate stops the reboot, and the alert names it."""

import pytest
from msgspec.structs import replace

from akash_ext import ConfigError, LeaseTimeout
from akash_ext.sources.provider.workload import lease_timeout
from akash_ext.testing import Replay, make_pod
from akash_ext_node_repair import NodeRepair
from tests.alerts.night import CARD, line
from tests.plugins.node_repair.site import ALLOW, NOTICE, Site, system_pod

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def label(site, key, *nodes):
    for name in nodes:
        site.change_node(name, labels={**site.cluster.nodes[name].labels, key: ""})


def controller(node):
    return system_pod(f"akash-ext-{node}", node, "akash-ext", app="akash-ext")


def timer(retries, period):
    settings = {"AKASH_MONITOR_MAX_RETRIES": retries, "AKASH_MONITOR_RETRY_PERIOD": period}
    return lambda site: site.put(lease_timeout=lease_timeout(settings, ""))


HOSTED = [
    ("provider", lambda site: site.put(system_pod("akash-provider-0"))),
    ("control-plane", lambda site: label(site, CONTROL_PLANE, "node2")),
    ("control-plane", lambda site: label(site, CONTROL_PLANE, "node1", "node2")),
    ("control-plane", lambda site: site.put(system_pod("etcd-node2", namespace="kube-system"))),
    ("rpc-node", lambda site: site.put(system_pod("akash-node-1-0"))),
    ("ceph", lambda site: site.put(system_pod("rook-ceph-osd-0-a", namespace="rook-ceph"))),
    ("controller", lambda site: site.put(controller("node2"))),
]
OTHERS = [
    ("lease-timer", lambda site: site.put(lease_timeout=LeaseTimeout())),
    ("lease-timer", lambda site: site.put(lease_timeout=lease_timeout({}, "provider-19.0.2"))),
    ("lease-timer", lambda site: site.set_source("provider-workload", "unknown")),
    ("lease-timer", timer("40", "4s")),
    # The mean of 11,500 s would be enough. The shortest time is not.
    ("lease-timer", timer("1000", "4s")),
    # Enough for the deadline and the response, but not after the notice.
    ("lease-timer", timer("6100", "1s")),
    ("nodes-ready", lambda site: site.change_node("node5", ready=False)),
    ("agent", lambda site: site.report(can_reboot=False)),
    ("cordon", lambda site: site.change_node("node2", unschedulable=True)),
    ("paused", Site.pause),
]


def assert_stopped_by(gate, site):
    site.wait(3 * NOTICE)
    assert (site.gates, site.orders) == ([gate], [])
    alert = [each for each in site.chat.notices if "gpu-fault" in each.title][-1]
    assert alert.is_urgent and f"(gate {gate})" in line(alert, "Done")


@pytest.mark.parametrize(("gate", "arrange"), HOSTED + OTHERS)
def test_a_gate_refuses(gate, arrange):
    site = Site()
    arrange(site)
    site.lose()
    assert_stopped_by(gate, site)
    assert site.warnings == []


@pytest.mark.parametrize(("gate", "arrange"), HOSTED)
def test_a_waived_gate_does_not(gate, arrange):
    site = Site(waive=[gate])
    arrange(site)
    site.lose_and_order()


def test_a_control_plane_of_three_and_a_second_controller_need_no_waiver():
    site = Site()
    label(site, CONTROL_PLANE, "node1", "node2", "node3")
    site.put(controller("node1"), controller("node2"))
    site.lose_and_order()


@pytest.mark.parametrize(
    ("gate", "action"),
    [("allowed", "reboot-node"), ("cordon", "cordon"), ("tenant-notice", "publish-event")],
)
def test_it_needs_its_actions(gate, action):
    site = Site(allow=[each for each in ALLOW if each != action])
    site.lose()
    site.wait(3 * NOTICE)
    assert (site.gates, site.orders, site.warnings) == ([gate], [], [])
    assert ("would warn" in site.findings("repair-blocked")[0].message) == (gate == "allowed")


def test_a_gate_that_closes_during_the_notice_calls_it_off():
    site = Site()
    site.lose()
    site.wait(NOTICE - 10)
    site.change_node("node5", ready=False)
    assert_stopped_by("nodes-ready", site)
    assert "called off" in [a for a in site.actions if a.action == "publish-event"][-1].request.note


def test_an_xid_that_nothing_confirms_is_not_enough():
    site = Site()
    site.log_xid(79)
    assert_stopped_by("confirmation", site)


def test_a_node_that_may_not_be_cordoned_is_not_rebooted():
    site = Site()
    for name in ("node1", "node3", "node4", "node5"):
        site.change_node(name, unschedulable=True)
    site.lose()
    assert_stopped_by("cordon", site)


def test_a_pod_that_has_long_been_waiting_has_used_up_its_timer():
    site = Site()
    site.put(make_pod("late-0", namespace="late", node="node2", phase="Pending"))
    site.lose()
    assert_stopped_by("lease-timer", site)


def test_without_alerts_no_occupied_node_is_rebooted():
    site = Site()
    site._plugins = [each for each in site._plugins if each.name != "chat"]
    site.restart()
    site.lose()
    site.wait(3 * NOTICE)
    assert (site.gates, site.orders) == (["alerts"], [])


def test_an_empty_node_needs_no_lease_timer():
    site = Site()
    site.put(lease_timeout=LeaseTimeout())
    site.lose("node3")
    assert len(site.orders) == 1


def test_the_reboot_waits_for_its_window():
    site = Site(window="13:00-01:00")
    site.lose()
    assert_stopped_by("window", site)
    site.wait(2600)
    assert site.orders == [] and site.warnings
    site.wait(200)
    assert len(site.orders) == 1


def test_a_second_node_waits_until_the_first_is_back():
    site = Site(actions={"cordon_share": 0.5})
    site.lose_and_order()
    site.lose("node3")
    assert site.gates == ["one-at-a-time"]
    site.reboot_and_recover()
    site.wait(60)
    assert [a.node for a in site.actions if a.action == "reboot-node"] == ["node2", "node3"]


def test_a_node_gets_one_reboot_a_day_and_none_once_its_card_is_due_for_replacement():
    site = Site()
    site.lose_and_order()
    site.reboot_and_recover()
    site.lose()
    site.wait(3 * NOTICE)
    assert (site.gates, len(site.orders)) == (["one-attempt"], 1)

    site.reboot_and_recover()
    site.wait(90_000)
    site.lose()
    site.wait(3 * NOTICE)
    assert (site.gates, len(site.orders)) == (["replacement"], 1)


def test_a_card_with_a_failed_remap_is_not_rebooted():
    site = Site()
    site.log_xid(79)
    site.report(cards=(replace(CARD, presence="unreachable", remap_failed=True),), probe="ok")
    assert_stopped_by("replacement", site)


@pytest.mark.parametrize(
    ("table", "error"),
    [
        ({"window": "nights"}, "22:00-06:00"),
        ({"window": "02:00-02:00"}, "two different times"),
        ({"waive": ["lease-timer"]}, "lease-timer"),
        ({"notice_seconds": -1}, "notice_seconds"),
    ],
)
def test_bad_settings_are_refused(table, error):
    with pytest.raises(ConfigError, match=error):
        Replay({"node-repair": NodeRepair}, config={"plugins": {"node-repair": table}})
