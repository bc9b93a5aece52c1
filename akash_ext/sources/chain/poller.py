"""Polls one RPC node in rounds, within a daily limit of requests.

Each round reads the node's status. Every few rounds it reads the provider's account. What is left
of the limit goes to blocks: all of them from a node in the cluster, a sample from any other.
"""

import re
import time
from collections.abc import Callable, Collection, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from akash_ext.api.chain_facts import (
    BLOCK_TIME,
    BidResult,
    Chain,
    ChainLease,
    ChainLeaseState,
    ChainOrder,
    Coin,
    Wallet,
)
from akash_ext.api.helpers import format_time
from akash_ext.clock import real_time
from akash_ext.config import ChainConfig
from akash_ext.errors import InputError, Unavailable
from akash_ext.rates import TokenBucket, backoff
from akash_ext.sources.chain import messages
from akash_ext.sources.chain.queries import MarketEvent, Queries, checked_order, number, price
from akash_ext.sources.chain.rpc import RateLimited, Rpc
from akash_ext.sources.provider.workload import ChainSettings
from akash_ext.sources.world import World
from akash_ext.text import describe_crash

V = TypeVar("V")
_DAY_SECONDS = 86_400
_INSIDE_A_DAY, _OUTSIDE_A_DAY = 25_000, 3_000
_REQUESTS_PER_ROUND = 4
_ROUNDS_PER_ACCOUNT = 5
# Blocks leave this many requests unused, so that the account need not wait for them.
_RESERVE = 40
_MOST_BURST = 300
_SINGLE_QUERIES = 10
_ORDERS_KEPT = 200
_LONGEST_PAUSE_SECONDS = 3600
_STATES: dict[int, ChainLeaseState] = {
    1: "active",
    2: "insufficient_funds",
    3: "closed",
    4: "reclaiming",
}
_MODEL = re.compile(r"vendor/[^/]+/model/([a-z0-9-]{1,24})(?:/|$)")


class _Winner(NamedTuple):
    provider: str
    price: Coin
    height: int


