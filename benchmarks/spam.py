"""The share of honest orders that get a bid while spam orders the whole cluster every 5 s.

A real control plane with two nodes of 8 GPUs, the stand-in provider, and the shipped wrapper in
front of a price script. The spammer orders every GPU that `/status` offers and never accepts or
closes, so a bid on it holds for the rest of the run (the bid timeout is 5 minutes). It is one
address, or a fresh one each time. Honest orders are for 1 GPU, arrive at random five times a
second, and are lost to another provider half a second later. They alternate between an owner who
has a lease here and newcomers. The spammer goes first. "Screened" is `newcomer_share = 0.5`;
the defaults refuse none of this spam. Runs that no bid can change are kept short.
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
SET_UPS = {"without akash-ext": None, "defaults": {}, "screened": {"newcomer_share": 0.5}}


def run(quick: bool) -> list[Figure]:
    figures = []
    with ControlPlane() as plane:
        for spammers in ("one address", "fresh addresses"):
            for name, rules in SET_UPS.items():
                seconds = (6 if quick else 30) if rules else (2 if quick else 6)
                with Rig(plane) as rig:
                    counts = _trade(_provider(rig, rules), seconds, spammers == "fresh addresses")
                figures += _figures(f"spam from {spammers}, {name}", counts, 95 if rules else None)
    return figures


def _figures(name: str, counts: Counter, target: float | None) -> list[Figure]:
    def share(who):
        return 100 * counts[who, True] / (counts[who, True] + counts[who, False])

    spam = counts["spam", True] + counts["spam", False]
    return [
        Figure(f"{name}: returning tenants served", share("returning"), "%", at_least=target),
        Figure(f"{name}: newcomers served", share("new"), "%"),
        Figure(f"{name}: bids on spam", counts["spam", True], f"of {spam}"),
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
        count = max(1, provider.available("gpu")) if who == "spam" else 1
        order = provider.order(owner, gpu=1, count=count)
        got_bid = order.state == "open"
        if got_bid and who != "spam":
            time.sleep(HONEST_HOLD_SECONDS)
            order.lose()
        return who, got_bid

    placed, began = [], time.monotonic()
    with ThreadPoolExecutor(16) as pool:
        for at, who, owner in _timetable(seconds, fresh):
            time.sleep(max(0, began + at - time.monotonic()))
            placed.append(pool.submit(place, who, owner))
    return Counter(each.result() for each in placed)


def _timetable(seconds: float, fresh: bool) -> list[tuple[float, str, str]]:
    pick = random.Random(1)
    spam = [
        (at, "spam", f"akash1spam{at if fresh else ''}") for at in range(0, seconds, SPAM_SECONDS)
    ]
    honest = [
        (pick.uniform(0, seconds), *(("new", f"akash1new{n}") if n % 2 else ("returning", OWNER)))
        for n in range(seconds * HONEST_PER_SECOND)
    ]
    return sorted(spam + honest)
