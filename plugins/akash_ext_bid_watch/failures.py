"""Bids that fail for a reason that is the provider's, each with its cure."""

import re
from collections.abc import Iterator

from akash_ext import Bidding, Finding, Memory, Remember, Result, Severity

_FAULTS = {
    "wallet-empty": (
        "the wallet is empty",
        "Send AKT to the provider's address: each bid needs a deposit and gas.",
    ),
    "sequence-mismatch": (
        "the chain refuses the account's sequence number",
        "Stop whatever else signs with the provider's key, check that the RPC node is in sync, "
        "then restart the provider.",
    ),
    "fee-too-low": (
        "the fee or the gas is too low",
        "Raise the provider's gas price or gas adjustment.",
    ),
    "chain-unreachable": (
        "the chain's RPC node does not answer",
        "Check that the node runs and is in sync, or give the provider another.",
    ),
    "chain-error": (
        "the chain refuses the bids",
        "Check the provider's bid deposit, its registration and its version against the chain's.",
    ),
    "script-failed": (
        "the price script fails",
        "Run the script by hand in the provider's pod, and mend it.",
    ),
}
# These turn most orders away on any provider, so they say something only if nothing gets through.
_MAY_BE_MEANT = {
    "script-refused": (
        "the price script refuses each one",
        "If that is not meant, run the script by hand in the provider's pod.",
    ),
    "price-too-high": ("the price is above what tenants offer", "Check the price script's rates."),
    "attributes": (
        "none matches the provider's attributes",
        "Compare the attributes on chain with the hardware, GPU models above all, and check "
        "that an auditor has signed them.",
    ),
}
_ON_PURPOSE = re.compile(r"whitelist|rate is too low|not above zero|zero bid", re.IGNORECASE)
_KEY = "failing"
_SOURCES = ("provider-log",)


def failing_bids(
    bidding: Bidding, memory: Memory, failures: int, orders: int, pasted: bool
) -> Iterator[Result]:
    """Only a bid ends it: a log that starts afresh shows neither failures nor a cure."""
    found = next(_in_the_log(bidding, failures, orders, pasted), None)
    if not found and not bidding.bid and (known := memory.get(_KEY)):
        reason, severity = known
        found = _finding(bidding, reason, severity, *(_FAULTS | _MAY_BE_MEANT)[reason])
    yield from [found] if found else ()
    yield Remember(_KEY, found and [found.details["reason"], found.severity])


def _in_the_log(bidding: Bidding, failures: int, orders: int, pasted: bool) -> Iterator[Finding]:
    since = bidding.since_bid
    faults = [reason for reason in since if reason in _FAULTS]
    if sum(since[reason] for reason in faults) >= failures:
        yield _finding(bidding, faults[-1], "critical", *_FAULTS[faults[-1]])
    elif faults and pasted:
        yield _finding(bidding, faults[-1], "warning", *_FAULTS[faults[-1]])
    elif since.get("script-refused", 0) >= orders:
        meant = _ON_PURPOSE.search(bidding.latest["script-refused"].detail or "")
        severity: Severity = "info" if meant else "warning"
        yield _finding(bidding, "script-refused", severity, *_MAY_BE_MEANT["script-refused"])
    elif since.get("price-too-high", 0) >= orders:
        yield _finding(bidding, "price-too-high", "info", *_MAY_BE_MEANT["price-too-high"])
    elif since.get("attributes", 0) >= orders and since.keys() <= {"attributes", "order-gone"}:
        yield _finding(bidding, "attributes", "info", *_MAY_BE_MEANT["attributes"])


def _finding(bidding: Bidding, reason: str, severity: Severity, why: str, cure: str) -> Finding:
    total, latest = sum(bidding.since_bid.values()), bidding.latest.get(reason)
    said = f' The provider says: "{latest.detail}"' if latest and latest.detail else ""
    count = f"0 bids on {total:,} order{'s' * (total != 1)}" if total else "Still no bid"
    return Finding(
        code="bids-failing",
        severity=severity,
        message=f"{count}: {why}.{said}",
        advice=f"{cure} This ends with the next bid that is placed.",
        details={"reason": reason, "orders": total, "declined": dict(bidding.since_bid)},
        sources=_SOURCES,
    )
