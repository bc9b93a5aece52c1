"""A stand-in for a CometBFT RPC node of the Akash chain. `tests/records/chain/` has real replies.

node = rig.enter(RpcNode())
node.balance = 0; node.lease(order, state="closed"); node.emit("OrderCreated", order)
node.fault = lambda exchange: exchange.reply(b"", 429)
"""

import base64
import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from akash_ext.sources.chain import messages as m

from .web import Server

PROVIDER, RIVAL = f"akash1{'p' * 38}", f"akash1{'r' * 38}"
_STATES = {"active": 1, "insufficient_funds": 2, "closed": 3, "reclaiming": 4}


class RpcNode:
    def __init__(self, clock=lambda: datetime.now(UTC), block_seconds=0.1, version=1):
        self.requests = []
        """Each as its method and parameters."""
        self.balance, self.certificates, self.lag, self.fault = 10**9, [], timedelta(0), None
        self._clock, self._began, self._block_seconds = clock, clock(), block_seconds
        self._version = version
        self._events, self._leases, self._bids = defaultdict(list), {}, {}
        self._server = Server(self._serve)
        self.url, self.close = self._server.url, self._server.close

    @property
    def height(self):
        return 1000 + int((self._clock() - self._began).total_seconds() / self._block_seconds)

    def emit(self, kind, order, provider="", price=None):
        owner, dseq, gseq, oseq = order.split("/")
        id = {"owner": owner, "dseq": dseq, "gseq": int(gseq), "oseq": int(oseq)}
        values = {"id": id | ({"provider": provider} if provider else {})}
        if price:
            values["price"] = {"denom": "uakt", "amount": f"{price:.18f}"}
        attributes = [{"key": key, "value": json.dumps(value)} for key, value in values.items()]
        event = {"type": f"akash.market.v1.Event{kind}", "attributes": attributes}
        self._events[self.height].append(event)

    def bid(self, order, price, model="a100"):
        gpu = m.Gpu(m.Units("1"), (m.Attribute(f"vendor/nvidia/model/{model}"),))
        self._bids[order] = m.Bid(_price(price), (m.Offer(m.Resources(gpu), 1),))
        self.emit("BidCreated", order, PROVIDER, price)

    def lease(self, order, provider=PROVIDER, state="active", price=100, withdrawn=0):
        owner, *numbers = order.split("/")
        if order not in self._leases:
            self.emit("LeaseCreated", order, provider, price)
        id = m.Id(owner, *map(int, numbers), provider)
        self._leases[order] = m.LeaseReply(
            m.Lease(id, _STATES.get(state, state), _price(price), self.height),
            m.Payment(m.PaymentState(m.Amount("uakt", str(withdrawn)))),
        )

    def answer(self, method, parameters):
        self.requests.append((method, parameters))
        if method == "status":
            sync = {
                "latest_block_height": str(self.height),
                "latest_block_time": (self._clock() - self.lag).isoformat(),
                "earliest_block_height": "1",
                "catching_up": False,
            }
            return {"node_info": {"network": "akashnet-2"}, "sync_info": sync}
        if method == "block_results":
            events = self._events.get(int(parameters["height"]))
            return {"txs_results": events and [{"code": 0, "events": events}]}
        name = parameters["path"].strip('"').rpartition("/")[2]
        reply = self._query(name, bytes.fromhex(parameters["data"][2:]))
        response = {"code": 6, "log": reply, "height": str(self.height)}
        if not isinstance(reply, str):
            response |= {"code": 0, "log": "", "value": base64.b64encode(m.encode(reply)).decode()}
        return {"response": response}

    def _query(self, name, data):
        if name == "SpendableBalances":
            coins = (m.Amount("uakt", str(self.balance)),) if self.balance else ()
            return m.BalancesReply(coins)
        if name == "Certificates":
            certificates = map(m.Certificate, self.certificates)
            return m.CertificatesReply(tuple(map(m.CertificateReply, certificates)))
        if name == "Leases":
            return self._page(m.decode(data, m.LeasesRequest))
        order = m.decode(data, m.ById).id.order
        if name == "Lease":
            return self._leases.get(order, "invalid lease: lease not found: unknown request")
        bid = self._bids.get(order)
        return m.BidReply(bid) if bid else "invalid bid: bid not found: unknown request"

    def _page(self, request):
        if request.filter.state == "reclaiming" and self._version < 2.1:
            return "rpc error: code = InvalidArgument desc = invalid state value: invalid request"
        state = _STATES[request.filter.state]
        leases = [each for each in self._leases.values() if each.lease.state == state]
        start = int(request.page.key or b"0")
        end = start + request.page.limit
        key = b"%d" % end if end < len(leases) else b""
        return m.LeasesReply(tuple(leases[start:end]), m.Page(key))

    def _serve(self, exchange):
        method = exchange.route.rpartition("/")[2]
        if self.fault:
            self.requests.append((method, exchange.query))
            self.fault(exchange)
        else:
            exchange.reply({"result": self.answer(method, exchange.query)})


def _price(amount):
    return m.Amount("uakt", str(round(amount * 10**6) * 10**12))
