"""`POST /bid` on a real listener, with a stand-in for the running host."""

import http.client
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette

from akash_ext import Cluster, Order, hookimpl
from akash_ext.testing import Replay
from akash_ext.web import admin
from akash_ext.web.listener import Listener
from tests.rig import free_port

ORDER = b'{"resources": []}'


@pytest.fixture
def endpoint():
    read_soon = threading.Event()
    backend = SimpleNamespace(
        screen=lambda order: {"akash1alice": None, "akash1bob": "no"}[order.owner],
        world=SimpleNamespace(cluster=Cluster()),
        read_status_soon=read_soon.set,
    )
    address = f"127.0.0.1:{free_port()}"
    listener = Listener("a test", address, Starlette(routes=admin.bid_routes(backend)))
    listener.start()

    def ask(owner, body=ORDER, **headers):
        connection = http.client.HTTPConnection(address, timeout=30)
        try:
            connection.request("POST", "/bid", body, {"X-Akash-Owner": owner, **headers})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    yield ask, read_soon
    listener.close()


def test_a_refusal_gives_its_reason_and_has_status_read(endpoint):
    ask, read_soon = endpoint
    assert ask("akash1alice") == (200, "akash-ext: bid\n")
    assert ask("AKASH1BOB") == (403, "akash-ext: no\n")
    assert read_soon.wait(30)


def test_no_trouble_is_a_refusal(endpoint, monkeypatch):
    ask, _ = endpoint
    assert ask("akash1bob", iter([b" " * 2**16, ORDER]))[0] == 413
    assert ask("akash1crash")[0] == 500
    monkeypatch.setattr(admin, "_BODY_SECONDS", 0.05)
    assert ask("akash1bob", **{"Content-Length": "100"})[0] == 408


def test_an_order_does_not_wait_behind_a_slow_one(monkeypatch):
    monkeypatch.setattr("akash_ext.hooks.screens._PATIENCE_SECONDS", 60)
    monkeypatch.setattr("akash_ext.hooks.screens._QUEUE_SECONDS", 0.01)
    asked, over = threading.Event(), threading.Event()

    class Slow:
        @hookimpl
        def screen_bid(self):
            asked.set()
            over.wait(60)
            return "no"

    replay = Replay({"slow": Slow()})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(replay.screen, Order())
        assert asked.wait(30)
        second = replay.screen(Order())
        over.set()
    assert (first.result(), second) == ("no", None)
