"""The queries that akash-ext sends to the RPC node.

A query holds the lock under which the node executes blocks, so a slow one stalls the provider.
Hence each reads one record or one page of open ones, and none walks an account's history.
"""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from cryptography import x509
from msgspec import Struct

from akash_ext.api.chain_facts import Coin
from akash_ext.errors import InputError, Unavailable
from akash_ext.sources.chain import messages
from akash_ext.sources.chain.messages import Id, M, Message, Page
from akash_ext.sources.chain.rpc import Rpc, T
from akash_ext.sources.decoding import Time, decode_shape

_MARKET = "akash.market.v1beta5.Query"
_EVENT = "akash.market.v1.Event"
_EVENTS = ("OrderCreated", "OrderClosed", "BidCreated", "BidClosed", "LeaseCreated")
_PAGE_SIZE, _MOST_PAGES = 200, 25
# One address may lead to several nodes, at different heights.
_MOST_BLOCKS_BEHIND = 20
_NUMBER = re.compile(r"[0-9]{1,60}(\.[0-9]{1,18})?")
_DENOM = re.compile(r"[\w/:.-]{1,128}", re.ASCII)
_ORDER = re.compile(r"[a-z0-9]{1,90}(/[0-9]{1,20}){3}")


class SyncInfo(Struct):
    latest_block_height: str
    latest_block_time: Time
    earliest_block_height: str
    catching_up: bool


class _NodeInfo(Struct):
    network: str


class Status(Struct):
    node_info: _NodeInfo
    sync_info: SyncInfo


class _Attribute(Struct):
    key: str | None = None
    value: str | None = None


class _Event(Struct):
    type: str = ""
    attributes: list[_Attribute] | None = None


class _Transaction(Struct):
    code: int = 0
    events: list[_Event] | None = None


class _BlockResults(Struct):
    txs_results: list[_Transaction] | None
    finalize_block_events: list[_Event] | None = None


class _EventId(Struct):
    owner: str
    dseq: str
    gseq: int
    oseq: int
    provider: str = ""


class _Response(Struct):
    code: int
    height: str
    log: str = ""
    value: bytes | None = None


class _QueryResult(Struct):
    response: _Response


class MarketEvent(NamedTuple):
    kind: str
    order: str
    provider: str
    price: Coin | None


