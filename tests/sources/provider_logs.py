"""Made-up provider logs, in the stand-in provider's formats."""

import json
import random

from tests.rig.provider_log import log_line

ORDER, INVENTORY = "bidengine-order", "provider-cluster"
OWNER = "akash1" + "q" * 38
STYLES = {
    "v0.8": {"colour": False},
    "v0.10": {"colour": True},
    "json": {"format": "json"},
    "plain": {"format": "plain"},
}
ENDINGS = {
    "closed": "order closed",
    "lost": "lease lost",
    "timeout": "bid timeout, closing bid",
    "declined": "error calculating price",
}
RESOURCE = {
    "id": 1,
    "cpu": {"units": {"val": "4000"}},
    "memory": {"size": {"val": str(8 * 2**30)}},
    "storage": [{"name": "default", "size": {"val": str(2**30)}}],
    "gpu": {"units": {"val": "1"}},
    "endpoints": [{"kind": 1, "sequence_number": 0}],
}


class Log:
    def __init__(self, *, colour=False, format=None, debug=True):
        self.style, self.debug = {"colour": colour, "format": format}, debug
        self.lines = []

    @property
    def text(self):
        return "".join(f"{line}\n" for line in self.lines).encode()

    def say(self, message, module=ORDER, level="I", **fields):
        if self.debug or level != "D":
            self.lines.append(log_line(level, message, module, fields, **self.style))

    def decline(self, order):
        self.say("order detected", "bidengine-service", order=f"order/{order}")
        self.say("group fetched", order=order)
        self.say("unable to fulfill: incompatible provider attributes", level="D", order=order)
        self.say("declined to bid", level="D", order=order)
        self.say("shutting down", order=order)

    def reserve(self, order, resource=RESOURCE):
        resources = json.dumps([{"resource": resource, "count": 2}], separators=(",", ":"))
        self.say("order detected", "bidengine-service", order=f"order/{order}")
        self.say("group fetched", order=order)
        self.say("requesting reservation", order=order)
        self.say(f"reservation requested. order={order}, resources={resources}", INVENTORY, "D")
        self.say("Reservation fulfilled", order=order)

    def bid(self, order):
        self.say("submitting fulfillment", level="D", order=order, price="9.038uakt")
        self.say("bid complete", order=order)

    def end(self, order, outcome):
        self.say(ENDINGS.get(outcome, "lease won"), order=order)
        self.say("shutting down", order=order)
        if outcome != "won":
            self.say("unreserving reservation", level="D", order=order)
            self.release(order)

    def release(self, order):
        self.say("unreserving capacity", INVENTORY, "D", order=order)
        self.say("attempting to removing reservation", INVENTORY, order=order)
        self.say("removing reservation", INVENTORY, order=order)
        self.say("unreserve capacity complete", INVENTORY, order=order)

    def restart(self):
        self.say("starting with existing reservations", INVENTORY, qty="0")

    def chatter(self, checks):
        """A snapshot of eight nodes, and the lease monitor's checks."""
        size = {"cpu": 102000, "gpu": 8, "memory": 2**39, "storage_ephemeral": 2**41}
        nodes = [{"name": f"node{n}", "allocatable": size, "available": size} for n in range(8)]
        dump = json.dumps({"nodes": nodes}, separators=(",", ":"))
        self.say(f"cluster resources dump={dump}", INVENTORY, "D")
        for number in range(checks):
            lease = f"{OWNER}/{9_000_000 + number}/1/1/akash1{'p' * 38}"
            self.say("running check", INVENTORY, "D", lease=lease, attempt="1")
            self.say("check result", INVENTORY, "D", lease=lease, ok="true", attempt="1")


def busy_log(orders, *, checks=10, win_share=0.05, **style):
    """Every other order is bid on and ends ten bids later. A lease lasts for 200 more bids."""
    log, pick, bids, leases = Log(**style), random.Random(1), [], {}
    for number in range(orders):
        order = f"{OWNER}/{20_000_000 + number}/1/1"
        if checks:
            log.chatter(checks)
        if number % 2:
            log.decline(order)
            continue
        log.reserve(order)
        log.bid(order)
        bids.append(order)
        if len(bids) > 10:
            outcome = "won" if pick.random() < win_share else pick.choice(list(ENDINGS))
            log.end(ended := bids.pop(0), outcome)
            if outcome == "won":
                leases[number + 400] = ended
        if number in leases:
            log.release(leases.pop(number))
    return log, bids, list(leases.values())
