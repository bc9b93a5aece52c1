"""The installed command finds the provider's RPC node, and never shows its URL."""

import json
import secrets

from tests.rig import consistently, eventually, objects
from tests.rig.rpc_node import PROVIDER, RpcNode

QUICK = {
    "chain": {"requests_per_day": 2_000_000},
    "plugins": {"chain-watch": {"rpc_seconds": 0.5, "confirm_seconds": 0}},
}


def point_provider_at(rig, url):
    """As the chart does it: in a ConfigMap that the StatefulSet names."""
    name, namespace = "akash-provider-main", objects.SERVICES_NAMESPACE
    data = {"AKASH_NODE": url, "AKASH_FROM": PROVIDER}
    rig.api.create(objects.manifest("ConfigMap", name, namespace, data=data))
    services = objects.akash_services()
    container = services[1]["spec"]["template"]["spec"]["containers"][0]
    container["envFrom"] = [{"configMapRef": {"name": name}}]
    rig.api.create(services[1])


def start(rig):
    rig.add_node("node1", gpus=8)
    node, token = rig.enter(RpcNode()), secrets.token_hex(16)
    rig.api.ensure(objects.akash_services()[0])
    point_provider_at(rig, f"{node.url}/{token}")
    rig.start_provider()
    return node, token


def test_the_providers_node_is_read_and_its_token_shown_nowhere(rig):
    node, token = start(rig)
    node.balance = 0
    product = rig.start_product(QUICK)
    product.wait_for_finding("wallet-low", severity="critical")
    bundle = product.command("bundle", "-").stdout
    assert "wallet-low" in product.command("check", "-", stdin=bundle).stdout
    assert PROVIDER in bundle

    node.fault = lambda e: e.reply({"error": {"data": f"bad key in {e.path}"}}, 500)
    assert "bad key in /(hidden)" in product.wait_for_finding("rpc-unhealthy")["message"]
    shown = [product.get(path).text for path in ("/", "/findings", "/metrics")]
    for command in (["check"], ["status"], ["plugins"], ["bundle", "-"]):
        done = product.command(*command)
        shown += [done.stdout, done.stderr]
    shown += [bundle, product.output(), json.dumps(rig.api.list("configmaps", "akash-ext"))]
    assert token not in "".join(shown)

    product.stop()
    product.start().wait_ready()
    node.fault = None
    eventually(lambda: product.findings("rpc-unhealthy"), equals=[])
    assert product.findings("wallet-low")
    assert product.logs("finding closed", code="wallet-low") == []


def test_off_sends_no_request(rig):
    node, _ = start(rig)
    product = rig.start_product({"chain": {"rpc_url": "off"}})
    sources = json.loads(product.command("check", "--json").stdout)["sources"]
    assert [each["state"] for each in sources if each["name"] == "chain"] == ["absent"]
    consistently(lambda: node.requests, equals=[])


def test_another_node_is_followed_without_waiting_for_the_back_off(rig):
    node, _ = start(rig)
    node.fault = lambda exchange: exchange.reply(b"", 429, headers={"Retry-After": "3600"})
    product = rig.start_product(QUICK)
    assert "429" in product.wait_for_finding("rpc-unhealthy")["message"]

    other = rig.enter(RpcNode())
    container = {"name": "provider", "image": "rig.invalid/provider:1"}
    container["env"] = [{"name": "AKASH_NODE", "value": other.url}]
    workload = rig.api.get("statefulsets", "akash-provider", objects.SERVICES_NAMESPACE)
    rig.api.patch(workload, {"spec": {"template": {"spec": {"containers": [container]}}}})
    eventually(lambda: product.findings("rpc-unhealthy"), equals=[])
    assert other.requests and len(node.requests) == 1


def test_the_page_and_the_report_show_the_earning_rate_also_after_a_stop(rig):
    start(rig)
    product = rig.start_product(QUICK)
    eventually(lambda: "Open leases pay nothing a day." in product.get("/").text)
    assert "Open leases pay nothing a day." in product.command("report").stdout
    assert "On the chain\n  The RPC node is in sync" in product.command("check").stdout
    product.stop()
    market = json.loads(product.command("report", "--json").stdout)["market"]
    assert market == {"daily_earnings": [], "models": []}
