"""Each way in which the real provider stops selling, and what akash-ext says of it."""

import json

from tests.plugins.reservation_release.test_wrapper import WRAPPER
from tests.real.test_incidents import offers
from tests.rig import eventually, free_port, objects

AT_ONCE = {"plugins": {"bid-watch": {"failed_bids": 1}}}


def declined(product, provider, **resources):
    """Place an order, and give its reason and detail once `check` has them."""
    lease = provider.tenant.order(**resources)
    eventually(lambda: provider.logged_at("shutting down", lease))
    orders = json.loads(product.command("check", "--json").stdout)["orders"]
    return next((o["reason"], o["detail"]) for o in orders if o["id"] == lease.order_id)


def failing(product, reason):
    eventually(lambda: product.wait_for_finding("bids-failing")["details"]["reason"], equals=reason)


def test_each_order_gets_its_reason(rig, start_provider):
    rig.add_node("node1", gpus=8)
    provider = start_provider()
    product = rig.start_product(AT_ONCE)

    assert declined(product, provider, gpu=1, model="h100") == ("attributes", None)
    assert declined(product, provider, gpu=9) == ("capacity", "gpu")
    assert declined(product, provider, cpu=40) == ("capacity", "cpu")
    for script, reason in (("echo 5000", "price-too-high"), ("exit 1", "script-refused")):
        provider.price_script.write_text(f"#!/bin/sh\n{script}\n")
        assert declined(product, provider)[0] == reason
    assert product.findings("bids-failing") == []
    for script in ("no-such-program", "echo nonsense", "true"):
        provider.price_script.write_text(f"#!/bin/sh\n{script}\n")
        assert declined(product, provider)[0] == "script-failed"
    failing(product, "script-failed")

    provider.price_script.write_text("#!/bin/sh\necho 1\n")
    order = provider.tenant.order_with_bid()
    eventually(lambda: product.findings("bids-failing"), equals=[])
    provider.tenant.close(order)


def test_another_signer_an_empty_wallet_and_a_bid_that_cannot_be_closed(rig, start_provider):
    rig.add_node("node1", gpus=8)
    provider = start_provider(flags=["--bid-timeout=15s"])
    product = rig.start_product(AT_ONCE)
    provider.tenant.order_with_bid()

    provider.chain.empty("provider", into="tenant")
    reasons = [declined(product, provider) for _ in range(2)]
    assert reasons[-1][0] == "wallet-empty"
    failing(product, "wallet-empty")
    assert product.wait_for_finding("bid-not-closed")["severity"] == "warning"


def test_a_lease_whose_service_stays_down_is_given_up(rig, start_provider):
    rig.add_node("node1", gpus=8)
    monitor = ("max-retries=2", "retry-period=4s", "retry-period-jitter=1s")
    monitor += ("healthcheck-period=4s", "healthcheck-period-jitter=1s")
    provider = start_provider(flags=[f"--monitor-{each}" for each in monitor])
    product = rig.start_product()
    lease = provider.tenant.deploy()
    rig.kubelet.exit_container(rig.pod(lease), 1, restart=False)
    assert product.wait_for_finding("lease-given-up")["details"]["lease"] == lease.order_id


def test_spam_tightens_the_screen_by_itself(rig, start_provider):
    rig.add_node("node1", gpus=8)
    address = f"127.0.0.1:{free_port()}"
    provider = start_provider(
        price_script=WRAPPER.read_text() + "echo 1\n",
        env={"AKASH_EXT_URL": f"http://{address}"},
        flags=["--bid-timeout=25s"],
    )
    product = rig.start_product({"http": {"operator_listen": address}})
    first = provider.spammer.order_with_bid(gpu=8)
    for _ in range(3):
        provider.spammer.order(gpu=8)
    assert product.wait_for_finding("order-spam")["details"]["owner"] == provider.spammer.address

    provider.wait_for_drop(first)
    offers(provider, 8)
    provider.wait_for_drop(later := provider.spammer.order(gpu=8))
    assert provider.spammer.bids(later) == []
    offers(provider, 8)
    provider.tenant.order_with_bid(gpu=4)
    eventually(lambda: 'orders_declined{reason="screen"} 1.0' in product.get("/metrics").text)


def test_a_provider_that_cannot_reach_its_chain_is_down_with_its_last_error(rig, start_provider):
    rig.add_node("node1", gpus=8)
    provider = start_provider()
    product = rig.start_product()
    pod = rig.api.get("pods", objects.PROVIDER_POD, objects.SERVICES_NAMESPACE)
    provider.chain.close()
    rig.kubelet.exit_container(pod, 2)
    eventually(lambda: provider.container.starts, equals=2)
    # The stand-in kubelet does not watch processes.
    rig.kubelet.exit_container(pod, provider.container.process.wait(60), restart=False)
    eventually(lambda: "connection refused" in product.wait_for_finding("provider-down")["message"])
