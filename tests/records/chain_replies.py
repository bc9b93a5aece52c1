"""What a real RPC node replied after one scenario, and the facts that must be read from it.

The provider asks 100.5 uakt. Order 1001 (2 GPUs) goes to a rival for 67; 1002 is closed after the
bid; 1003 (2 replicas of 1 GPU) is won and runs; 1004 is won and closed; 1005 gets no bid.
"""

import json
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from akash_ext import Coin, Config, LeaseId
from akash_ext.clock import system_time
from akash_ext.config import ChainConfig
from akash_ext.sources.chain.poller import ChainPoller
from akash_ext.sources.chain.rpc import Rpc
from akash_ext.sources.kubernetes.objects import Namespace
from akash_ext.sources.provider.workload import chain_settings
from akash_ext.sources.readers import SOURCES
from akash_ext.sources.world import World

FOLDER = Path(__file__).with_name("chain")
ENDED, NEVER_LEASED = 1004, 1002
EMPTY_BLOCK = "any other block"


def read(url, accounts, clock=system_time):
    """One round, in a cluster that has namespaces for an ended lease and for one that never was."""
    world = World(Config(), clock, SOURCES)
    ids = {"owner": accounts["tenant"], "provider": accounts["provider"], "gseq": 1, "oseq": 1}
    dseqs = (ENDED, NEVER_LEASED)
    world.replace_leases([Namespace(name=f"n{d}", lease=LeaseId(dseq=d, **ids)) for d in dseqs])
    config = ChainConfig(rpc_url=url, requests_per_day=25_000)
    settings = chain_settings({"AKASH_CHAIN_ID": "local"}, config)
    with closing(Rpc(url, "akash-services", None, 10)) as rpc:
        ChainPoller(rpc, settings, config, world, lambda _: True).poll()
    assert world.sources["chain"].state == "ok", world.sources["chain"].error
    return world


def assert_the_scenario(world, accounts):
    chain = world.cluster.chain

    def dseq(id):
        assert id.startswith(accounts["tenant"]) and id.endswith("/1/1")
        return int(id.split("/")[1])

    ours = Coin(100.5, "uakt")
    assert chain.provider == accounts["provider"]
    assert 10**15 - 10**7 < chain.wallet.balances["uakt"] < 10**15
    assert timedelta(days=364) < chain.certificate_expires_at - world.clock() < timedelta(days=366)
    leases = {dseq(id): (e.state, e.price, e.withdrawn > 0) for id, e in chain.leases.items()}
    assert leases == {1003: ("active", ours, False), 1004: ("closed", ours, True)}
    orders = {dseq(o.id): (o.has_our_bid, bool(o.ended_at)) for o in chain.orders if o.created_at}
    assert orders.pop(1005) == (False, False)
    # The node announces nothing when 1002 is closed, since it has no lease.
    assert orders == {
        1001: (True, True),
        1002: (True, False),
        1003: (True, False),
        1004: (True, True),
    }
    results = {
        dseq(r.order): (r.won, r.our_price, r.winning_price, r.gpus, r.gpu_model)
        for r in chain.results
    }
    assert results == {
        1001: (False, ours, Coin(67, "uakt"), 2, "a100"),
        1003: (True, ours, ours, 2, "a100"),
        1004: (True, ours, ours, 0, None),
    }


def save(file, accounts, replies):
    """Keeps the blocks that have market events, and one for all the others."""
    kept = {}
    for path, reply in replies.items():
        is_empty = path.startswith("/block_results") and "akash.market" not in json.dumps(reply)
        kept.setdefault(EMPTY_BLOCK if is_empty else path, reply)
    lines = (f"{json.dumps(path)}: {json.dumps(reply)}" for path, reply in kept.items())
    body = ",\n".join(lines)
    file.write_text(f'{{"accounts": {json.dumps(accounts)}, "replies": {{\n{body}\n}}}}\n')
