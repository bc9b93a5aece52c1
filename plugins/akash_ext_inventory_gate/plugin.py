"""The settings, and the order in which the checks run."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from akash_ext import Cluster, Finding, Memory, Result, Seconds, hookimpl
from akash_ext_inventory_gate import (
    counts,
    device_plugin,
    listed_nodes,
    models,
    restarts,
    storage,
    usage,
)
from akash_ext_inventory_gate.context import CheckContext, compare_nodes

_NODE_CHECKS = (
    device_plugin.remember_gpus,
    device_plugin.check_device_plugin,
    device_plugin.check_resource_names,
    listed_nodes.check_presence,
    counts.check_allocatable,
    models.check_models,
    usage.check_wrapped,
    usage.check_clamped,
    usage.check_dead_pods,
    usage.check_foreign_workloads,
    usage.check_allocated,
    counts.check_offer,
)
_CLUSTER_CHECKS = (
    counts.check_anything_offered,
    storage.check_storage,
    device_plugin.check_configured_names,
)


class InventoryGate(Struct, frozen=True, kw_only=True):
    confirm_seconds: Seconds = 60
    expected_gpus: dict[str, Annotated[int, Meta(ge=0, le=4096)]] = {}
    excluded_nodes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for pattern in self.excluded_nodes:
            try:
                re.compile(pattern)
            except re.error as error:
                problem = f"excluded_nodes: {pattern!r} is not a regular expression: {error}"
                raise ValueError(problem) from None

    @hookimpl
    def inventory_gate(self, cluster: Cluster, memory: Memory, now: datetime) -> Iterator[Result]:
        context = CheckContext(cluster, memory, now, self.confirm_seconds, self.expected_gpus)
        comparisons = compare_nodes(context, self.excluded_nodes)
        results = [
            result
            for compared in comparisons
            for check in _NODE_CHECKS
            for result in check(compared, context)
        ]
        results += [result for check in _CLUSTER_CHECKS for result in check(context)]
        yield from (result for result in results if not isinstance(result, Finding))
        findings = [result for result in results if isinstance(result, Finding)]
        yield from restarts.gate_restarts(findings, comparisons, context)
        yield from context.wakes
