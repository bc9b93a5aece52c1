"""What the real chain shows of a real provider's troubles, and what chain-watch says of them."""

import json
import re
import shlex

import pytest
import requests

from tests.real.relay import Relay
from tests.real.test_incidents import offers, troubles
from tests.records import chain_replies
from tests.rig import consistently, eventually, objects
from tests.rig.product import merged
from tests.rig.web import Server

# The chain here makes two blocks a second, and the tests cannot wait for minutes.
QUICK = {
    "chain": {"requests_per_day": 1_000_000, "max_lag_seconds": 15, "timeout_seconds": 3},
    "plugins": {"chain-watch": {"rpc_seconds": 5, "confirm_seconds": 8, "silent_orders": 3}},
}


@pytest.fixture(autouse=True)
def _node(rig, release):
    if not release.since("0.10.0"):
        pytest.skip("akash-ext reads the chain from node v1")
    rig.add_node("node1", gpus=8)


def start_product(rig, config=None):
    product = rig.start_product(merged(QUICK, config or {}))
    eventually(lambda: "akash_ext_chain_watch_balance" in product.get("/metrics").text)
    return product


def check(product):
    return json.loads(product.command("check", "--json").stdout)


def codes(findings):
    return {finding["code"] for finding in findings}


def restart_provider(rig, provider):
    rig.kubelet.exit_container(
        rig.api.get("pods", objects.PROVIDER_POD, objects.SERVICES_NAMESPACE), 0
    )
    eventually(lambda: provider.container.starts, equals=2)
    eventually(provider.status, interval=0.3)


def advised(finding):
    return [shlex.split(command) for command in re.findall(r"`(.+?)`", finding["advice"])]


def test_a_healthy_run_raises_nothing(rig, start_provider):
    provider = start_provider()
    product = start_product(rig, {"plugins": {"chain-watch": {"confirm_seconds": 20}}})
    lease = provider.tenant.deploy(gpu=2)
    for _ in range(3):
        provider.tenant.order(gpu=1, model="h100")
    eventually(lambda: 'daily_earnings{denom="uakt"} 14124.' in product.get("/metrics").text)
    consistently(lambda: troubles({"findings": product.findings()}), 25, equals=[], interval=1)
    report = check(product)
    assert troubles(report) == []
    assert {"name": "chain", "state": "ok"}.items() <= next(
        source for source in report["sources"] if source["name"] == "chain"
    ).items()

    provider.tenant.close(lease)
    eventually(lambda: "daily_earnings{" not in product.get("/metrics").text)
    assert product.logs(plugin="chain-watch") == []


def test_a_frozen_node_and_one_that_gets_no_blocks(rig, start_provider):
    provider = start_provider()
    product = start_product(rig)
    with provider.chain.frozen():
        assert "did not answer" in product.wait_for_finding("rpc-unhealthy")["message"]
        assert "rpc-unhealthy" in codes(check(product)["findings"])
    eventually(lambda: product.findings("rpc-unhealthy"), equals=[])

    provider.chain.stall()
    product.wait_for_finding("rpc-unhealthy", severity="critical")
    assert product.findings("source-unknown") == []


def test_a_provider_that_is_cut_off_from_its_events(rig, start_provider):
    relay = rig.enter(Relay())
    provider = start_provider(env={"AKASH_NODE": relay.url})
    product = start_product(rig)
    relay.cut_subscriptions()

    def orders_until_it_is_reported():
        provider.tenant.order()
        return product.findings("bid-engine-silent", severity="critical")

    eventually(orders_until_it_is_reported, interval=2)
    assert not any("order detected" in line for line in provider.container.lines)
    assert "bid-engine-silent" in codes(check(product)["findings"])

    restart_provider(rig, provider)
    provider.tenant.order_with_bid()
    eventually(lambda: product.findings("bid-engine-silent"), equals=[])


def test_reservations_that_hang(rig, start_provider):
    provider = start_provider()
    product = start_product(rig)
    service = rig.api.get("services", "operator-inventory", objects.SERVICES_NAMESPACE)
    rig.api.delete(service)
    restart_provider(rig, provider)
    for _ in range(3):
        provider.tenant.order()
    finding = product.wait_for_finding("bid-engine-silent", severity="critical")
    assert "neither reserved" in finding["message"]

    del service["metadata"]["resourceVersion"]
    rig.api.create(service)
    eventually(lambda: product.findings("bid-engine-silent"), 120, equals=[])


def test_a_leftover_workload(rig, start_provider):
    relay = rig.enter(Relay())
    provider = start_provider(env={"AKASH_NODE": relay.url})
    product = start_product(rig)
    lease = provider.tenant.deploy(gpu=1)
    rig.pod(lease)
    relay.cut_subscriptions()
    provider.tenant.close(lease)

    finding = product.wait_for_finding("lease-orphaned")
    assert rig.running_pods(lease)
    assert "lease-orphaned" in codes(check(product)["findings"])
    manifest, namespace = (command[-1] for command in advised(finding))
    rig.api.request("DELETE", f"/apis/akash.network/v2beta2/namespaces/lease/manifests/{manifest}")
    rig.api.request("DELETE", f"/api/v1/namespaces/{namespace}")
    eventually(lambda: product.findings("lease-orphaned"), equals=[])


