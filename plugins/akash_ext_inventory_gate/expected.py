"""How many GPUs a node should have."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import Finding, Impact, Node, Remember, Result
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.comparison import NodeComparison
from akash_ext_inventory_gate.context import CheckContext

_KEEP = timedelta(days=7)


def evidence(node: Node, context: CheckContext) -> dict[str, int]:
    """The node's own evidence, and what is remembered of it. The settings overrule both."""
    if node.name and node.name in context.configured_gpus:
        said = {"config": context.configured_gpus[node.name]}
    else:
        said = {"kubelet": 0, "remembered": _remembered(node, context)} | node.gpu_evidence
    return {source: count for source, count in said.items() if count}


def lacks_all_gpus(node: Node, context: CheckContext) -> bool:
    return not hardware.advertised(node) and bool(evidence(node, context))


def remember_gpus(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    """Labels and capacity can shrink with the fault, so keep the highest count for a while."""
    if node := compared.node:
        count = hardware.advertised(node)
        # Cards, where known: slices and replicas change whenever sharing is set up anew.
        cards = min(count, hardware.physical_cards(node) or hardware.labelled_cards(node) or count)
        if cards and count >= _remembered(node, context):
            kept = {"count": cards, "era": _era(node)}
            yield Remember(f"gpus/{node.name}", kept, _KEEP)


def check_configured_names(context: CheckContext) -> Iterator[Result]:
    for name in context.configured_gpus if context.nodes else ():
        if name not in context.nodes:
            yield Finding(
                code="configured-node-unknown",
                severity="info",
                key=name,
                message=f"expected_gpus names {name}, but the cluster has no such node.",
                advice="Correct the name, unless the node has yet to join.",
                impact=Impact(wait_gpus="note"),
                confirm_after=context.confirm,
            )


def _remembered(node: Node, context: CheckContext) -> int:
    kept = context.memory.get(f"gpus/{node.name}")
    return int(kept["count"]) if kept and kept["era"] == _era(node) else 0


def _era(node: Node) -> str:
    """A new machine of the same name, or `clear-fault`, starts the count afresh."""
    return f"{node.uid}/{node.cleared_at.isoformat() if node.cleared_at else ''}"
