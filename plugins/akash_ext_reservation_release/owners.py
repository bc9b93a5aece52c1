"""Who counts as a returning tenant: whoever has had a lease here, which spam has not paid for."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import Cluster, Memory, Remember

MOST_REMEMBERED = 2000
_KEEP = timedelta(days=365)


def known(cluster: Cluster, memory: Memory) -> set[str]:
    return _with_leases(cluster).union(memory.get("owners", ()))


def remember_tenants(cluster: Cluster, memory: Memory) -> Iterator[Remember]:
    if not cluster.knows("kubernetes"):
        return
    owners, present = list(memory.get("owners", ())), _with_leases(cluster)
    if not present.issubset(owners):
        # Those with a lease go last, so the first to be forgotten left longest ago.
        owners = [*(owner for owner in owners if owner not in present), *sorted(present)]
    if owners:
        yield Remember("owners", owners[-MOST_REMEMBERED:], _KEEP)


def _with_leases(cluster: Cluster) -> set[str]:
    return {lease.owner for lease in cluster.leases.values() if lease}
