"""`reboot-node`: the agent's pod reboots the guest, with the command that the chart gives it.

The cards are stand-ins: a folder in place of sysfs, and a kernel module that logs the Xid.
"""

import contextlib
import json

import pytest

from akash_ext.kube.configmaps import Document
from akash_ext.kube.control import NAME as CONTROL
from tests.deploy.chart import ALL_ACTIONS
from tests.node import network, real_node
from tests.node.release import NAMESPACE
from tests.node.waiting import until
from tests.rig import Product
from tests.rig.web import Server

NODE, CARDS = real_node.NAME, list(real_node.CARDS)
ACTIONS = {"allow": [*ALL_ACTIONS, "reboot-node"]}
CHART_CONFIG = {
    "actions": ACTIONS,
    "agent": {"sysfs": real_node.SYSFS, "probe": "off"},
    # The guest is the only node on which a controller's pod can run.
    "plugins": {"node-repair": {"notice_seconds": 15, "waive": ["controller"]}},
}


class Alerts:
    """A stand-in for a chat service, which the guest can reach."""

    def __init__(self):
        self._messages = []
        self._server = Server(self._handle, address=(network.HOST, 0))
        self.url = f"json://{network.HOST}:{self._server.port}/"
        self.close, self.clear = self._server.close, self._messages.clear

    def about_the_node(self):
        return [each for each in self._messages if f"on {NODE}" in each["title"]]

    def _handle(self, exchange):
        self._messages.append(json.loads(exchange.body))
        exchange.reply({})


@pytest.fixture(scope="module")
def alerts(cluster, release):
    cluster.node.fit_cards(CARDS)
    cluster.node.put_cards_on_the_bus()
    with contextlib.closing(Alerts()) as alerts:
        release.allow_reboots(alerts.url, CHART_CONFIG)
        until(lambda: release.agent_report().can_reboot)
        yield alerts


@pytest.fixture(scope="module")
def tenant(alerts, deploy):
    return deploy(gpu=1)


@pytest.fixture(autouse=True)
def _first_fault(cluster, release, alerts, tenant):
    """Erase the earlier faults and reboots, which would rightly forbid another."""
    release.command("clear-fault", NODE)
    control = cluster.api.get("configmaps", CONTROL, NAMESPACE)
    without_orders = json.dumps(Document(control).content(dict) | {"reboots": {}})
    cluster.api.patch(control, {"data": {"state.json": without_orders}})
    tenant.running_pod()
    until(lambda: NODE in cluster.provider.offered_nodes())
    alerts.clear()


@pytest.fixture(scope="module")
def controller(cluster, release, alerts, tmp_path_factory):
    """In place of the chart's, outside the guest: it sees the node go down, and restarts fast."""
    provider = {"status_url": cluster.provider.url, "inventory_url": cluster.provider.operator.url}
    plugins = {"node-repair": {"notice_seconds": 40}, "notify": {"urls": [alerts.url]}}
    product = Product(
        tmp_path_factory.mktemp("controller"),
        {
            "actions": ACTIONS,
            "provider": provider,
            "plugins": plugins,
            "state": {"lease_seconds": 6},
        },
        kubeconfig=cluster.control_plane.admin_kubeconfig(),
    )
    release.scale(0)
    try:
        yield product.start("run", "--lead").wait_ready()
        product.stop()
    finally:
        product.kill()
        print(product.output())
    release.scale(1)
    release.wait_until_working(cluster.node.guest.boot_id())


def the_only_message(alerts):
    until(lambda: any("RESOLVED" in each["title"] for each in alerts.about_the_node()), timeout=600)
    assert [each["title"] for each in alerts.about_the_node()] == [
        f"akash-ext RESOLVED: gpu-fault on {NODE} is over"
    ], alerts.about_the_node()
    return alerts.about_the_node()[0]["message"]


