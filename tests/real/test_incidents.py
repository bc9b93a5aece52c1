"""The five incidents on the real provider: each first without akash-ext, then with it."""

import json

import pytest

from tests.deploy.chart import ALL_ACTIONS
from tests.plugins.gpu_health import cluster
from tests.plugins.reservation_release.test_wrapper import WRAPPER
from tests.rig import consistently, eventually, free_port
from tests.web.tenant.js_client import mint
from tests.web.tenant.served import fetch
from tests.web.tenant.wallet import bearer

MEND = {"actions": {"allow": ALL_ACTIONS}, "plugins": {"inventory-gate": {"confirm_seconds": 3}}}
WRAPPED = 2**64 - 1


def troubles(report):
    """The findings of a `check`, but for those that every run here has."""
    unset = ("agent-missing", "nobody-to-notify", "bid-screen-unused")
    # Old releases try to close their bid on a closed order, and log the chain's refusal.
    harmless = ("bid-not-closed", "info")
    found = report["findings"]
    return [f for f in found if f["code"] not in unset and (f["code"], f["severity"]) != harmless]


def offers(provider, gpus, node=None):
    eventually(lambda: provider.available("gpu", node), 120, equals=gpus, interval=0.1)


def stays_at(provider, gpus, node=None):
    offers(provider, gpus, node)
    consistently(lambda: provider.available("gpu", node), 3, equals=gpus, interval=0.2)


def is_refused(provider, **resources):
    order = provider.tenant.order(**resources)
    eventually(lambda: provider.logged_at("insufficient capacity for reservation", order))
    return not provider.tenant.bids(order)


def test_1_a_tenant_learns_why_its_container_ended(rig, start_provider):
    rig.add_node("node1")
    provider = start_provider()
    tenant = provider.tenant
    lease = tenant.deploy(service="vllm")
    rig.kubelet.exit_container(rig.pod(lease), 137, "Error")

    def exits():
        return [each["note"] for each in tenant.events(lease) if "code 137" in each["note"]]

    assert tenant.events(lease)
    assert exits() == []
    assert "restart" not in tenant.command("lease-status", lease)

    address = f"127.0.0.1:{free_port()}"
    rig.start_product({"http": {"tenant_listen": address}})
    (note,) = eventually(exits, interval=0.5)
    assert "restart count 1" in note

    owner, (token,) = mint({}, mnemonic=provider.chain.mnemonics["tenant"])
    _, (strangers,) = mint({})
    url = f"http://{address}/lease/{lease.dseq}/1/1/pods"
    assert owner == tenant.address
    (exit,) = fetch(url, headers=bearer(token)).json()["history"]
    assert (exit["service"], exit["exit_code"]) == ("vllm", 137)
    assert fetch(url, headers=bearer(strangers)).status_code == 404
    if provider.release.since("0.10.0"):
        gateway = provider.get(provider.lease_url(lease), headers=bearer(token))
        assert "vllm" in gateway.json()["services"]


@pytest.mark.parametrize("follow_log", [True, False], ids=["log", "no log"])
def test_2_capacity_comes_back_after_an_order_ends(rig, start_provider, follow_log):
    rig.add_node("node1", gpus=8)
    provider = start_provider(flags=["--bid-timeout=6s"])

    def abandon_an_order():
        order = provider.tenant.order_with_bid(gpu=8)
        assert provider.available("gpu") == 0
        provider.tenant.close(order)
        provider.wait_for_drop(order)
        return order

    abandon_an_order()
    stays_at(provider, 0)
    assert is_refused(provider, gpu=1)

    product = rig.start_product({"provider": {"follow_log": follow_log}})
    offers(provider, 8)
    for _ in range(2):
        order = abandon_an_order()
        offers(provider, 8)

    assert product.logs(level="warning") == product.logs(level="error") == []
    report = json.loads(product.command("check", "--json").stdout)
    assert troubles(report) == []
    if follow_log:
        # A chain from v0.38 to v2.0 tells nobody that an order without a lease has closed.
        outcome = "timeout" if provider.release.since("0.10.0") else "closed"
        assert {each["id"]: each["outcome"] for each in report["orders"]}[order.order_id] == outcome


def test_2_the_provider_runs_our_wrapper_and_a_refusal_locks_nothing(rig, start_provider):
    rig.add_node("node1", gpus=8)
    address = f"127.0.0.1:{free_port()}"
    provider = start_provider(
        price_script=WRAPPER.read_text() + "#!/bin/bash\ngrep -q resources && echo 7\n",
        env={"AKASH_EXT_URL": f"http://{address}"},
    )
    rules = {"reservation-release": {"deny": [provider.spammer.address]}}
    product = rig.start_product({"http": {"operator_listen": address}, "plugins": rules})

    spam = provider.spammer.order(gpu=8)
    provider.wait_for_drop(spam)
    offers(provider, 8)
    assert provider.spammer.bids(spam) == []
    assert any("deny list" in line for line in provider.container.lines)
    (bid,) = provider.tenant.bids(provider.tenant.order_with_bid(gpu=4))
    assert float(bid["bid"]["price"]["amount"]) == 7

    product.kill()
    provider.spammer.order_with_bid(gpu=4)