class Queries:
    def __init__(self, rpc: Rpc, before_request: Callable[[], None]) -> None:
        self.earliest_height = self.height = 0
        """The oldest and the newest block that the node has, by the latest `status`."""
        self._rpc, self._before_request = rpc, before_request
        self._answered_at_height = "0"

    def status(self) -> Status:
        status = self._call("status", {}, Status)
        self.height = int(number(status.sync_info.latest_block_height))
        self.earliest_height = int(number(status.sync_info.earliest_block_height))
        return status

    def market_events(self, height: int) -> Iterator[MarketEvent]:
        block = self._call("block_results", {"height": str(height)}, _BlockResults)
        done = (each for each in block.txs_results or () if not each.code)
        events = [event for transaction in done for event in transaction.events or ()]
        for event in (*events, *(block.finalize_block_events or ())):
            if event.type.startswith(_EVENT) and event.type.removeprefix(_EVENT) in _EVENTS:
                yield _market_event(event)

    def open_leases(self) -> Iterator[messages.LeaseReply]:
        """Yields all providers' open leases, since a filter by provider would walk its history."""
        yield from self._leases("active")
        # Nodes before v2.1 refuse this state as invalid.
        yield from self._leases("reclaiming", empty_on="invalid state value")

    def lease(self, order: str, provider: str) -> messages.LeaseReply | None:
        data = self._query(f"{_MARKET}/Lease", _by_id(order, provider), empty_on="not found")
        return messages.decode(data, messages.LeaseReply) if data else None

    def bid(self, order: str, provider: str) -> messages.Bid | None:
        data = self._query(f"{_MARKET}/Bid", _by_id(order, provider), empty_on="not found")
        return messages.decode(data, messages.BidReply).bid if data else None

    def balances(self, address: str) -> dict[str, int]:
        path = "cosmos.bank.v1beta1.Query/SpendableBalances"
        reply = self._ask(path, messages.BalancesRequest(address), messages.BalancesReply)
        return {each.denom: int(each.amount) for each in map(coin, reply.balances)}

    def certificate_expiry(self, address: str) -> datetime | None:
        """Returns the latest expiry among the provider's newest certificates."""
        # On the chain, `valid` only means unrevoked. Serial numbers rise with time.
        newest = Page(limit=10, reverse=True)
        request = messages.CertificatesRequest(messages.CertificateFilter(address, "valid"), newest)
        reply = self._ask("akash.cert.v1.Query/Certificates", request, messages.CertificatesReply)
        pems = (each.certificate.pem for each in reply.certificates)
        try:
            expiries = [x509.load_pem_x509_certificate(pem).not_valid_after_utc for pem in pems]
        except (ValueError, x509.InvalidVersion):
            raise InputError("not a valid certificate of the provider") from None
        return max(expiries, default=None)

    def _leases(self, state: str, empty_on: str = "") -> Iterator[messages.LeaseReply]:
        key, height = b"", "0"
        for _ in range(_MOST_PAGES):
            request = messages.LeasesRequest(messages.LeaseFilter(state), Page(key, _PAGE_SIZE))
            data = self._query(f"{_MARKET}/Leases", request, height, empty_on)
            reply = messages.decode(data, messages.LeasesReply)
            key, height = reply.page.key, self._answered_at_height
            yield from reply.leases
            if not key:
                return

    def _ask(self, path: str, request: Message, shape: type[M]) -> M:
        return messages.decode(self._query(path, request), shape)

    def _query(self, path: str, request: Message, height: str = "0", empty_on: str = "") -> bytes:
        """Sends an ABCI query at `height`, where 0 is the newest block.

        `empty_on` is the text of an error that means "no record". The error code is ambiguous: a
        missing record and an unknown query both have code 6.
        """
        data = f"0x{messages.encode(request).hex()}"
        parameters = {"path": f'"/{path}"', "data": data, "height": height}
        response = self._call("abci_query", parameters, _QueryResult).response
        if response.code and empty_on and empty_on in response.log:
            return b""
        if response.code:
            raise Unavailable(f"{path} failed: {self._rpc.fit_to_show(response.log)}")
        if number(response.height) < self.height - _MOST_BLOCKS_BEHIND:
            raise Unavailable("it answered a query from an old block")
        self._answered_at_height = response.height
        return response.value or b""

    def _call(self, method: str, parameters: dict[str, str], shape: type[T]) -> T:
        self._before_request()
        return self._rpc.call(method, parameters, shape)


def number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise InputError("not a valid reply: a number is malformed")
    return float(text)


def coin(amount: messages.Amount) -> Coin:
    if not _DENOM.fullmatch(amount.denom):
        raise InputError("not a valid reply: a denomination is malformed")
    return Coin(number(amount.amount), amount.denom)


def price(amount: messages.Amount) -> Coin:
    """Decodes a price from protobuf, which unlike an event scales a decimal by 10**18."""
    return Coin(round(coin(amount).amount / 1e18, 9), amount.denom)


def checked_order(order: str) -> str:
    """Validates an order's id, since it goes into commands that findings suggest."""
    if not _ORDER.fullmatch(order) or any(int(part) >= 2**64 for part in order.split("/")[1:]):
        raise InputError("not a valid reply: an order's id is malformed")
    return order


def _by_id(order: str, provider: str) -> messages.ById:
    owner, dseq, gseq, oseq = checked_order(order).split("/")
    return messages.ById(Id(owner, int(dseq), int(gseq), int(oseq), provider))


def _market_event(event: _Event) -> MarketEvent:
    values = {each.key: (each.value or "").encode() for each in event.attributes or ()}
    id = decode_shape(values.get("id", b""), _EventId, "market event")
    amount = values.get("price")
    return MarketEvent(
        kind=event.type.removeprefix(_EVENT),
        order=checked_order(f"{id.owner}/{id.dseq}/{id.gseq}/{id.oseq}"),
        provider=id.provider,
        price=coin(decode_shape(amount, messages.Amount, "market event")) if amount else None,
    )
