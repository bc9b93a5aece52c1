"""The chain's reader on a stand-in RPC node, and what it costs that node."""

import secrets
from collections import Counter
from contextlib import ExitStack, closing
from datetime import timedelta
from types import SimpleNamespace

import msgspec
import pytest
from google.protobuf import empty_pb2, unknown_fields

from akash_ext import Coin, Config, ConfigError, LeaseId, Order, load_config
from akash_ext.config import ChainConfig
from akash_ext.sources.chain.poller import ChainPoller
from akash_ext.sources.chain.rpc import Rpc
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.sources.provider.workload import chain_settings
from akash_ext.sources.readers import SOURCES
from akash_ext.sources.world import World
from akash_ext.testing import START
from tests.rig import free_port
from tests.rig.rpc_node import PROVIDER, RIVAL, RpcNode

DAY = 86_400


class Scene:
    """A poller on a fake clock. With `direct`, its requests reach the stand-in without HTTP."""

    def __init__(self, stack, *, path="", direct=None, version=1, url=None, **provider):
        self.seconds = 0.0
        self.node = stack.enter_context(closing(RpcNode(self.now, 6.117, version)))
        self.world = World(Config(), self.now, SOURCES)
        url, config = url or self.node.url + path, ChainConfig()
        rpc = stack.enter_context(closing(Rpc(url, "akash-services", None, 0.5)))
        if direct:
            rpc.is_in_cluster, rpc.call = direct == "inside", self._call
        settings = chain_settings({"AKASH_NODE": url, "AKASH_FROM": PROVIDER} | provider, config)
        clocks = (self._wait, lambda: self.seconds)
        self.poller = ChainPoller(rpc, settings, config, self.world, *clocks)

    def now(self):
        return START + timedelta(seconds=self.seconds)

    @property
    def chain(self):
        return self.world.cluster.chain

    @property
    def source(self):
        return self.world.sources["chain"]

    def run(self, seconds=1):
        end = self.seconds + seconds
        while self.seconds < end:
            self._wait(self.poller.poll())

    def deploy(self, dseq):
        id = LeaseId(owner="akash1tenant", dseq=dseq, gseq=1, oseq=1, provider=PROVIDER)
        self.world.put_lease(Namespace(name=f"lease{dseq}", lease=id))

    def _wait(self, seconds):
        self.seconds += seconds
        return False

    def _call(self, method, parameters, shape):
        return msgspec.convert(self.node.answer(method, parameters), shape)


@pytest.fixture
def scene():
    with ExitStack() as stack:
        yield lambda **options: Scene(stack, **options)


def order(dseq):
    return f"akash1tenant/{dseq}/1/1"


def busy(scene, seconds):
    """2,880 orders a day, of which we bid on one in four, beside 1,000 leases of others."""
    node, end = scene.node, scene.seconds + seconds
    for dseq in range(10**6, 10**6 + 1000):
        node.lease(order(dseq), RIVAL)
    for dseq in range(2 * 10**6, 2 * 10**6 + 50):
        node.lease(order(dseq), state="closed" if dseq % 2 else "active")
        scene.deploy(dseq)
    dseq = 0
    while scene.seconds < end:
        while dseq < scene.seconds / 30:
            node.emit("OrderCreated", order(dseq := dseq + 1))
            if dseq % 4 == 0:
                node.bid(order(dseq), 100)
                node.lease(order(dseq), RIVAL, "closed", 80)
        scene.run()
        assert scene.source.state == "ok"


def fields(data):
    """Decodes a message without our definitions."""
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
    return {field.field_number: field.data for field in found}


