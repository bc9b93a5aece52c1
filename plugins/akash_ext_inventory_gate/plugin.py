"""The settings, and the order in which the checks run."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from akash_ext import Cluster, Finding, Memory, Result, Seconds, hookimpl
from akash_ext_inventory_gate import (
    counts,
    expected,
    models,
    offer,
    overdrawn,
    presence,
    restarts,
    storage,
    supply,
    usage,
)
from akash_ext_inventory_gate.scene import Scene
from akash_ext_inventory_gate.views import line_up

_NODE_CHECKS = (
    expected.remember_gpus,
    supply.check_device_plugin,
    supply.check_resource_names,
    presence.check_presence,
    counts.check_allocatable,
    models.check_models,
    overdrawn.check_wrapped,
    overdrawn.check_clamped,
    usage.check_dead_pods,
    usage.check_foreign_workloads,
    usage.check_allocated,
    offer.check_offer,
)
_CLUSTER_CHECKS = (
    offer.check_anything_offered,
    storage.check_storage,
    expected.check_configured_names,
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
        scene = Scene(cluster, memory, now, self.confirm_seconds, self.expected_gpus)
        views = line_up(scene, self.excluded_nodes)
        results = [
            result for view in views for check in _NODE_CHECKS for result in check(view, scene)
        ]
        results += [result for check in _CLUSTER_CHECKS for result in check(scene)]
        yield from (result for result in results if not isinstance(result, Finding))
        findings = [result for result in results if isinstance(result, Finding)]
        yield from restarts.govern(findings, views, scene)
        yield from scene.wakes
