"""What silent clients and large bids can cost the running command."""

import json
import resource
import socket
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from akash_ext.web.listener import MAX_NEW
from tests.rig import eventually, free_port
from tests.rig.certificates import self_signed
from tests.web.tenant.served import PODS, fetch


@contextmanager
def silent_clients(port, count):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * count)), hard))
    with ExitStack() as stack:
        yield [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
            for _ in range(count)
        ]


def is_dropped(client):
    client.setblocking(False)
    try:
        return client.recv(1) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


def peak_mb(product):
    with open(f"/proc/{product.process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000


def test_silent_connections_to_the_tls_port_are_bounded_and_a_tenant_gets_through(rig):
    pair, port = self_signed(rig.folder, "tenant"), free_port()
    http = {"tenant_listen": f"127.0.0.1:{port}", "tenant_cert_file": str(pair.certificate)}
    product = rig.start_product({"http": http | {"tenant_key_file": str(pair.key)}})
    before = peak_mb(product)

    with silent_clients(port, 3000) as clients:
        assert fetch(f"https://127.0.0.1:{port}{PODS}", verify=pair.certificate).status_code == 401
        assert sum(map(is_dropped, clients)) >= 3000 - MAX_NEW
        eventually(lambda: all(map(is_dropped, clients)))
    assert peak_mb(product) - before < 150


def test_silent_connections_keep_nobody_from_the_operators_port(rig):
    product = rig.start_product()

    with silent_clients(int(product.url.rpartition(":")[2]), 1000) as clients:
        assert product.get("/healthz").text == "ok\n"
        assert product.request("POST", "/bid", json={"resources": []}).status_code == 200
        eventually(lambda: all(map(is_dropped, clients)))
    eventually(lambda: len(psutil.Process(product.process.pid).net_connections()) < 50)


@pytest.mark.parametrize(
    "services",
    [[{}] * 21_000, [{"gpu": {"attributes": {"vendor": {"nvidia": {"model": "x" * 63_000}}}}}]],
    ids=["many services", "long model"],
)
def test_large_bids_leave_nothing_behind_and_are_not_refused(rig, services):
    product = rig.start_product()
    body = json.dumps({"resources": services}, separators=(",", ":"))
    before = peak_mb(product)

    answers = {product.request("POST", "/bid", data=body).status_code for _ in range(100)}

    assert answers == {400}
    assert peak_mb(product) - before < 20
