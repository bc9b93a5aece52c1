"""The listener without authentication answers only under its own names."""

import socket

import pytest

from akash_ext import ConfigError, load_config
from tests.rig import Product, eventually

OWN = [
    "localhost:9000",
    "LOCALHOST.",
    "10.42.0.7:8470",
    "[::1]:8470",
    "[fd00::7]",
    socket.gethostname(),
    "akash-ext.akash-ext:8470",
    "akash-ext.akash-ext.svc:8470",
    "mine.akash-ext.svc.cluster.local",
    "admin.example.com",
]
FOREIGN = [
    "example.com:8470",
    "127.0.0.1.example.com",
    "akash-ext.akash-ext.svc.example.com",
    "localhost:80@example.com",
    "localhost:http",
    "[::1",
]


def test_only_our_own_names_are_served(tmp_path):
    product = Product(tmp_path, {"http": {"operator_hosts": ["Admin.example.com"]}}).start()

    def status(host, method="GET", path="/healthz"):
        return product.request(method, path, headers={"Host": host}).status_code

    try:
        eventually(lambda: product.get("/healthz").ok)
        assert {host: status(host) for host in OWN} == dict.fromkeys(OWN, 200)
        assert {host: status(host) for host in FOREIGN} == dict.fromkeys(FOREIGN, 421)
        assert {status(FOREIGN[0], path=path) for path in ("/", "/findings", "/metrics")} == {421}
        assert status(FOREIGN[0], "POST", "/bid") == 421
        assert len(product.logs(host=FOREIGN[0])) == 1
    finally:
        product.kill()


def test_a_url_is_no_host_name():
    with pytest.raises(ConfigError, match="without scheme or port"):
        load_config({"http": {"operator_hosts": ["https://admin.example.com"]}})
