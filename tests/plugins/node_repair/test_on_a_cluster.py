"""The controller, the agent and `akash-ext repair`, with the chart's permissions.

The reboot command is a stand-in that adds a line to a file.
"""

import json
import stat
from contextlib import closing

import pytest

from akash_ext.kube.control import NAME as CONTROL
from tests.agent import machine
from tests.deploy.chart import AGENT, ALL_ACTIONS, NAMESPACE, Release, render, the
from tests.rig import consistently, eventually, objects
from tests.rig.api import Api, ApiError

CARD = machine.A
ALLOW = {"actions": {"allow": [*ALL_ACTIONS, "reboot-node"]}}
LEASE_TIMER = {"AKASH_MONITOR_MAX_RETRIES": "2304", "AKASH_MONITOR_RETRY_PERIOD": "30s"}


class Site:
    def __init__(self, rig, webhook, urgent, lease_timer=LEASE_TIMER):
        self.rig, self._reboots = rig, rig.folder / "reboots"
        rig.add_node("node1", gpus=1, model="h100")
        for manifest in objects.akash_services("node1", provider_environment=lease_timer):
            rig.api.ensure(manifest)
        rig.start_provider()
        rig.add_node("node2", gpus=1)
        self.lease = rig.add_lease(gpu=1, prefer="node2")
        config = ALLOW | {"plugins": {"node-repair": {"notice_seconds": 3}}}
        on_node1 = {"nodeSelector": {"kubernetes.io/hostname": "node1"}}
        self.release = Release(rig).install({"config": config, "controller": on_node1})
        env = {"AKASH_EXT_NOTIFY_URLS": webhook.url, "AKASH_EXT_NOTIFY_URGENT_URLS": urgent.url}
        self.controller = self.release.start_controller({"state": {"lease_seconds": 3}}, env=env)
        self._reboots.touch()
        self.agent = self.release.agent("node2")
        command = ["sh", "-c", f"echo $NODE_NAME >> {self._reboots}"]
        quick = {"scan_seconds": 0.2, "heartbeat_seconds": 3}
        self.agent.configure({"agent": {"reboot_command": command, **quick}})
        machine.add_device(self.agent.sysfs, CARD)
        self.agent.start(*self.agent.arguments)
        eventually(lambda: CARD in str(rig.api.get("leases", "agent-node2", NAMESPACE)))

    def reboots(self):
        return self._reboots.read_text().split()

    def orders(self):
        control = self.rig.api.find("configmaps", CONTROL, NAMESPACE)
        return json.loads(control["data"]["state.json"])["reboots"] if control else {}

    def lose_card(self):
        machine.lose_card(self.agent.sysfs, CARD)
        self.agent.write_kernel_log(machine.xid(79, CARD, "GPU has fallen off the bus."))

    def boot(self):
        self.agent.kill()
        machine.remove_card(self.agent.sysfs, CARD)
        machine.add_device(self.agent.sysfs, CARD)
        self.agent.set_boot_id(self.rig.kubelet.boot("node2"))

    def kill_controller_once(self, step):
        seen = eventually(step)
        self.controller.kill()
        self.controller.start()
        eventually(
            lambda: "akash_ext_leader 1" in self.controller.get("/metrics").text, interval=0.2
        )
        return seen


def about_node2(webhook):
    return [title for title in webhook.titles if "on node2" in title]


def test_kill_9_at_each_step_and_still_one_reboot_and_one_message(rig, webhook, new_webhook):
    site = Site(rig, webhook, urgent := new_webhook())
    before = rig.pod(site.lease)["metadata"]["uid"]

    site.lose_card()

    site.kill_controller_once(lambda: rig.is_cordoned("node2"))
    site.kill_controller_once(lambda: rig.lease_events(site.lease, reason="ProviderReboot"))
    order = site.kill_controller_once(site.orders)
    site.kill_controller_once(site.reboots)
    rig.kubelet.shut_down("node2")
    site.kill_controller_once(lambda: site.controller.findings("repair-running"))
    site.boot()
    site.kill_controller_once(lambda: "agent has not reported" in str(site.controller.findings()))
    assert rig.is_cordoned("node2")
    site.agent.start()
    site.kill_controller_once(lambda: not rig.is_cordoned("node2"))

    eventually(
        lambda: about_node2(webhook), equals=["akash-ext RESOLVED: gpu-fault on node2 is over"]
    )
    assert rig.pod(site.lease)["metadata"]["uid"] != before
    assert (site.reboots(), site.orders(), about_node2(urgent)) == (["node2"], order, [])
    (folder,) = site.agent.evidence_folder.glob("*/")
    assert stat.S_IMODE(site.agent.evidence_folder.stat().st_mode) == 0o700
    assert "fallen off the bus" in (folder / "kernel.log").read_text()
    assert f"Evidence: node2:{folder}" in site.controller.command("report").stdout
    assert rig.audit.requests(code=(401, 403)) == []


def test_an_unknown_lease_timer_stops_it_until_a_person_overrides_that(rig, webhook, new_webhook):
    site = Site(rig, webhook, urgent := new_webhook(), lease_timer={})
    site.lose_card()
    eventually(lambda: "(gate lease-timer)" in str(urgent.messages))

    unconfirmed = site.controller.command("repair", "node2")
    assert unconfirmed.returncode == 2 and "--yes" in unconfirmed.stderr
    assert str(site.lease.dseq) in unconfirmed.stdout
    assert "overriding 1 gate:\n  lease-timer: " in unconfirmed.stdout
    no_agent = site.controller.command("repair", "node1", "--yes")
    assert no_agent.returncode == 1 and "(gate agent)" in no_agent.stderr
    assert "there is no node" in site.controller.command("repair", "nod2").stderr
    assert site.orders() == {}

    assert site.controller.command("repair", "node2", "--yes").returncode == 0
    eventually(site.reboots, equals=["node2"])
    again = eventually(lambda: site.controller.command("repair", "node2", "--yes").stderr)
    assert "is being repaired" in again
    site.boot()
    site.agent.start()
    eventually(lambda: "RESOLVED" in about_node2(webhook)[-1])
    consistently(site.reboots, equals=["node2"])


def test_an_agent_can_read_the_orders_and_write_none(rig):
    rig.add_node("node1")
    rig.start_provider()
    Release(rig).install({"config": ALLOW, "admissionPolicy": {"enabled": False}})
    control = objects.manifest("ConfigMap", CONTROL, NAMESPACE)
    rig.api.create(control)
    plane = rig.control_plane
    token = plane.token_for(NAMESPACE, AGENT, "node1")
    with closing(Api(plane.port, plane.key_pair.certificate, token)) as api:
        eventually(lambda: api.get("configmaps", CONTROL, NAMESPACE))
        for write in (api.create, api.delete, lambda each: api.patch(each, {"data": {}})):
            with pytest.raises(ApiError, match="forbidden"):
                write(control)


def test_the_chart_gives_the_agent_the_means_only_when_the_action_is_allowed():
    for allowed in (False, True):
        config = ALLOW if allowed else {"actions": {"allow": ALL_ACTIONS}}
        manifests = render({"config": config})
        pod = the(manifests, "DaemonSet")["spec"]["template"]["spec"]
        means = [
            pod.get("hostPID", False),
            "systemctl reboot" in str(pod),
            "/var/lib/akash-ext/evidence" in str(pod),
            CONTROL in str(the(manifests, "Role", AGENT)),
        ]
        assert means == [allowed] * 4
        assert "systemctl" not in str(the(manifests, "ConfigMap"))
