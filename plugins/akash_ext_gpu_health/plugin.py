"""The plugin's hooks."""

from collections.abc import Iterator
from datetime import datetime

from akash_ext import Cluster, Memory, Node, Result, hookimpl
from akash_ext_gpu_health.case import open_case
from akash_ext_gpu_health.cautions import cautions
from akash_ext_gpu_health.device_findings import device_findings
from akash_ext_gpu_health.node_findings import node_findings
from akash_ext_gpu_health.pending import pending_findings
from akash_ext_gpu_health.record import recall, remember
from akash_ext_gpu_health.settings import Settings
from akash_ext_gpu_health.tenants import tenant_findings
from akash_ext_gpu_health.withdrawn import withdrawn_findings


class GpuHealth(Settings, frozen=True, kw_only=True):
    """Contains failing GPUs, and explains pods that cannot be placed."""

    @hookimpl
    def gpu_health(
        self, node: Node, cluster: Cluster, memory: Memory, now: datetime
    ) -> Iterator[Result]:
        case = open_case(node, cluster, self, recall(memory), now)
        yield from device_findings(case)
        yield from node_findings(case)
        yield from tenant_findings(case)
        yield from cautions(case)
        worth_keeping = memory or node.agent or node.rejections or case.devices
        if worth_keeping and cluster.knows("kubernetes"):
            yield remember(case.record)

    @hookimpl
    def inventory_gate(self, cluster: Cluster) -> Iterator[Result]:
        return pending_findings(cluster)

    @hookimpl
    def reservation_release(self, cluster: Cluster) -> Iterator[Result]:
        # The first hook that sees what inventory-gate has found.
        return withdrawn_findings(cluster)
