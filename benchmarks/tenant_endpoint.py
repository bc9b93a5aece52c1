"""How fast the tenants' endpoint answers at 200 requests a second.

100 tenants each hold a lease of 3 pods with 10 exits in its history, on the real API server.
Requests go over TLS on 8 kept connections, each with a token of its own, half of either
algorithm. They are sent on a fixed schedule for 30 s, and each is timed from when it was due, so a
stall counts against all that queue behind it. The client shares the machine.
"""

import http.client
import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.exit_to_event import add_running_lease
from benchmarks.figures import Figure, percentile
from tests.rig import ControlPlane, Rig, eventually, free_port, objects
from tests.rig.certificates import self_signed
from tests.web.tenant.wallet import Wallet, bearer

RATE, CONNECTIONS, PODS, EXITS = 200, 8, 3, 10
PATH = "/lease/1000/1/1/pods"


def run(quick: bool) -> list[Figure]:
    tenants, seconds = (5, 3) if quick else (100, 30)
    wallets = [Wallet() for _ in range(tenants)]
    algs = ("ES256K", "ES256KADR36")
    tokens = [wallets[n // 2 % tenants].token(alg=algs[n % 2]) for n in range(RATE * seconds)]
    with ControlPlane(scheduler=False) as plane, Rig(plane) as rig:
        pair, port = self_signed(rig.folder, "tenant"), free_port()
        files = {"tenant_cert_file": pair.certificate, "tenant_key_file": pair.key}
        rig.start_product({"http": {"tenant_listen": f"127.0.0.1:{port}", **files}})
        rig.api.create(objects.node("node1"))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda wallet: _add_tenant(rig, wallet), wallets))
        trust = ssl.create_default_context(cafile=pair.certificate)

        def connect():
            return http.client.HTTPSConnection("127.0.0.1", port, context=trust)

        for wallet in wallets:
            eventually(lambda w=wallet: _exits_shown(connect(), w.token()), equals=EXITS)
        delays = _load(connect, tokens)
    name = f"tenant endpoint at {RATE} requests a second"
    return [
        Figure(f"{name}: median", percentile(delays, 0.5), "ms"),
        Figure(f"{name}: p99", percentile(delays, 0.99), "ms", at_most=20),
    ]


def _add_tenant(rig, wallet):
    pod, *_ = add_running_lease(rig.api, objects.Lease(1000, wallet.address), PODS, "node1")
    for _ in range(EXITS):
        rig.kubelet.exit_container(pod, 137)


def _ask(connection, token):
    connection.request("GET", PATH, headers=bearer(token))
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, body
    return body


def _exits_shown(connection, token):
    try:
        return len(json.loads(_ask(connection, token))["history"])
    finally:
        connection.close()


def _load(connect, tokens):
    began = time.monotonic() + 1

    def client(first):
        connection, delays = connect(), []
        connection.connect()
        for number in range(first, len(tokens), CONNECTIONS):
            due = began + number / RATE
            time.sleep(max(0, due - time.monotonic()))
            _ask(connection, tokens[number])
            delays.append(1000 * (time.monotonic() - due))
        connection.close()
        return delays

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return [delay for delays in pool.map(client, range(CONNECTIONS)) for delay in delays]
