"""The provider's HTTP client and the source that polls it."""

import warnings
from types import SimpleNamespace

import pytest
import requests
import responses

from akash_ext import Config, Unavailable
from akash_ext.clock import system_time
from akash_ext.config import ProviderConfig
from akash_ext.sources.provider.http import MAX_REPLY_BYTES, ProviderHttp, status_endpoint
from akash_ext.sources.provider.poller import Poller
from akash_ext.sources.readers import SOURCES
from akash_ext.sources.world import World
from tests.rig.certificates import self_signed
from tests.rig.web import Server

STATUS_URL, INVENTORY_URL = "https://provider.invalid/status", "http://op.invalid/v1/inventory"
INVENTORY = {"nodes": [{"name": "node1", "resources": {"gpu": {"quantity": {"allocatable": "8"}}}}]}
IN_CLUSTER = SimpleNamespace(in_cluster=True)


def status(gpus):
    nodes = [{"name": "node1", "available": {"gpu": gpus}}]
    return {"cluster": {"inventory": {"available": {"nodes": nodes}}}}


def fetch(**settings):
    config = ProviderConfig(**settings)
    http = ProviderHttp(config, IN_CLUSTER)
    try:
        return http.fetch(status_endpoint(config))
    finally:
        http.close()


def polling():
    world = World(Config(), system_time, SOURCES)
    config = ProviderConfig(status_url=STATUS_URL, inventory_url=INVENTORY_URL)
    return Poller(config, IN_CLUSTER, world), world


@responses.activate
@pytest.mark.parametrize(
    ("configured", "asked"),
    [
        ("", "https://akash-provider.akash-services.svc:8443/status"),
        ("https://provider.invalid/", STATUS_URL),
        ("https://provider.invalid/behind/status", "https://provider.invalid/behind/status"),
    ],
)
def test_the_url_and_the_timeout(configured, asked, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid")
    responses.get(asked, body=b"{}")

    assert fetch(status_url=configured, timeout_seconds=3) == b"{}"
    sent = responses.calls[0].request.req_kwargs
    assert (sent["timeout"], sent["proxies"]) == (3, {})


@responses.activate
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"status": 503}, "answered 503"),
        ({"status": 302, "headers": {"Location": "https://elsewhere.invalid"}}, "answered 302"),
        ({"body": requests.ConnectionError("refused")}, "cannot read .*refused"),
        ({"body": requests.Timeout("timed out")}, "timed out"),
        ({"body": "x" * (MAX_REPLY_BYTES + 1)}, "over 16 MiB"),
        ({"body": "not gzip", "headers": {"Content-Encoding": "gzip"}}, "cannot read"),
    ],
    ids=["error", "redirect", "refused", "slow", "huge", "garbled"],
)
def test_a_failure_is_one_line_without_the_password(reply, cause):
    url = STATUS_URL.replace("//", "//user:hunter2@")
    responses.get(url, **reply)

    with pytest.raises(Unavailable, match=cause) as failure:
        fetch(status_url=url)
    assert "hunter2" not in str(failure.value)
    assert len(responses.calls) == 1


@responses.activate
@pytest.mark.parametrize(
    "reply",
    [
        {"body": "<html>"},
        {"body": '{"cluster": {"inv'},
        {"json": {"cluster": {"inventory": {"error": {}}}}},
        {"status": 500},
    ],
)
def test_a_bad_answer_makes_the_source_unknown_until_a_good_one(reply):
    source, world = polling()
    responses.get(INVENTORY_URL, json=INVENTORY)
    for answer, state in (({"json": status(8)}, "ok"), (reply, "unknown")) * 2:
        responses.upsert(responses.GET, STATUS_URL, **answer)
        assert (source.read_now() is not None) == (state == "ok")
        assert (world.sources["provider"].state, world.sources["inventory"].state) == (state, "ok")


@responses.activate
def test_a_change_between_the_two_reads_is_read_again():
    source, world = polling()
    responses.get(INVENTORY_URL, json={"nodes": []})
    responses.get(INVENTORY_URL, json=INVENTORY)
    responses.get(STATUS_URL, json=status(0))
    responses.get(STATUS_URL, json=status(8))

    source.read_now()
    assert world.cluster.status.nodes[0].available.gpu == 8

    responses.calls.reset()
    source.read_now()
    assert [call.request.url for call in responses.calls].count(STATUS_URL) == 1


@responses.activate
@pytest.mark.parametrize(
    ("failure", "settings", "hint"),
    [
        (requests.ConnectTimeout(), {}, "kubectl -n akash-services get networkpolicy"),
        (requests.exceptions.SSLError(), {"verify_tls": True}, "needs provider.status_url"),
    ],
)
def test_what_goes_wrong_only_by_the_service_is_named(failure, settings, hint):
    for url in (STATUS_URL, "https://akash-provider.akash-services.svc:8443/status"):
        responses.get(url, body=failure)

    with pytest.raises(Unavailable, match=hint):
        fetch(**settings)
    with pytest.raises(Unavailable) as by_url:
        fetch(status_url=STATUS_URL, **settings)
    assert hint not in str(by_url.value)


def test_a_self_signed_certificate_is_a_matter_of_settings(tmp_path):
    key_pair = self_signed(tmp_path, "provider")
    server = Server(lambda exchange: exchange.reply(b"{}"), key_pair)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert fetch(status_url=server.url) == b"{}"
        with pytest.raises(Unavailable, match=r"cannot trust .*provider\.verify_tls"):
            fetch(status_url=server.url, verify_tls=True)
        trusted = str(key_pair.certificate)
        assert fetch(status_url=server.url, verify_tls=True, ca_file=trusted) == b"{}"
    finally:
        server.close()


def test_a_reply_that_trickles_is_given_up():
    def trickle():
        while not server.closed.wait(0.02):
            yield b" "

    server = Server(lambda exchange: exchange.stream(trickle()))
    try:
        with pytest.raises(Unavailable, match=r"took over|timed out"):
            fetch(status_url=server.url, timeout_seconds=0.3)
    finally:
        server.close()