def test_from_the_xid_to_the_lease_running_again_with_no_human_step(
    cluster, release, alerts, tenant
):
    guest, before = cluster.node.guest, tenant.running_container()
    card, reboots = cluster.node.card_of(tenant.running_pod()), guest.own_reboots()

    cluster.node.lose_card(card)

    until(lambda: tenant.notes_with("will reboot", "ProviderReboot"))
    assert cluster.node.is_cordoned() and guest.own_reboots() == reboots
    guest.wait_for_own_reboot(reboots)
    assert "Ended by a reboot" in the_only_message(alerts)
    tenant.wait_for_another_container(before)
    assert not cluster.node.is_cordoned() and guest.own_reboots() == reboots + 1

    folder = release.agent_report().reboot_attempt.evidence
    assert guest.run(f"stat -c '%U %a' {folder}/.. {folder}").split() == ["root", "700"] * 2
    assert "GPU has fallen off the bus" in guest.run(f"cat {folder}/kernel.log")
    # The guest has no driver, but the chart's command has reached its shell.
    assert "nvidia-bug-report.sh: not found" in guest.run(f"cat {folder}/bug-report.out")
    until(lambda: f"Evidence: {NODE}:{folder}" in release.command("report"))


def test_kill_9_of_the_controller_at_each_step_never_causes_a_second_reboot(
    cluster, release, alerts, tenant, controller
):
    guest, before = cluster.node.guest, tenant.running_container()
    reboots, old_boot = guest.own_reboots(), guest.boot_id()

    def orders():
        control = cluster.api.get("configmaps", CONTROL, NAMESPACE)
        return Document(control).content(dict)["reboots"]

    def kill_once(step):
        seen = until(step, timeout=600, interval=0.1)
        controller.kill()
        controller.start()
        until(lambda: "akash_ext_leader 1" in controller.get("/metrics").text, interval=0.2)
        return seen

    attempt = release.agent_report().reboot_attempt
    warnings = len(tenant.notes_with("will reboot"))
    cluster.node.lose_card(cluster.node.card_of(tenant.running_pod()))

    kill_once(cluster.node.is_cordoned)
    kill_once(lambda: len(tenant.notes_with("will reboot")) > warnings)
    order = kill_once(orders)
    kill_once(lambda: release.agent_report().reboot_attempt != attempt)
    kill_once(lambda: guest.own_reboots() > reboots)
    guest.wait_for_own_reboot(reboots)
    kill_once(lambda: cluster.node.read()["status"]["nodeInfo"]["bootID"] != old_boot)
    kill_once(lambda: not cluster.node.is_cordoned())

    the_only_message(alerts)
    tenant.wait_for_another_container(before)
    kill_once(lambda: not controller.findings("repair-running"))
    release.wait_for_heartbeat()
    release.wait_for_heartbeat()
    assert (guest.own_reboots(), orders()) == (reboots + 1, order)


def test_a_card_that_stays_missing_calls_a_person_and_the_lease_gets_the_other(
    cluster, release, alerts, tenant, controller
):
    node, before = cluster.node, tenant.running_container()
    card, reboots = node.card_of(tenant.running_pod()), node.guest.own_reboots()
    (other,) = set(CARDS) - {card}
    node.fit_cards([other])
    node.advertise([other])

    node.lose_card(card)

    node.guest.wait_for_own_reboot(reboots)
    (alert,) = until(alerts.about_the_node, timeout=600)
    assert "CRITICAL" in alert["title"]
    assert "1 of its 2 cards did not come back" in alert["message"]
    assert not node.is_cordoned()
    tenant.wait_for_another_container(before)
    assert node.card_of(tenant.running_pod()) == other
    release.wait_for_heartbeat()
    release.wait_for_heartbeat()
    assert node.guest.own_reboots() == reboots + 1

    node.fit_cards(CARDS)
    node.put_cards_on_the_bus()
    node.advertise(CARDS)
    until(lambda: controller.findings("repair-failed"), equals=[])
