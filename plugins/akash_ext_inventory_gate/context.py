"""What the checks share: the usable sources, the timers, and each node's three views."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from msgspec import Struct

from akash_ext import (
    Cluster,
    InventoryNode,
    Memory,
    Node,
    OfferedNode,
    Resources,
    Wake,
    restart_inventory_command,
)
from akash_ext_inventory_gate import hardware

# Within this time a GPU driver loads, and the inventory operator's liveness probe fires (270 s).
_GRACE = timedelta(minutes=5)


class CheckContext:
    def __init__(
        self,
        cluster: Cluster,
        memory: Memory,
        now: datetime,
        confirm_seconds: float,
        configured_gpus: Mapping[str, int],
    ) -> None:
        self.cluster, self.memory, self.now = cluster, memory, now
        self.configured_gpus = configured_gpus
        self.confirm = timedelta(seconds=confirm_seconds)
        self.grace = min(_GRACE, 5 * self.confirm)
        self.wakes: list[Wake] = []
        # Ignore an unknown source, so that its stale facts cause no finding about the others.
        self.status = None if self.is_unknown("provider") else cluster.status
        self.inventory = None if self.is_unknown("inventory") else cluster.inventory
        nodes = {} if self.is_unknown("kubernetes") else cluster.nodes
        self.nodes = {name: node for name, node in nodes.items() if node.allocatable is not None}

    def is_unknown(self, source: str) -> bool:
        known = self.cluster.sources.get(source)
        return known is not None and known.state == "unknown"

    def within(self, wait: timedelta, since: datetime | None) -> bool:
        """Returns whether the wait is still running. If so, the hook is called again at its end."""
        if since is None or self.now >= since + wait:
            return False
        self.wakes.append(Wake(since + wait))
        return True

    @cached_property
    def operator_starting(self) -> bool:
        """Whether the inventory operator may still be discovering its nodes, one by one."""
        pod = self.cluster.inventory_operator
        if pod is None:
            return False
        return pod.deleting or not pod.ready or self.within(self.confirm, pod.running_since)

    @property
    def operator_run(self) -> str | None:
        """An id that changes with every restart of the inventory operator's pod or container."""
        pod = self.cluster.inventory_operator
        return f"{pod.uid}/{pod.restart_count}" if pod else None

    @cached_property
    def has_all_pods(self) -> bool:
        """Whether all pods are known. Saved files may have no pods, or only one lease's."""
        is_whole = not self.cluster.knows_part_of("kubernetes")
        return is_whole and any(node.other_pods for node in self.nodes.values())

    @cached_property
    def has_discovery_pods(self) -> bool:
        return any(map(hardware.discovery_pod, self.nodes.values()))

    @cached_property
    def faulty_nodes(self) -> Container[str]:
        return self.cluster.faulty_nodes

    @property
    def restart_command(self) -> str:
        return restart_inventory_command(self.cluster)

    @property
    def restart_advice(self) -> str:
        return f"Restart the inventory operator: {self.restart_command}."


RESOURCES = ("gpu", "cpu", "memory", "storage")


class NodeComparison(Struct, kw_only=True, dict=True):
    """One node as Kubernetes, the inventory operator and `/status` see it.

    `node`, `counted` and `offered` are `None` where that source lacks the node or is unknown.
    """

    name: str | None
    title: str
    node: Node | None = None
    counted: InventoryNode | None = None
    offered: OfferedNode | None = None
    operator_allocatable: Resources | None = None
    """From the inventory operator itself, or else as `/status` passes it on."""
    listed_by: str | None = None
    """The source of the inventory operator's node list and of `operator_allocatable`."""
    excluded: bool = False
    """Whether `excluded_nodes` matches the node."""

    @property
    def listed(self) -> bool:
        return self.operator_allocatable is not None

    @cached_property
    def schedulable(self) -> Node | None:
        """The node, if Kubernetes and the settings allow it to take leases."""
        node = self.node
        if node is None or self.excluded or not node.ready or node.unschedulable or node.held:
            return None
        return node

    @cached_property
    def for_rent(self) -> Node | None:
        """`schedulable`, unless the inventory operator has excluded and unlabelled the node."""
        node = self.schedulable
        if node and self.listed_by and not self.listed and hardware.AKASH not in node.labels:
            return None
        return node

    @property
    def allocatable(self) -> Resources:
        return (self.node and self.node.allocatable) or Resources()

    def sources(self, other: str | None) -> tuple[str, ...]:
        """Returns the sources of a finding that compares the node with the source `other`."""
        return tuple(filter(None, ("kubernetes" if self.node else None, other)))


def compare_nodes(context: CheckContext, exclusions: Sequence[str]) -> list[NodeComparison]:
    counted = {node.name: node for node in context.inventory.nodes} if context.inventory else {}
    listed = context.status.nodes if context.status else ()
    offered = {node.name: node for node in listed if node.name}
    listed_by = "inventory" if context.inventory else "provider" if offered else None
    comparisons = []
    for name in sorted({*context.nodes, *counted, *offered}):
        side = counted.get(name) if context.inventory else offered.get(name)
        compared = NodeComparison(
            name=name,
            title=name,
            node=context.nodes.get(name),
            counted=counted.get(name),
            offered=offered.get(name),
            operator_allocatable=side.allocatable if side else None,
            listed_by=listed_by,
            excluded=any(re.search(pattern, name) for pattern in exclusions),
        )
        comparisons.append(compared)
    for place, node in enumerate(listed, start=1):
        if not node.name:
            comparisons.append(
                NodeComparison(name=None, title=f"unnamed node {place}", offered=node)
            )
    return comparisons


def side_by_side(*sides: Resources) -> Iterator[tuple[str, list[int]]]:
    """Yields each resource's name with its amount on every side."""
    for resource in RESOURCES:
        yield resource, [getattr(side, resource) for side in sides]


def is_significant(resource: str, difference: int, allocatable: int, share: float) -> bool:
    """Returns whether a difference is any GPU, or over `share` of a resource that gets rounded."""
    return difference > (0 if resource == "gpu" else share * allocatable)
