"""Alerts, `report` and `maintenance` as an operator meets them, on the real control plane."""

import json
import re

import pytest

from akash_ext.kube.configmaps import Document
from tests.plugins.gpu_health import cluster
from tests.rig import consistently, eventually


def start(rig, webhook, *allow):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    rig.start_provider()
    plugins = {"notify": {"urls": [webhook.url]}, "inventory-gate": {"confirm_seconds": 1}}
    plugins["outages"] = {"node_seconds": 0}
    config = {"actions": {"allow": ["publish-event", *allow]}, "plugins": plugins}
    return rig.start_product(config), cluster.start_agent(rig)


def lines(message):
    return message["message"].splitlines()


def test_a_lost_card_from_the_first_alert_to_the_report(rig, webhook):
    product, agent = start(rig, webhook, "cordon", "delete-dead-pods")
    cluster.name_cards(agent)
    lease = rig.add_lease("stays", gpu=3, prefer="node1")
    rig.kubelet.lose_card("node1")
    rig.add_lease("llm", gpu=1, prefer="node1", wait=False)
    product.wait_for_finding("pod-storm")
    cluster.xid_79(agent)
    eventually(lambda: "gpu-fault on node1" in webhook.titles[-1])
    assert lines(webhook.messages[-1])[1] == "Done: Cordoned node1; 5 free GPUs are unavailable."

    shown = product.command("check").stdout
    assert shown.startswith("CRITICAL A GPU has failed (gpu-fault on node1)\n")
    assert len(re.findall(r"^(CRITICAL|WARNING) .* (on|in) ", shown, re.M)) == 1
    assert "- pod-storm: " in shown

    told, webhook.status = len(webhook.messages), 500
    agent.set_boot_id(rig.kubelet.reboot("node1"))
    eventually(lambda: webhook.refused and "RESOLVED" in str(stored_notices(rig)))
    product.kill()
    webhook.status = 200
    product.start().wait_ready()
    end = eventually(lambda: webhook.messages[told:])[0]
    assert end["title"] == "akash-ext RESOLVED: gpu-fault on node1 is over"
    assert lines(end)[0].startswith("Ended by a reboot. All 8 GPUs are back on node1")

    assert product.command("clear-fault", "node1").returncode == 0
    report = json.loads(product.command("report", "--json").stdout)
    [incident] = (each for each in report["incidents"] if each["node"] == "node1")
    assert incident["code"] == "gpu-fault" and incident["closed_at"] > incident["opened_at"]
    assert any(each.startswith(f"{lease.dseq} (") for each in incident["leases"])
    assert report["gpu_hours"]["leased"] > 0 and report["gpu_hours"]["unseen_hours"] < 0.1
    assert [(card["pci"], card["faults"][0]["xids"][0]["xid"]) for card in report["cards"]] == [
        (cluster.LOST, 79)
    ]
    text = product.command("report", "--since", "1h").stdout
    assert "Done:    Cordoned node1." in text and "Xid 79" in text
    assert len([title for title in webhook.titles if "node1" in title]) <= 3


def test_an_alert_that_was_sent_before_we_could_lead_gets_its_end(rig, webhook):
    rig.add_node("node1", gpus=8)
    rig.start_provider()
    proxy = rig.start_proxy()
    refusal = proxy.refuse(403, None, "leases/akash-ext-leader")
    config = {"plugins": {"notify": {"urls": [webhook.url]}}}
    rig.start_product(config, kubeconfig=proxy.kubeconfig(), wait=False)

    def told():
        return [title.split()[1] for title in webhook.titles if "state-unstored" in title]

    eventually(told, 100)
    refusal.release()
    eventually(told, 60, equals=["WARNING:", "RESOLVED:"])


def stored_notices(rig):
    shards = rig.api.list("configmaps", "akash-ext", "akash-ext.io/role=state")
    records = (item for shard in shards for item in Document(shard).content(dict).items())
    return [record for key, record in records if key.startswith("notice/")]


def test_maintenance_of_a_node(rig, webhook):
    product, agent = start(rig, webhook, "cordon")
    lease = rig.add_lease(gpu=2, prefer="node1")
    assert "until 20" in product.command("maintenance", "node1", "--for", "2h").stdout
    eventually(lambda: rig.lease_events(lease, "web", reason="ProviderMaintenance"))

    cluster.xid_79(agent)
    eventually(lambda: "node1 is under maintenance" in str(product.logs(action="cordon")))
    rig.kubelet.shut_down("node1")
    product.wait_for_finding("node-down")
    consistently(lambda: (webhook.messages, rig.audit.writes(resource="nodes")), 3, equals=([], []))
    agent.set_boot_id(rig.kubelet.boot("node1") or rig.kubelet.machines["node1"].boot_id)
    eventually(lambda: product.findings("gpu-fault") + product.findings("node-down"), equals=[])
    eventually(lambda: "8 GPUs" in product.command("maintenance", "node1", "--end").stdout)

    eventually(lambda: webhook.titles[-1].startswith("akash-ext RESOLVED"))
    assert "All 8 GPUs are back on node1" in lines(webhook.messages[-1])[0]
    assert "was not under maintenance" in product.command("maintenance", "node1", "--end").stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["maintenance", "node1"], "either --for"),
        (["maintenance", "node1", "--for", "2h", "--end"], "either --for"),
        (["maintenance", "node1", "--for", "2"], "like 30m, 2h or 7d"),
        (["maintenance", "node1", "--for", "0s"], "more than 0"),
        (["maintenance", "node1", "--for", "99d"], "30d at most"),
        (["maintenance", "nodel", "--for", "1h30m"], "the nearest valid name is 'node1'"),
        (["dismiss", "gpu-fault"], "gpu-fault is not open; you can dismiss no-agent, no-probe and"),
        (["dismiss", "no-agent", "nodel"], "the nearest valid name is 'node1'"),
        (["dismiss", "--undo", "no-agent"], "no-agent is not dismissed"),
        (["report", "--since", "yesterday"], "like 30m, 2h or 7d"),
    ],
)
def test_bad_input_is_named(rig, arguments, said):
    rig.add_node("node1")
    result = rig.command(*arguments)
    assert result.returncode == 2 and said in result.stderr


def test_a_report_where_nothing_has_ever_run_claims_nothing(rig):
    result = rig.command("report")
    assert result.returncode == 0 and "no akash-ext is running" in result.stderr
    assert result.stdout == "Nothing is on record: akash-ext has not run in this cluster.\n"
    status = rig.command("status")
    assert (status.returncode, status.stdout.partition("\n")[0]) == (1, "akash-ext is not running.")