class ChainPoller:
    def __init__(
        self,
        rpc: Rpc,
        settings: ChainSettings,
        config: ChainConfig,
        world: World,
        wait: Callable[[float], bool],
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        """`wait` sleeps for so many seconds, or returns true if the poller is to stop."""
        self._rpc, self._settings, self._config, self._world = rpc, settings, config, world
        self._wait, self._monotonic = wait, monotonic
        a_day = config.requests_per_day or (_INSIDE_A_DAY if rpc.is_in_cluster else _OUTSIDE_A_DAY)
        self._period = _REQUESTS_PER_ROUND * _DAY_SECONDS / a_day
        # Every 9 minutes inside the cluster, and every 38 outside.
        self._rounds_per_listing = 40 if rpc.is_in_cluster else 20
        burst = min(a_day // 40, _MOST_BURST)
        self._allowance = TokenBucket((a_day - burst) / _DAY_SECONDS, burst, monotonic)
        self._queries = Queries(rpc, self._spend)
        self._chain = Chain(
            is_providers_node=settings.is_providers_node,
            provider=settings.address,
            withdrawal_period=settings.withdrawal_period,
        )
        self._rounds = self._refusals = self._block_read = 0
        self._listing_round = self._account_round = 0
        """The rounds from which these reads are due."""
        self._block_time = world.clock()
        self._orders: dict[str, ChainOrder] = {}
        self._leases: dict[str, ChainLease] = {}
        self._asked_in_round: dict[str, int] = {}
        self._winners: dict[str, _Winner] = {}
        """The leased orders whose result still lacks our bid's price."""
        self._results: dict[str, BidResult | None] = {}

    def poll(self) -> float:
        """Reads and publishes one round. Returns the seconds until the next."""
        problem, pause = None, self._period
        self._rounds += 1
        try:
            self._read()
            self._refusals = 0
        except RateLimited as error:
            self._refusals += 1
            pause = backoff(self._refusals, first=2 * pause, longest=_LONGEST_PAUSE_SECONDS)
            problem, pause = str(error), max(pause, min(error.seconds, _LONGEST_PAUSE_SECONDS))
        except (Unavailable, InputError) as error:
            problem = str(error)
        except Exception as error:
            # A crash would start a new poller, with a new allowance of requests.
            problem = f"a bug in akash-ext: {self._rpc.fit_to_show(describe_crash(error))}"
        chain = replace(
            self._chain,
            leases=dict(self._leases),
            orders=tuple(self._orders.values()),
            results=tuple(filter(None, self._results.values())),
        )
        with self._world.lock:
            self._world.set_source("chain", "unknown" if problem else "ok", problem)
            self._world.update(chain=chain)
        return pause

    def _spend(self) -> None:
        while not self._allowance.take():
            if self._wait(max(self._allowance.seconds_until(), 0.001)):
                raise Unavailable("reading was stopped")

    def _has_spare_requests(self, count: int = 1) -> bool:
        return not self._allowance.seconds_until(_RESERVE + count)

    def _read(self) -> None:
        self._read_status()
        with self._world.lock:
            namespaces = [id for id in self._world.leases.live().values() if id]
        provider = self._chain.provider or next((id.provider for id in namespaces), None)
        self._chain = replace(self._chain, provider=provider)
        if provider and self._rounds >= self._listing_round:
            self._list_leases(provider)
            expiry = self._queries.certificate_expiry(provider)
            self._chain = replace(self._chain, certificate_expires_at=expiry)
            self._listing_round = self._rounds + self._rounds_per_listing
        if provider and self._rounds >= self._account_round:
            deployed = {str(id) for id in namespaces if id.provider == provider}
            self._read_doubtful_leases(provider, deployed)
            balances, deposit = self._queries.balances(provider), self._settings.bid_deposit
            self._chain = replace(
                self._chain, wallet=Wallet(balances=balances, bid_deposit=deposit)
            )
            self._account_round = self._rounds + _ROUNDS_PER_ACCOUNT
        self._read_blocks()
        if provider:
            self._read_results(provider)

    def _read_status(self) -> None:
        self._chain = replace(self._chain, is_behind=False)
        status = self._queries.status()
        sync, expected = status.sync_info, self._settings.chain_id
        if expected and status.node_info.network != expected:
            network = self._rpc.fit_to_show(status.node_info.network)
            raise Unavailable(f"it is on the chain {network}, and the provider on {expected}")
        block_time = real_time(sync.latest_block_time)
        lag = timedelta(seconds=self._config.max_lag_seconds)
        if sync.catching_up or not block_time or block_time < self._world.clock() - lag:
            self._chain = replace(self._chain, is_behind=True)
            if sync.catching_up or not block_time:
                raise Unavailable("it is catching up")
            raise Unavailable(f"its newest block is from {format_time(block_time)}")
        self._block_time = min(block_time, self._world.clock())
        self._chain = replace(self._chain, height=self._queries.height)

    def _time_of(self, height: int) -> datetime:
        blocks_ago = min(max(0, self._chain.height - height), 10**8)
        return self._block_time - blocks_ago * BLOCK_TIME

    def _list_leases(self, provider: str) -> None:
        bid_on, listed = self._orders_bid_on(), set()
        for reply in self._queries.open_leases():
            lease = reply.lease
            if lease.id.provider == provider:
                listed.add(self._note_lease(reply))
            elif lease.id.order in bid_on:
                winner = _Winner(lease.id.provider, price(lease.price), lease.created_at)
                self._note_winner(lease.id.order, winner)
        # Absence from the list proves nothing, so those that have left it are read singly.
        gone = [id for id, each in self._leases.items() if id not in listed and not each.is_closed]
        self._read_singly(gone, provider)

    def _read_doubtful_leases(self, provider: str, deployed: Collection[str]) -> None:
        """Reads the leases on which the cluster and our last reading of the chain disagree."""
        unknown = [id for id in deployed if id not in self._leases]
        undeployed = [
            id for id, e in self._leases.items() if id not in deployed and not e.is_closed
        ]
        self._read_singly([*unknown, *undeployed], provider)
        self._leases = {
            id: e for id, e in self._leases.items() if id in deployed or not e.is_closed
        }
        known = {*deployed, *self._leases}
        self._asked_in_round = {id: n for id, n in self._asked_in_round.items() if id in known}

    def _read_singly(self, ids: Iterable[str], provider: str) -> None:
        for id in sorted(ids, key=lambda id: self._asked_in_round.get(id, -1))[:_SINGLE_QUERIES]:
            self._asked_in_round[id] = self._rounds
            if reply := self._queries.lease(id, provider):
                self._note_lease(reply)

    def _note_lease(self, reply: messages.LeaseReply) -> str:
        lease, now = reply.lease, self._world.clock()
        if lease.state not in _STATES:
            raise InputError(f"a lease has the state {lease.state}, which this release lacks")
        id, withdrawn = checked_order(lease.id.order), number(reply.payment.state.withdrawn.amount)
        before = self._leases.get(id)
        is_same = before and before.withdrawn == withdrawn
        self._leases[id] = ChainLease(
            state=_STATES[lease.state],
            price=price(lease.price),
            read_at=now,
            withdrawn=int(withdrawn),
            withdrawn_since=before.withdrawn_since if before and is_same else now,
        )
        if not before and self._time_of(lease.created_at) > now - timedelta(days=1):
            self._note_winner(id, _Winner(lease.id.provider, price(lease.price), lease.created_at))
        return id

    def _read_blocks(self) -> None:
        # The height rises before the block's results are stored.
        newest = self._chain.height - 1
        count = 0
        while count < newest - self._block_read and self._has_spare_requests(count + 1):
            count += 1
        deadline = self._monotonic() + self._config.timeout_seconds
        # Newest first: if the node is slow or has pruned, the older blocks are left out.
        read: list[tuple[int, list[MarketEvent]]] = []
        self._block_read = newest
        for height in range(newest, max(newest - count, self._queries.earliest_height - 1), -1):
            read.append((height, list(self._queries.market_events(height))))
            if self._monotonic() > deadline:
                break
        for height, events in reversed(read):
            for event in events:
                self._note_event(event, height)

    def _note_event(self, event: MarketEvent, height: int) -> None:
        id, is_ours = event.order, event.provider == self._chain.provider
        order = self._orders.get(id, ChainOrder(id=id))
        if event.kind == "OrderCreated":
            order = replace(order, created_at=self._time_of(height))
        elif event.kind in ("BidCreated", "LeaseCreated") and is_ours:
            order = replace(order, has_our_bid=True)
        elif event.kind == "BidClosed" and is_ours:
            # Nodes up to v2.0 announce no end of an order that has no lease, only of its bids.
            order = replace(order, has_our_bid=True, ended_at=self._world.clock())
        elif event.kind in ("OrderClosed", "LeaseCreated"):
            order = replace(order, ended_at=order.ended_at or self._world.clock())
        _keep(self._orders, id, order)
        if event.kind == "LeaseCreated" and event.price and id in self._orders_bid_on():
            self._note_winner(id, _Winner(event.provider, event.price, height))

    def _orders_bid_on(self) -> set[str | None]:
        """Returns the orders with our bid. The provider's log adds those in unsampled blocks."""
        logged = {order.id for order in self._world.cluster.orders if order.bid_at}
        return logged | {id for id, order in self._orders.items() if order.has_our_bid}

    def _note_winner(self, order: str, winner: _Winner) -> None:
        if order not in self._results:
            _keep(self._winners, order, winner)

    def _read_results(self, provider: str) -> None:
        for order, winner in list(self._winners.items())[:_SINGLE_QUERIES]:
            del self._winners[order]
            bid = self._queries.bid(order, provider)
            _keep(self._results, order, self._result(order, bid, winner) if bid else None)

    def _result(self, order: str, bid: messages.Bid, winner: _Winner) -> BidResult:
        return BidResult(
            order=order,
            height=winner.height,
            at=self._time_of(winner.height),
            won=winner.provider == self._chain.provider,
            our_price=price(bid.price),
            winning_price=winner.price,
            gpus=sum(int(number(o.resources.gpu.units.digits)) * o.count for o in bid.offers),
            gpu_model=_gpu_model(bid),
        )


def _gpu_model(bid: messages.Bid) -> str | None:
    gpus = [offer.resources.gpu for offer in bid.offers if number(offer.resources.gpu.units.digits)]
    found = (_MODEL.match(attribute.key) for gpu in gpus for attribute in gpu.attributes)
    models = sorted({match[1] for match in found if match})
    return ("+".join(models[:3]) or "any") if gpus else None


def _keep(latest: dict[str, V], key: str, value: V) -> None:
    latest[key] = value
    if len(latest) > _ORDERS_KEPT:
        del latest[next(iter(latest))]