@pytest.mark.parametrize(("place", "limit"), [("inside", 25_000), ("outside", 3_000)])
def test_a_busy_day_stays_within_the_limit_and_walks_no_history(scene, place, limit):
    scene = scene(direct=place, version=2.1)
    busy(scene, DAY)
    requests = scene.node.requests
    assert 0.9 * limit < len(requests) <= limit
    blocks = sum(method == "block_results" for method, _ in requests)
    assert blocks > (14_100 if place == "inside" else 1_500)

    queries = Counter()
    for method, parameters in requests:
        assert method in ("status", "block_results", "abci_query")
        if method == "abci_query":
            queries[name := parameters["path"].strip('"').rpartition("/")[2]] += 1
            request = fields(bytes.fromhex(parameters["data"][2:]))
            if name == "Leases":
                assert fields(request[1]) in ({6: b"active"}, {6: b"reclaiming"})
                assert 0 < fields(request[2])[3] <= 200
            elif name in ("Lease", "Bid"):
                assert fields(request[1]).keys() == {1, 2, 3, 4, 5}
    assert queries.keys() == {"Leases", "Lease", "Bid", "SpendableBalances", "Certificates"}


def test_the_limit_holds_when_the_account_alone_would_exceed_it(scene):
    scene = scene(direct="outside")
    for dseq in range(500):
        scene.deploy(dseq + 10**6)
    for dseq in range(1, 4000):
        scene.node.lease(order(dseq), state="active")
    scene.run(DAY / 4)
    assert len(scene.node.requests) <= 75 + scene.seconds * (3000 - 75) / DAY


@pytest.mark.parametrize(("retry_after", "most"), [("", 30), ("3600", 25)])
def test_it_backs_off_on_429_and_then_returns(scene, retry_after, most):
    scene = scene()
    scene.node.fault = lambda exchange: exchange.reply(
        b"", 429, headers={"Retry-After": retry_after}
    )
    scene.run(DAY)
    assert len(scene.node.requests) <= most
    assert "429" in scene.source.error
    scene.node.fault = None
    assert scene.poller.poll() < 120
    assert scene.source.state == "ok"


def replying(body, status=200):
    return lambda exchange: exchange.reply(body, status)


def echoing(exchange):
    exchange.reply({"error": {"message": "no", "data": f"refused {exchange.path}"}}, 500)


FAULTS = {
    "403": (replying(b"", 403), "answered 403"),
    "redirect": (lambda e: e.reply(b"", 302, headers={"Location": e.path}), "answered 302"),
    "html": (replying(b"<html>"), "not a valid reply"),
    "no result": (replying({}), "no result"),
    "wrong shape": (replying({"result": {"sync_info": 1}}), "not a valid reply"),
    "huge": (replying(b" " * (9 * 2**20)), "over 8 MiB"),
    "hang-up": (lambda exchange: exchange.hang_up(), "cannot be reached"),
    "silence": (lambda exchange: exchange.server.closed.wait(), "did not answer"),
    "echo": (echoing, "refused /(hidden)/status"),
}


@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_bad_reply_makes_the_source_unknown_and_shows_no_token(scene, fault, cause):
    token = secrets.token_hex(16)
    scene = scene(path=f"/{token}?key={token[::-1]}")
    scene.node.lease(order(1))
    scene.run()
    scene.node.fault = fault
    scene.run()
    assert scene.source.state == "unknown" and cause in scene.source.error
    assert token not in scene.source.error and token[::-1] not in scene.source.error
    assert scene.chain.leases.keys() == {order(1)}
    scene.node.fault = None
    scene.run()
    assert scene.source.state == "ok"


def test_a_refused_connection_shows_nothing_of_the_url(scene):
    scene = scene(url=f"http://user:password1@127.0.0.1:{free_port()}/secret-path")
    scene.run()
    assert scene.source.error == "it cannot be reached: Connection refused"


def test_a_node_that_is_behind_or_on_another_chain_is_not_queried(scene):
    behind, other = scene(), scene(AKASH_CHAIN_ID="sandbox-2")
    behind.node.lag = timedelta(seconds=61)
    for each, cause in ((behind, "newest block is from"), (other, "the provider on sandbox-2")):
        each.run()
        assert cause in each.source.error
        assert [method for method, _ in each.node.requests] == ["status"]
    assert (behind.chain.is_behind, other.chain.is_behind) == (True, False)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda node: node.certificates.append(b"rubbish"), "not a valid certificate"),
        (lambda node: node.emit("OrderCreated", "a; rm/1/1/1"), "id is malformed"),
        (lambda node: setattr(node, "balance", "NaN"), "number is malformed"),
        (lambda node: node.lease(order(1), state=9), "state 9"),
    ],
)
def test_a_record_that_is_not_understood_makes_the_source_unknown(scene, damage, cause):
    scene = scene()
    scene.deploy(1)
    damage(scene.node)
    scene.seconds += 10
    scene.run()
    assert cause in scene.source.error


