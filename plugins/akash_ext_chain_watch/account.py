"""Findings about the provider's wallet and certificate."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext import Chain, Cluster, Coin, Finding, Impact, Severity, Wallet, counted, format_time

# 1,000,000 gas at the chart's price, which is more than a bid uses.
_GAS_UAKT = 25_000
_RENEWABLE_WITHIN = timedelta(days=7)
# The chart restarts the provider an hour before the expiry, which renews the certificate.
_OVERDUE_WITHIN = timedelta(minutes=30)


def restart_command(cluster: Cluster) -> str:
    namespace, name = cluster.provider_namespace, cluster.provider_name
    return f"kubectl -n {namespace} rollout restart statefulset/{name}"


def low_wallet(chain: Chain, wallet: Wallet, wanted: int, delay: timedelta) -> Iterator[Finding]:
    per_bid = Counter({"uakt": _GAS_UAKT})
    per_bid[wallet.bid_deposit.denom] += int(wallet.bid_deposit.amount)
    bids, denom = min((wallet.balances.get(d, 0) // cost, d) for d, cost in per_bid.items())
    if bids >= wanted:
        return
    balance = wallet.balances.get(denom, 0)
    enough = f"enough for {counted(bids, 'bid')}" if bids else "too little for a bid"
    yield Finding(
        code="wallet-low",
        title="The wallet will soon be unable to bid"
        if bids
        else "The wallet cannot pay for a bid",
        severity="warning" if bids else "critical",
        message=f"The provider's wallet has {Coin(balance, denom)} to spend, {enough}. "
        f"Each takes a deposit of {wallet.bid_deposit}, and gas in AKT.",
        advice=f"Send at least {Coin(2 * wanted * per_bid[denom] - balance, denom)} to "
        f"{chain.provider} from another wallet. A transaction that is signed with the provider's "
        "own key can make its next bids fail.",
        details={"balance": balance, "denom": denom, "bids": bids},
        impact=Impact(blocks_bids=not bids),
        sources=("chain",),
        # Open bids lock their deposits for a few minutes.
        confirm_after=delay,
    )


def expiring_certificate(chain: Chain, cluster: Cluster, now: datetime) -> Iterator[Finding]:
    expiry = chain.certificate_expires_at
    if expiry and expiry - now > _RENEWABLE_WITHIN:
        return
    severity: Severity = "info" if expiry and expiry - now > _OVERDUE_WITHIN else "critical"
    message = "The provider has no valid certificate on the chain."
    if expiry:
        verb = "expires" if expiry > now else "expired"
        message = f"The provider's certificate {verb} at {format_time(expiry)}."
    yield Finding(
        code="certificate-expiring",
        title="The provider needs a new certificate",
        severity=severity,
        message=f"{message} Tenants who check it cannot send a manifest without one.",
        advice=f"Run `{restart_command(cluster)}`. The chart publishes a new certificate when the "
        "provider starts, if the wallet can pay the gas.",
        details={"expires_at": expiry and format_time(expiry)},
        sources=("chain",),
    )
