"""The plugin's hooks."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from akash_ext import Cluster, Finding, Memory, Node, Result, hookimpl, recall
from akash_ext_gpu_health.cluster_findings import common_cause, missing_agents, withdrawn_findings
from akash_ext_gpu_health.device_findings import device_findings
from akash_ext_gpu_health.early_warnings import early_warnings
from akash_ext_gpu_health.memory import KEY, NodeMemory, remember
from akash_ext_gpu_health.node_findings import node_findings, node_warnings, saved_kills
from akash_ext_gpu_health.node_state import assess
from akash_ext_gpu_health.settings import Settings
from akash_ext_gpu_health.tenants import tenant_findings


class GpuHealth(Settings, frozen=True, kw_only=True):
    """Reports failing GPUs and cordons their nodes."""

    @hookimpl
    def gpu_health(
        self, node: Node, cluster: Cluster, memory: Memory, now: datetime
    ) -> Iterator[Result]:
        state = assess(node, cluster, self, recall(memory, KEY, NodeMemory), now)
        for part in (
            device_findings,
            node_findings,
            tenant_findings,
            node_warnings,
            early_warnings,
        ):
            for result in part(state):
                if node.agent and isinstance(result, Finding):
                    yield replace(result, advice=node.agent.adapt_commands(result.advice))
                else:
                    yield result
        yield from saved_kills(node)
        worth_keeping = memory or node.agent or node.rejections or state.devices
        if worth_keeping and cluster.knows("kubernetes"):
            yield remember(state.record)

    @hookimpl
    def cluster_health(self, cluster: Cluster) -> Iterator[Result]:
        yield from common_cause(cluster)
        yield from withdrawn_findings(cluster)
        yield from missing_agents(cluster)
