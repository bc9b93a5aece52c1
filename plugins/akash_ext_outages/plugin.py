"""The settings and the hooks."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from akash_ext import Cluster, Memory, Node, Result, Seconds, hookimpl
from akash_ext_outages.nodes import (
    node_down,
    node_pressure,
    node_under_maintenance,
    other_conditions,
)
from akash_ext_outages.releases import known_faults
from akash_ext_outages.services import services_down


class Outages(Struct, frozen=True, kw_only=True):
    node_seconds: Seconds = 10
    start_seconds: Seconds = 180

    @hookimpl
    def gpu_health(self, node: Node, cluster: Cluster) -> Iterator[Result]:
        yield from node_down(node, cluster, timedelta(seconds=self.node_seconds))
        yield from node_pressure(node)
        yield from node_under_maintenance(node, cluster)

    @hookimpl
    def cluster_health(self, cluster: Cluster, memory: Memory, now: datetime) -> Iterator[Result]:
        yield from services_down(cluster, memory, timedelta(seconds=self.start_seconds), now)
        yield from other_conditions(cluster)
        yield from known_faults(cluster)
