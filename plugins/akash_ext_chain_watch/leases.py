"""Compares the provider's leases on the chain with the namespaces in the cluster.

Each finding covers all the leases that it applies to, so that one cause gives one alert. They are
remembered, because a new process needs several rounds to read many leases again.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from akash_ext import (
    Chain,
    Cluster,
    Finding,
    Memory,
    Remember,
    Result,
    Wake,
    bid_command,
    counted,
    listed,
    recall,
)
from akash_ext_chain_watch.account import restart_command

_SOURCES = ("chain", "kubernetes")
_MOST_NAMED = 10


def orphaned(
    chain: Chain, cluster: Cluster, memory: Memory, delay: timedelta, now: datetime
) -> Iterator[Result]:
    """Reports closed leases until their namespaces are gone, since a lease never reopens."""
    known = recall(memory, "orphaned", dict[str, datetime])
    since = {
        namespace: known.get(namespace, now)
        for id, namespace in _namespaces(chain, cluster).items()
        if namespace in known or (id in chain.leases and chain.leases[id].is_closed)
    }
    yield Remember("orphaned", since or None)
    yield from (Wake(at + delay) for at in since.values() if at + delay > now)
    namespaces = sorted(name for name, at in since.items() if cluster.one_pass or at + delay <= now)
    if not namespaces:
        return
    names = " ".join(namespaces[:_MOST_NAMED])
    ids = [str(cluster.leases[namespace]) for namespace in namespaces]
    yield Finding(
        code="lease-orphaned",
        title="A closed lease still has its workload",
        severity="warning",
        message=f"Closed on the chain, but still in the cluster and unpaid: {_named(ids)}.",
        advice=f"Run `kubectl -n lease delete manifest {names}` and `kubectl delete namespace "
        f"{names}`, which also deletes the tenant's volumes. A restart does not clean this up.",
        details={"leases": ids[:_MOST_NAMED], "namespaces": namespaces[:_MOST_NAMED]},
        sources=_SOURCES,
    )


def without_workload(
    chain: Chain, cluster: Cluster, memory: Memory, delay: timedelta, now: datetime
) -> Iterator[Result]:
    """Reports leases that the chain still has open `delay` after their namespace was missed."""
    if not cluster.knows("kubernetes"):
        return
    known = recall(memory, "undeployed", dict[str, datetime])
    deployed = _namespaces(chain, cluster)
    open_leases = {id: lease for id, lease in chain.leases.items() if not lease.is_closed}
    since = {id: known.get(id, now) for id in open_leases.keys() - deployed.keys()}
    yield Remember("undeployed", dict(sorted(since.items())) or None)
    ids = sorted(id for id, at in since.items() if open_leases[id].read_at >= at + delay)
    is_confirmed = bool(ids)
    if cluster.one_pass and not ids:
        ids = sorted(since)
    if not ids:
        return
    close = bid_command(cluster, "close", ids[0])
    caveat = "" if is_confirmed else " That is normal in the first minutes of a lease."
    yield Finding(
        code="lease-without-workload",
        title="An open lease has no workload",
        severity="warning" if is_confirmed else "info",
        message=f"Open on the chain, but without a namespace in the cluster: {_named(ids)}. "
        f"The tenant pays for nothing.{caveat}",
        advice=f"Ask the tenant to send the manifest again, or close the lease with `{close}`. "
        "If the lease has a reclamation window, the chain refuses that until reclamation has been "
        "started and has run out.",
        details={"leases": ids[:_MOST_NAMED]},
        sources=_SOURCES,
    )


def stalled_withdrawals(
    chain: Chain, cluster: Cluster, memory: Memory, delay: timedelta
) -> Iterator[Result]:
    """Reports leases with no withdrawal for two periods: a provider restart begins a new one."""
    known = recall(memory, "stalled", dict[str, int])
    period, stalled = chain.withdrawal_period, {}
    for id in sorted(_namespaces(chain, cluster).keys() & chain.leases.keys()):
        lease = chain.leases[id]
        unpaid = lease.read_at - lease.withdrawn_since
        is_late = unpaid > 2 * period + delay and lease.price.over(unpaid).amount >= 2
        if period and not lease.is_closed and (is_late or known.get(id) == lease.withdrawn):
            stalled[id] = lease.withdrawn
    if cluster.knows("kubernetes"):
        yield Remember("stalled", stalled or None)
    if stalled:
        yield Finding(
            code="withdrawals-stalled",
            title="The provider does not withdraw its earnings",
            severity="warning",
            message=f"Nothing was withdrawn for two withdrawal periods from {_named([*stalled])}. "
            "A lease whose escrow has run out is closed only by a withdrawal, and runs unpaid.",
            advice=f"Check that {chain.provider} has AKT for gas, then run "
            f"`{restart_command(cluster)}`. This ends with the next withdrawal.",
            details={"leases": [*stalled][:_MOST_NAMED]},
            sources=_SOURCES,
        )


def _namespaces(chain: Chain, cluster: Cluster) -> dict[str, str]:
    """Returns the namespaces of this provider's leases, by lease."""
    leases = cluster.leases.items()
    return {str(id): name for name, id in leases if id and id.provider == chain.provider}


def _named(ids: list[str]) -> str:
    return f"{counted(len(ids), 'lease')}, dseq {listed([id.split('/')[1] for id in ids])}"
