"""The hooks. On a live cluster they say nothing."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from akash_ext import Cluster, Lease, Result, hookimpl
from akash_ext_saved_output import errors, gpus, pods


class SavedOutput(Struct, frozen=True, kw_only=True):
    @hookimpl
    def cluster_health(self, cluster: Cluster, now: datetime) -> Iterator[Result]:
        if paste := cluster.paste:
            yield from errors.logged_errors(paste, cluster)
            yield from errors.declined_orders(cluster)
            yield from gpus.withdrawn_cards(paste)
            yield from gpus.cards_not_on_offer(cluster)
            yield from pods.short_services(paste)
            yield from pods.system_pods(paste, cluster, now)

    @hookimpl
    def pod_status(self, lease: Lease, cluster: Cluster, now: datetime) -> Iterator[Result]:
        if cluster.paste:
            yield from pods.unexplained_pods(lease, now)
