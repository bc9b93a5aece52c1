"""Rules for the bid screen do nothing until the price script's wrapper asks."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import Cluster, Finding, Memory, Remember, Result

_KEEP = timedelta(days=30)


def unused_screen(cluster: Cluster, memory: Memory) -> Iterator[Result]:
    """For a screen that has been configured. The running host remembers, and `check` tells."""
    if cluster.bids:
        yield Remember("asked", True, _KEEP)
    if not cluster.one_pass or not cluster.knows("state") or memory.get("asked"):
        return
    has_bid = any(order.bid_at for order in cluster.orders)
    yield Finding(
        code="bid-screen-unused",
        severity="warning" if has_bid else "info",
        message="The bid screen has rules, but the price script has not been heard to ask it"
        + (", although the provider bids." if has_bid else " yet."),
        advice="Put the wrapper in front of your price script: scripts/install-bid-screen "
        "YOUR_SCRIPT. If it is there, check that the provider's pod reaches our port 8470.",
        sources=("state",),
    )
