"""How long `POST /bid` takes.

`akash-ext run` on a real control plane with 20 nodes, every rule on, and 200 unaccepted bids that
the stand-in provider holds throughout. One client on loopback then asks 20 times a second at
random, on a new connection each time as curl does. Half of its orders come from fresh addresses and
are small enough to be let through; the others ask for the whole cluster and are refused.
"""

import http.client
import json
import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.figures import Figure, percentile
from tests.rig import ControlPlane, Rig

NODES, HELD = 20, 200


def run(quick: bool) -> list[Figure]:
    with ControlPlane() as plane, Rig(plane) as rig:
        for number in range(NODES):
            rig.add_node(f"node{number}", gpus=8)
        provider = rig.start_provider()
        rules = {"newcomer_share": 0.5, "deny": ["akash1denied"]}
        product = rig.start_product({"plugins": {"reservation-release": rules}})
        address = product.config["http"]["operator_listen"]
        provider.price_script = lambda owner, request: _ask(address, owner, request) == 200
        held = [provider.order(f"akash1held{number}", cpu=0.1) for number in range(HELD)]
        assert {order.state for order in held} == {"open"}
        # A process of its own, since the stand-ins' threads would keep the client waiting.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
            samples = client.submit(_milliseconds, address, 200 if quick else 1000).result()
    return [
        Figure("POST /bid: median", percentile(samples, 0.5), "ms"),
        Figure("POST /bid: p99", percentile(samples, 0.99), "ms", at_most=10),
    ]


def _milliseconds(address: str, count: int) -> list[float]:
    small = {"resources": [{"cpu": 200, "memory": 2**30, "count": 1}]}
    huge = {"resources": [{"cpu": 200, "memory": 2**30, "count": NODES, "gpu": {"units": 8}}]}
    samples = []
    for number in range(count):
        request, expected = (huge, 403) if number % 2 else (small, 200)
        began = time.perf_counter()
        status = _ask(address, f"akash1fresh{number}", request)
        samples.append((time.perf_counter() - began) * 1000)
        assert status == expected
        time.sleep(random.uniform(0, 0.1))
    return samples


def _ask(address: str, owner: str, request: object) -> int:
    connection = http.client.HTTPConnection(address, timeout=10)
    try:
        connection.request("POST", "/bid", json.dumps(request).encode(), {"X-Akash-Owner": owner})
        response = connection.getresponse()
        response.read()
        return response.status
    finally:
        connection.close()
