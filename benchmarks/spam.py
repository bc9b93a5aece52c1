"""The share of honest orders that get a bid while spam orders the whole cluster every 5 s.

A real control plane with two nodes of 8 GPUs, the stand-in provider, and the shipped wrapper in
front of a price script. The spammer goes first, orders every GPU that `/status` offers, and never
accepts. It is one address, or a fresh one each time. A bid on spam times out after 12 s, in place
of 5 minutes. Honest orders are for 1 GPU, arrive at random five times a second, and are lost to
another provider half a second later. They alternate between an owner who has a lease here and
newcomers. Orders count from a second after the first bid has timed out, for 30 s.
"""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.figures import Figure
from tests.rig import OWNER, ControlPlane, Rig, free_port

WRAPPER = Path(__file__).parents[1] / "examples/screened-price-script.sh"
SPAM_SECONDS, HONEST_PER_SECOND, HONEST_HOLD_SECONDS = 5, 5, 0.5
BID_SECONDS = 12
SET_UPS = {"without akash-ext": None, "turned off": {"tighten_on_spam": False}, "defaults": {}}


def run(quick: bool) -> list[Figure]:
    figures = []
    with ControlPlane() as plane:
        for name, rules in SET_UPS.items():
            for spammers in ("fresh addresses", "one address")[: 2 if rules == {} else 1]:
                with Rig(plane) as rig:
                    provider, seconds = _provider(rig, rules), BID_SECONDS + (7 if quick else 31)
                    counts = _trade(provider, seconds, spammers == "fresh addresses")
                target = 95 if rules == {} else None
                figures += _figures(f"spam from {spammers}, {name}", counts, target)
    return figures


def _figures(name: str, counts: Counter, target: float | None) -> list[Figure]:
    def share(who):
        return 100 * counts[who, True] / (counts[who, True] + counts[who, False])

    spam = counts["spam", True] + counts["spam", False]
    return [
        Figure(f"{name}: returning tenants served", share("returning"), "%", at_least=target),
        Figure(f"{name}: newcomers served", share("new"), "%"),
        Figure(
            f"{name}: the first order, for everything, got its bid",
            counts["first", True],
            "",
            at_least=1,
        ),
        Figure(f"{name}: later bids on spam", counts["spam", True], f"of {spam}"),
    ]


def _provider(rig, rules):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    rig.add_lease(owner=OWNER)
    script = rig.folder / "price_script.sh"
    script.write_text(WRAPPER.read_text() + "echo 1.5\n")
    script.chmod(0o755)
    provider = rig.start_provider(price_script=script)
    url = f"http://127.0.0.1:{free_port()}"
    if rules is not None:
        url = rig.start_product({"plugins": {"reservation-release": rules}}).url
    provider.script_environment = {"AKASH_EXT_URL": url}
    return provider


def _trade(provider, seconds: float, fresh: bool) -> Counter:
    def place(who: str, owner: str) -> tuple[str, bool]:
        count = max(1, provider.available("gpu")) if who in ("first", "spam") else 1
        order = provider.order(owner, gpu=1, count=count)
        got_bid = order.state == "open"
        if got_bid and who in ("first", "spam"):
            time.sleep(BID_SECONDS)
            order.time_out()
        elif got_bid:
            time.sleep(HONEST_HOLD_SECONDS)
            order.lose()
        return who, got_bid

    placed, began = [], time.monotonic()
    with ThreadPoolExecutor(32) as pool:
        for at, who, owner in _timetable(seconds, fresh):
            time.sleep(max(0, began + at - time.monotonic()))
            placed.append((at, pool.submit(place, who if at else "first", owner)))
    return Counter(each.result() for at, each in placed if not 0 < at <= BID_SECONDS + 1)


def _timetable(seconds: float, fresh: bool) -> list[tuple[float, str, str]]:
    pick = random.Random(1)
    spam = [
        (at, "spam", f"akash1spam{at if fresh else ''}") for at in range(0, seconds, SPAM_SECONDS)
    ]
    honest = [
        (pick.uniform(1, seconds), *(("new", f"akash1new{n}") if n % 2 else ("returning", OWNER)))
        for n in range(seconds * HONEST_PER_SECOND)
    ]
    return sorted(spam + honest)