def test_a_missing_workload(rig, start_provider):
    provider = start_provider()
    product = start_product(rig)
    provider.tenant.accept(lease := provider.tenant.order_with_bid())

    finding = product.wait_for_finding("lease-without-workload", severity="warning")
    assert finding["details"]["leases"] == [lease.order_id]
    (command,) = advised(finding)
    provider.chain.transact("provider", *command[command.index("tx") + 1 :])
    eventually(lambda: product.findings("lease-without-workload"), equals=[])


def test_a_drained_wallet(rig, start_provider):
    provider = start_provider()
    product = start_product(rig)
    provider.chain.empty("provider", into="tenant")

    finding = product.wait_for_finding("wallet-low", severity="critical")
    assert "wallet-low" in codes(check(product)["findings"])
    amount, address = re.search(r"at least (\S+) AKT to (\S+)", finding["advice"]).groups()
    funds = f"{round(float(amount) * 1e6)}uakt"
    provider.chain.transact("tenant", "bank", "send", "tenant", address, funds)
    eventually(lambda: product.findings("wallet-low"), equals=[])


def test_a_revoked_certificate(rig, start_provider):
    provider = start_provider()
    product = start_product(rig)
    provider.chain.transact("provider", "cert", "revoke", "server")
    product.wait_for_finding("certificate-expiring", severity="critical")


def lose_to_rival(provider, price):
    chain, lease = provider.chain, provider.tenant.order_with_bid(gpu=2)
    order = ("--owner", provider.tenant.address, "--dseq", lease.dseq)
    offer = ("--price", f"{price}uakt", "--deposit", "500000uakt")
    chain.transact("spammer", "market", "bid", "create", *order, *offer)
    provider.tenant.accept(lease, chain.addresses["spammer"])


def start_with_rival(rig, start_provider):
    provider = start_provider(price_script="#!/bin/sh\necho 100.5\n")
    provider.chain.transact("spammer", "provider", "create", rig.folder / "provider.yaml")
    return provider


def test_a_rivals_cheaper_bids(rig, start_provider):
    provider = start_with_rival(rig, start_provider)
    product = start_product(rig, {"plugins": {"chain-watch": {"lost_bids": 2, "lost_tenants": 1}}})
    lose_to_rival(provider, 67)
    lose_to_rival(provider, 67)

    details = product.wait_for_finding("losing-on-price")["details"]
    assert details == {"model": "a100", "denom": "uakt", "median_gap": 0.5}
    assert "losing-on-price" in codes(check(product)["findings"])
    provider.tenant.deploy(gpu=1)
    eventually(lambda: product.findings("losing-on-price"), equals=[])


@pytest.mark.parametrize("rpc_url", ["off", ""], ids=["without-the-chain", "with-it"])
def test_a_closed_order_is_released_without_the_log(rig, start_provider, rpc_url):
    provider = start_provider(flags=["--bid-timeout=8s"])
    blind = {
        "provider": {"follow_log": False, "status_seconds": 600},
        "chain": {"rpc_url": rpc_url},
    }
    rig.start_product(merged(QUICK, blind))
    lease = provider.tenant.order_with_bid(gpu=8)
    offers(provider, 0)
    provider.tenant.close(lease)
    provider.wait_for_drop(lease)
    if rpc_url == "off":
        consistently(lambda: provider.available("gpu"), 10, equals=0, interval=1)
    else:
        eventually(lambda: provider.available("gpu"), 10, equals=8, interval=0.2)


def test_the_nodes_replies_are_read_as_the_recorded_ones(rig, start_provider, release):
    """Writes the record if there is none."""
    provider, replies = start_with_rival(rig, start_provider), {}
    lose_to_rival(provider, 67)
    provider.tenant.close(closed := provider.tenant.order_with_bid())
    provider.tenant.deploy(gpu=1, count=2)
    provider.tenant.close(ended := provider.tenant.deploy())
    after = provider.tenant.order(gpu=1, model="h100")
    eventually(lambda: provider.logged_at("shutting down", after))
    provider.tenant.close(after)
    assert closed.dseq == 1002

    def forward(exchange):
        with requests.Session() as session:
            session.trust_env = False
            reply = session.get(provider.chain.environment["AKASH_NODE"] + exchange.path)
        replies[exchange.path] = reply.json()
        exchange.reply(reply.content, reply.status_code)

    accounts = {name: provider.chain.addresses[name] for name in ("provider", "tenant")}
    recorder = rig.enter(Server(forward))
    chain_replies.assert_the_scenario(chain_replies.read(recorder.url, accounts), accounts)
    assert ended.dseq == chain_replies.ENDED
    if not (file := chain_replies.FOLDER / f"{release.version}.json").exists():
        chain_replies.save(file, accounts, replies)
