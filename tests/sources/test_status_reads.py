"""The provider keeps every request for `/status` in memory, so we make few."""

import itertools
import time

import pytest

from akash_ext.sources.provider.poller import read_allowance
from tests.rig import eventually, objects

DAY = 86400


def test_whoever_asks_without_end_gets_under_10000_reads_in_any_day():
    now = 0
    allowance = read_allowance(30, lambda: now)
    now = 7 * DAY
    reads = []
    for now in range(7 * DAY, 8 * DAY):
        while allowance.take():
            reads.append(now)

    assert 8000 < len(reads) <= 10_000
    assert max(later - earlier for earlier, later in itertools.pairwise(reads)) <= 30


def most_reads(since):
    """The burst, and three for each 30 s."""
    return 20 + (time.monotonic() - since) / 10


def test_at_rest_the_first_releases_poll_seconds_paces_only_the_inventory(rig):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider()
    began = time.monotonic()
    rig.start_product({"provider": {"poll_seconds": 0.5}})

    eventually(lambda: provider.operator.endpoint.requests >= 14)

    # At the start, and perhaps once more on finding the provider's pod.
    assert 1 <= provider.leaked_requests <= 2 + (time.monotonic() - began) // 30


@pytest.mark.parametrize("version", ["0.6.2", "0.16.2"])
def test_with_the_log_a_release_costs_no_read(rig, version):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider(version)
    rig.start_product({"provider": {"status_seconds": 3600}})
    eventually(lambda: len(rig.audit.requests(subresource="log")), equals=2)
    eventually(lambda: provider.operator.endpoint.requests >= 5)
    before = provider.leaked_requests

    for _ in range(8):
        provider.order(gpu=8).close()
        eventually(lambda: provider.available("gpu"), equals=8)
        # One at a time: a refresh that finds its work done by the one before asks /status.
        polls = provider.operator.endpoint.requests
        eventually(lambda polls=polls: provider.operator.endpoint.requests > polls + 1)

    assert provider.leaked_requests == before


@pytest.mark.parametrize("follow_log", [True, False])
def test_spam_and_churn_stay_within_the_allowance_and_capacity_still_comes_back(rig, follow_log):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider()
    began = time.monotonic()
    rules = {"reservation-release": {"deny": [objects.OWNER]}}
    product = rig.start_product({"provider": {"follow_log": follow_log}, "plugins": rules})

    def ask(owner, request):
        return product.request("POST", "/bid", json=request, headers={"X-Akash-Owner": owner}).ok

    provider.price_script = ask
    for number in range(60):
        assert provider.order(cpu="0.1").state == "declined"
        polls = provider.operator.endpoint.requests
        rig.api.create(objects.plain_pod(f"job-{number}", node="node1", requests={"cpu": "1m"}))
        if number % 2:
            eventually(lambda polls=polls: provider.operator.endpoint.requests > polls)
    assert 10 < provider.leaked_requests <= most_reads(began)

    provider.operator.settle()
    assert provider.order(gpu=8).state == "declined"
    eventually(lambda: provider.available("gpu"), equals=8)
    assert provider.leaked_requests <= most_reads(began)
    assert product.logs(level="warning", plugin="reservation-release") == []
