"""How many GPUs a node should have."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import Finding, Node, Remember, Result
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.scene import Scene
from akash_ext_inventory_gate.views import View

_KEEP = timedelta(days=7)


def evidence(node: Node, scene: Scene) -> dict[str, int]:
    """The least number of GPUs that each witness vouches for. The settings overrule the rest."""
    if node.name and node.name in scene.configured_gpus:
        said = {"config": scene.configured_gpus[node.name]}
    else:
        said = {
            "kubelet": hardware.registered(node),
            "remembered": _remembered(node, scene),
            "agent": len(node.agent.cards) if node.agent else 0,
            "gfd": hardware.gfd_count(node),
            "akash-labels": hardware.labelled_cards(node),
            "nfd": int(hardware.has_nfd_label(node)),
            "gpu-label": int(node.labels.get("nvidia.com/gpu.present") == "true"),
        }
    return {witness: count for witness, count in said.items() if count}


def lacks_all_gpus(node: Node, scene: Scene) -> bool:
    return not hardware.advertised(node) and bool(evidence(node, scene))


def remember_gpus(view: View, scene: Scene) -> Iterator[Result]:
    """Labels and capacity can shrink with the fault, so keep the highest count for a while."""
    if node := view.node:
        count = hardware.advertised(node)
        # Cards, where known: slices and replicas change whenever sharing is set up anew.
        cards = min(count, hardware.physical_cards(node) or hardware.labelled_cards(node) or count)
        if cards and count >= _remembered(node, scene):
            kept = {"count": cards, "era": _era(node)}
            yield Remember(f"gpus/{node.name}", kept, _KEEP)


def check_configured_names(scene: Scene) -> Iterator[Result]:
    for name in scene.configured_gpus if scene.nodes else ():
        if name not in scene.nodes:
            yield Finding(
                code="configured-node-unknown",
                severity="info",
                key=name,
                message=f"expected_gpus names {name}, but the cluster has no such node.",
                advice="Correct the name, unless the node has yet to join.",
                confirm_after=scene.confirm,
            )


def _remembered(node: Node, scene: Scene) -> int:
    kept = scene.memory.get(f"gpus/{node.name}")
    return int(kept["count"]) if kept and kept["era"] == _era(node) else 0


def _era(node: Node) -> str:
    """A new machine of the same name, or `clear-fault`, starts the count afresh."""
    return f"{node.uid}/{node.cleared_at.isoformat() if node.cleared_at else ''}"
