"""The plugin's settings and its hook."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct

from akash_ext import Cluster, Finding, Impact, Memory, Metric, Result, Seconds, hookimpl
from akash_ext_chain_watch import account, bid_engine, leases, prices

_Count = Annotated[int, Meta(ge=1, le=100)]


class ChainWatch(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    rpc_seconds: Seconds = 300
    confirm_seconds: Seconds = 600
    silent_orders: _Count = 5
    wallet_bids: _Count = 10
    lost_bids: _Count = 20
    lost_tenants: _Count = 5

    @hookimpl
    def cluster_health(self, cluster: Cluster, memory: Memory, now: datetime) -> Iterator[Result]:
        delay = timedelta(seconds=self.confirm_seconds)
        yield from _unhealthy_node(cluster, timedelta(seconds=self.rpc_seconds))
        yield from bid_engine.hanging_reservations(cluster, memory, delay, now)
        if not (chain := cluster.chain) or not cluster.knows("chain"):
            return
        yield Metric("height", chain.height)
        yield from bid_engine.ignored_orders(chain, cluster, memory, self.silent_orders, delay, now)
        if not chain.wallet:
            return
        yield from account.low_wallet(chain, chain.wallet, self.wallet_bids, delay)
        yield from account.expiring_certificate(chain, cluster, now)
        yield from leases.orphaned(chain, cluster, memory, delay, now)
        yield from leases.without_workload(chain, cluster, memory, delay, now)
        yield from leases.stalled_withdrawals(chain, cluster, memory, delay)
        yield from prices.losing(chain, memory, self.lost_bids, self.lost_tenants)
        for rate in chain.daily_earnings:
            yield Metric("daily_earnings", rate.amount, {"denom": rate.denom})
        for denom in dict.fromkeys(("uakt", chain.wallet.bid_deposit.denom)):
            yield Metric("balance", chain.wallet.balances.get(denom, 0), {"denom": denom})


def _unhealthy_node(cluster: Cluster, delay: timedelta) -> Iterator[Finding]:
    source, chain = cluster.sources.get("chain"), cluster.chain
    if not source or source.state != "unknown":
        return
    is_providers = chain is None or chain.is_providers_node
    # That we get no answer does not show that the provider gets none.
    blocks_bids = chain is not None and chain.is_providers_node and chain.is_behind
    whose = "The provider's RPC node" if is_providers else "The RPC node of chain.rpc_url"
    advice = "Repair that node, or set chain.rpc_url to another."
    if is_providers:
        advice = (
            "Repair the node, or set `node` in the provider's chart to another. Once it is in "
            f"sync, run `{account.restart_command(cluster)}`: the provider may not resubscribe "
            "by itself. If the node is healthy, check this machine's clock and its way to the "
            "node, or set chain.rpc_url."
        )
    yield Finding(
        code="rpc-unhealthy",
        title="The RPC node is down or behind",
        severity="critical" if blocks_bids else "warning",
        message=f"{whose} fails: {source.error}. Nothing on the chain is checked meanwhile.",
        advice=advice,
        impact=Impact(blocks_bids=blocks_bids),
        # The node's address comes from there. Before the first reading, the chain is unknown too.
        sources=() if chain else ("kubernetes", "provider-workload"),
        confirm_after=delay,
    )
