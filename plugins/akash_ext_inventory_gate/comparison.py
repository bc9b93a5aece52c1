"""One node as each of the three sides sees it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from akash_ext import InventoryNode, Node, OfferedNode, Resources
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.context import CheckContext

RESOURCES = ("gpu", "cpu", "memory", "storage")


@dataclass(kw_only=True)
class NodeComparison:
    """A side is `None` where it lacks the node, or cannot be read."""

    name: str | None
    title: str
    node: Node | None = None
    counted: InventoryNode | None = None
    offered: OfferedNode | None = None
    believed: Resources | None = None
    """The operator's allocatable: from itself, else as `/status` passes it on."""
    listed_by: str | None = None
    """The source that says which nodes the operator has, and `believed`."""
    excluded: bool = False
    """By the settings."""

    @property
    def listed(self) -> bool:
        return self.believed is not None

    @cached_property
    def schedulable(self) -> Node | None:
        """The node, if it is meant to take leases as far as Kubernetes and the settings say."""
        node = self.node
        if node is None or self.excluded or not node.ready or node.unschedulable or node.held:
            return None
        return node

    @cached_property
    def for_sale(self) -> Node | None:
        """The same, unless the operator leaves it out and has taken its label, as on `exclude`."""
        node = self.schedulable
        if node and self.listed_by and not self.listed and hardware.AKASH not in node.labels:
            return None
        return node

    @property
    def allocatable(self) -> Resources:
        return (self.node and self.node.allocatable) or Resources()

    def sources(self, *others: str | None) -> tuple[str, ...]:
        return tuple(filter(None, ("kubernetes" if self.node else None, *others)))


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
            believed=side.allocatable if side else None,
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
    """Each resource with its amount on every side."""
    for resource in RESOURCES:
        yield resource, [getattr(side, resource) for side in sides]


def matters(resource: str, difference: int, allocatable: int, share: float) -> bool:
    """Every GPU counts. The rest gets rounded, so it must exceed a share of the node."""
    return difference > (0 if resource == "gpu" else share * allocatable)