def test_3_gpus_that_the_operator_missed_go_for_rent(rig, release, start_provider):
    """Up to v0.6.4 it counts before the device plugin has registered. Later it misses the cards."""
    counts_once = not release.since("0.6.5")
    rig.add_node("node1", gpus=8, plugin=not counts_once)
    provider = start_provider()
    if counts_once:
        rig.kubelet.register_plugin("node1")
        stays_at(provider, 0)
    else:
        provider.hardware.failing_gpu_queries = True
        provider.restart_operator()
        provider.hardware.failing_gpu_queries = False
    assert is_refused(provider, gpu=1)
    starts = provider.operator.starts

    product = rig.start_product(MEND)
    product.wait_for_finding("gpu-count-stale" if counts_once else "gpu-info-missing")
    eventually(lambda: provider.operator.starts > starts)
    offers(provider.wait_ready(), 8)

    rig.pod(provider.tenant.deploy(gpu=8))
    eventually(lambda: product.findings(plugin="inventory-gate"), equals=[])
    assert provider.operator.starts == starts + 1


def test_4_a_wrapped_count_is_explained_and_fixed(rig, release, start_provider):
    rig.add_node("node1", gpus=2)
    provider = start_provider()
    rig.pod(provider.tenant.deploy(gpu=1))
    rig.kubelet.stop_plugin("node1")
    if not release.since("0.6.5"):
        provider.restart_operator()
    clamps = release.since("0.10.6")
    stays_at(provider, 0 if clamps else WRAPPED)

    product = rig.start_product(MEND)
    finding = product.wait_for_finding("count-clamped" if clamps else "count-impossible")
    assert finding["details"]["available"] == -1
    assert finding["details"]["cause"].startswith("device-plugin")
    (node,) = product.get("/status").json()["cluster"]["inventory"]["available"]["nodes"]
    assert node["available"]["gpu"] == 0

    rig.kubelet.register_plugin("node1")
    offers(provider, 1)
    eventually(lambda: product.findings(plugin="inventory-gate"), equals=[])


def test_4_a_dead_pod_that_wraps_the_count_is_deleted(rig, release, start_provider):
    rig.add_node("node1", gpus=1)
    provider = start_provider()
    lease = provider.tenant.deploy(gpu=1)
    rig.kubelet.evict(rig.pod(lease))
    rig.pod(lease)
    stays_at(provider, 0 if release.since("0.10.6") else WRAPPED)

    rig.start_product(MEND)

    eventually(lambda: provider.counted("node1")["gpu"]["quantity"]["allocated"], equals="1")
    assert rig.pods(lease, phase="Failed") == []
    assert provider.operator.starts == 1


def test_5_a_node_that_lost_a_card_is_taken_unavailable_and_comes_back(rig, start_provider):
    rig.add_node("node1", gpus=8)
    provider = start_provider()
    lease = provider.tenant.deploy(gpu=1)
    pod = rig.pod(lease)
    # Too small to tempt the scheduler, which goes on choosing node1.
    rig.add_node("node2", gpus=1, cpu=1, memory="1Gi")
    provider.restart_operator()
    agent = cluster.start_agent(rig)

    rig.kubelet.lose_card("node1")
    cluster.xid_79(agent)
    rig.kubelet.evict(pod, "The pod's GPU is gone.")
    eventually(lambda: len(cluster.dead_pods(rig)) > 50)
    assert "node1" in provider.offered_nodes()
    assert rig.running_pods(lease) == []

    product = rig.start_product(MEND)
    product.wait_for_finding("gpu-fault", node="node1")
    eventually(provider.offered_nodes, equals=["node2"])
    assert rig.pod(lease)["spec"]["nodeName"] == "node2"
    eventually(lambda: rig.pods(lease, phase="Failed"), equals=[])
    assert is_refused(provider, gpu=4)
    assert any("Side: provider" in event["note"] for event in provider.tenant.events(lease))

    agent.set_boot_id(rig.kubelet.reboot("node1"))
    provider.wait_ready()
    # On starting, the provider bids on the order for 4 that it had refused.
    provider.tenant.order_with_bid(gpu=2)
    assert '"available": 1' in provider.tenant.command("lease-status", lease)
