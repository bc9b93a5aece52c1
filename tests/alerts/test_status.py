"""`status`, `report`, the page and the alerts side by side, on the real control plane."""

import json
import re

from tests.plugins.gpu_health import cluster
from tests.rig import consistently, eventually
from tests.web.desk import metric

RAISES = """
import time
from akash_ext import hookimpl
class Raises:
    @hookimpl
    def cluster_health(self):
        time.sleep(1)
        raise ValueError("still broken")
"""


def start(rig, notify, allow=(), version="0.6.7", **config):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    rig.start_provider(version)
    plugins = {"notify": notify, **config.pop("plugins", {})}
    config = {"actions": {"allow": list(allow)}, "plugins": plugins, **config}
    return rig.start_product({"state": {"lease_seconds": 2}, **config})


def status(product):
    return json.loads(product.command("status", "--json").stdout)


def headline(product):
    return re.search(r'<h1 class="(\w+)">(.*?)</h1>', product.get("/").text).groups()


def test_status_the_page_and_the_metrics_agree_from_leak_to_lost_card(rig, new_webhook):
    chat, pager = new_webhook(), new_webhook()
    urls = {"urls": [chat.url], "urgent_urls": [pager.url], "heartbeat_url": chat.heartbeat_url}
    product, agent = start(rig, urls, ["cordon"]), cluster.start_agent(rig)
    eventually(lambda: chat.heartbeats)

    def agree(tone, words, **gpus):
        gpus = {"leased": 0, "reserved": 0, "for_rent": 0, "unavailable": 0, "unknown": 0} | gpus
        eventually(lambda: headline(product), equals=(tone, words))
        said = eventually(lambda: (now := status(product))["headline"] == words and now)
        assert (said["tone"], said["gpus"]) == (tone, gpus)

        def served():
            return {k: sum(metric(product, "gpus", state=k.replace("_", "-"))) for k in gpus}

        eventually(served, equals=gpus)

    agree("warning", "No agent watches the GPUs of node2", for_rent=16)
    assert product.command("dismiss", "no-agent", "node2").returncode == 0
    order = rig.provider.order(gpu=8)
    agree("ok", "All is well", reserved=8, for_rent=8)
    order.close()
    leak = "8 GPUs are unavailable: the provider has not taken them back from closed orders"
    eventually(lambda: headline(product), equals=("warning", leak))
    assert status(product)["unavailable_by_cause"] == {"closed-orders": 8}

    rig.add_lease(gpu=3, prefer="node1")
    cluster.xid_79(agent)
    fault = "A GPU has failed (node1). 5 GPUs are unavailable: the node is cordoned"
    agree("critical", fault, leased=3, for_rent=8, unavailable=5)
    eventually(
        lambda: pager.titles, equals=["akash-ext CRITICAL: A GPU has failed (gpu-fault on node1)"]
    )
    shown = product.command("status")
    assert shown.returncode == 1 and len(shown.stdout.splitlines()) <= 24
    assert re.search(
        r"Needs a person\n  CRITICAL A GPU has failed.*Done: Cordoned.*Next: ", shown.stdout, re.S
    )

    agent.set_boot_id(rig.kubelet.reboot("node1"))
    eventually(lambda: "RESOLVED" in chat.titles[-1])
    assert len(pager.titles) == 1


def test_the_report_has_the_pages_figures_and_the_tenants_exits(rig, webhook):
    product = start(rig, {"urls": [webhook.url]}, ["publish-event", "refresh-inventory"])
    lease = rig.add_lease()
    eventually(lambda: "0 seen" in product.get("/").text or "1 seen" in product.get("/").text)
    rig.kubelet.exit_container(rig.pod(lease), 137, "Error")
    for _ in range(60):
        rig.provider.order(cpu="0.1").close()

    eventually(lambda: "Orders: 60 seen" in product.get("/").text)
    assert "Orders: 60 seen" in product.command("report").stdout
    exits = eventually(
        lambda: json.loads(product.command("report", "--json").stdout)["tenant_exits"]
    )
    assert [each["by_side"] for each in exits] == [{"unknown": 1}]
    assert webhook.messages == []


def test_an_incident_survives_kill_9_from_the_moment_of_its_alert(rig, webhook):
    product, agent = start(rig, {"urls": [webhook.url]}), cluster.start_agent(rig)
    cluster.xid_79(agent)
    eventually(lambda: webhook.messages, interval=0.005)
    product.kill()
    agent.kernel_log.write_text("")
    agent.set_boot_id(rig.kubelet.reboot("node1"))
    product.start().wait_ready()

    eventually(lambda: webhook.titles[-1], equals="akash-ext RESOLVED: gpu-fault on node1 is over")
    report = json.loads(product.command("report", "--json").stdout)
    assert [each["code"] for each in report["incidents"]] == ["gpu-fault"]


def test_a_restart_resolves_neither_a_missing_node_nor_a_failing_plugin(rig, webhook):
    (rig.folder / "raises.py").write_text(RAISES)
    product = start(
        rig,
        {"urls": [webhook.url]},
        ["cordon"],
        plugins={"raises": {"file": str(rig.folder / "raises.py")}},
        provider={"name": "a-deployment", "follow_log": False},
    )
    cluster.xid_79(agent := cluster.start_agent(rig, "node2"))
    eventually(lambda: len(webhook.titles), equals=2)
    rig.provider.operator.miss_node("node2")
    agent.set_boot_id(rig.kubelet.reboot("node2"))
    eventually(lambda: not rig.is_cordoned("node2"))
    rig.provider.endpoint.delay = rig.provider.operator.endpoint.delay = 1
    product.stop()
    product.start().wait_ready()

    eventually(lambda: metric(product, "gpus", cause="not-offered"), equals=[8])
    eventually(lambda: metric(product, "plugin_up", plugin="raises"), equals=[0])
    consistently(lambda: len(webhook.titles), 2, equals=2)
    assert "cordon node2" in product.get("/").text.partition("Recent actions")[2]


def test_all_dead_pods_are_deleted_and_the_incident_says_so(rig, webhook):
    quick = {"plugins": {"inventory-gate": {"confirm_seconds": 1}}}
    product = start(rig, {"urls": [webhook.url]}, **quick)
    lease = rig.add_lease(gpu=1, prefer="node1")
    for _ in range(7):
        rig.kubelet.evict(rig.pod(lease))
        eventually(lambda: rig.running_pods(lease))
    product.wait_for_finding("dead-pods-counted")
    product.stop()
    product.configure({"actions": {"allow": ["delete-dead-pods"], "delete_batch": 4}})
    product.start().wait_ready()

    def closed():
        report = json.loads(product.command("report", "--json").stdout)
        return [each["done"] for each in report["incidents"] if each["node"] and each["closed_at"]]

    eventually(lambda: rig.pods(lease, phase="Failed"), equals=[])
    assert all(done.startswith("Deleted dead pods") for done in eventually(closed))