@pytest.mark.parametrize("version", [1, 2.1])
def test_leases_are_followed_through_their_states(scene, version):
    scene = scene(direct="inside", version=version)
    for dseq in range(10, 500):
        scene.node.lease(order(dseq), RIVAL)
    scene.node.lease(order(1), withdrawn=5)
    scene.node.lease(order(2), state="reclaiming" if version > 2 else "active")
    scene.deploy(1)
    scene.deploy(3)
    scene.run(600)
    assert scene.chain.leases.keys() == {order(1), order(2)}
    assert scene.chain.leases[order(1)].withdrawn_since == START
    scene.node.lease(order(1), state="insufficient_funds", withdrawn=9)
    scene.node.lease(order(2), state="closed")
    scene.run(600)
    ((id, lease),) = scene.chain.leases.items()
    assert (id, lease.is_closed, lease.withdrawn_since > START) == (order(1), True, True)
    assert scene.chain.daily_earnings == []


def test_a_lost_bid_between_the_sampled_blocks_is_found_by_the_log_and_the_list(scene):
    scene = scene(direct="outside")
    scene.node.bid(order(1), 100, "h100")
    scene.node.lease(order(1), RIVAL, price=80)
    scene.seconds += 3600
    scene.world.update(orders=(Order(id=order(1), bid_at=START, outcome="lost"),))
    scene.run()
    (result,) = scene.chain.results
    assert scene.chain.orders == ()
    assert (result.won, result.gpu_model, result.winning_price) == (False, "h100", Coin(80, "uakt"))


@pytest.mark.parametrize(
    ("url", "service"),
    [
        ("http://akash-node-1:26657", "akash-services/services/http:akash-node-1:26657"),
        ("tcp://node.akash-services:26657", "akash-services/services/http:node:26657"),
        ("https://node.chain.svc.cluster.local", "chain/services/https:node:443"),
        ("https://rpc.invalid:443", None),
        ("http://localhost:26657", None),
    ],
)
def test_from_outside_a_service_is_read_through_the_api_server(url, service):
    paths = []
    kube = SimpleNamespace(in_cluster=False, read=lambda p, *_: paths.append(p) or b'{"result":1}')
    with closing(Rpc(url, "akash-services", kube, 1)) as rpc:
        assert rpc.is_in_cluster == bool(service)
        if service:
            rpc.call("status", {}, int)
            assert paths == [f"/api/v1/namespaces/{service}/proxy/status"]


def test_our_settings_lie_over_the_providers(monkeypatch):
    theirs = {"AKASH_NODE": "http://a", "AKASH_FROM": "a-key", "AKASH_BID_DEPOSIT": "7uact"}
    found = chain_settings(theirs | {"AKASH_WITHDRAWAL_PERIOD": "1h30m"}, ChainConfig())
    assert (found.url, found.address, found.bid_deposit) == ("http://a", None, Coin(7, "uact"))
    assert found.withdrawal_period == timedelta(minutes=90)
    assert chain_settings(theirs, ChainConfig(rpc_url="off")).url == ""
    monkeypatch.setenv("AKASH_EXT_CHAIN_RPC_URL", "http://c")
    found = chain_settings(theirs, ChainConfig(rpc_url="http://b", provider_address=PROVIDER))
    assert (found.url, found.is_providers_node, found.address) == ("http://c", False, PROVIDER)


@pytest.mark.parametrize(
    "table", [{"rpc_url": "ws://secret"}, {"provider_address": "me"}, {"requests_per_day": 5}]
)
def test_a_bad_setting_is_named_and_not_quoted(table):
    with pytest.raises(ConfigError, match=f"chain.{next(iter(table))}: expected") as error:
        load_config({"chain": table})
    assert "secret" not in str(error.value)
