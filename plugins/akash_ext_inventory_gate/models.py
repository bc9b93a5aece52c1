"""GPU models. A bid needs them in the operator's `info`, and a lease's pod in the node's labels."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import Finding, InventoryNode, Node, Remember, RestartInventory, Result
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.scene import Scene
from akash_ext_inventory_gate.views import View
from akash_ext_inventory_gate.wording import RESTART_ADVICE, amount

REGISTRY_ADVICE = (
    "Check that the operator can reach https://provider-configs.akash.network/devices/gpus and "
    "that the card's PCI id is listed there; if it is not, have it added to "
    "akash-network/provider-configs."
)
_PROVEN = "outlasted a restart"


def check_models(view: View, scene: Scene) -> Iterator[Result]:
    if view.excluded or (view.node and not view.for_sale):
        return
    counted = view.counted
    if counted and counted.allocatable.gpu and not counted.gpu_models:
        yield from _without_info(view, counted, scene)
        return
    if counted and counted.gpu_models:
        yield from scene.forget(_first_without_info(view))
        if (cards := _cards(view.node, counted)) > len(counted.gpu_models):
            seen = f"recognises {len(counted.gpu_models)} of the {cards} cards on {view.title}"
            yield _model_unknown(view, seen, scene, after_restart=False)
    if view.node and (missing := _missing_labels(view, view.node, scene)):
        yield _without_labels(view, missing, scene)


def _without_info(view: View, counted: InventoryNode, scene: Scene) -> Iterator[Result]:
    """The same symptom as an unknown model. Only a restart, ours or anyone's, tells them apart."""
    key, run = _first_without_info(view), scene.operator_run
    first_run = scene.memory.get(key, run)
    gpus = amount("gpu", counted.allocatable.gpu)
    proven = first_run == _PROVEN or (run and first_run != run and not scene.operator_starting)
    if first_run and view.node:
        yield Remember(key, _PROVEN if proven else first_run)
    if proven:
        seen = f"recognises none of the {gpus} on {view.title}, even after a restart"
        yield _model_unknown(view, seen, scene, after_restart=True)
        return
    yield Finding(
        code="gpu-info-missing",
        severity="warning",
        node=view.name,
        message=f"The inventory operator counts {gpus} on {view.title} but has no model for "
        "them, so the provider does not bid on them.",
        advice=f"{RESTART_ADVICE} If that does not help, its registry lacks the model.",
        sources=view.sources("inventory"),
        confirm_after=scene.confirm,
        remedies=(RestartInventory(),),
    )


def _first_without_info(view: View) -> str:
    return f"no-info/{view.name}"


def _cards(node: Node | None, counted: InventoryNode) -> int:
    """How many models `info` should list."""
    gpus, known = counted.allocatable.gpu, len(counted.gpu_models)
    if node is None or gpus != (node.allocatable and node.allocatable.gpu):
        return known
    if cards := hardware.physical_cards(node):
        return min(cards, gpus)
    # Time-slicing and MIG multiply the cards.
    return gpus if gpus % known and gpus < 2 * known else known


def _model_unknown(view: View, seen: str, scene: Scene, *, after_restart: bool) -> Finding:
    return Finding(
        code="gpu-model-unknown",
        severity="warning",
        node=view.name,
        message=f"The inventory operator {seen}. The provider does not bid on unrecognised cards.",
        advice=f"A restart is useless. {REGISTRY_ADVICE}",
        sources=view.sources("inventory"),
        confirm_after=timedelta(0) if after_restart else scene.confirm,
        escalate=after_restart,
    )


def _missing_labels(view: View, node: Node, scene: Scene) -> str | None:
    if view.listed and hardware.AKASH not in node.labels:
        return f"the label {hardware.AKASH}"
    if scene.lost("inventory") or hardware.AKASH not in node.labels:
        return None
    has_cards = view.counted.gpu_models if view.counted else view.allocatable.gpu
    unlisted = view.witness and not view.listed
    if has_cards and not unlisted and not hardware.labelled_cards(node):
        return "its GPU model labels"
    return None


def _without_labels(view: View, missing: str, scene: Scene) -> Finding:
    return Finding(
        code="labels-missing",
        severity="warning",
        node=view.name,
        message=f"{view.title} lacks {missing}, which a lease's pod needs to be placed there.",
        advice=f"{RESTART_ADVICE} It removes labels that are set by hand.",
        details={"gpus_unsellable": True},
        sources=view.sources(view.witness),
        confirm_after=scene.confirm,
        remedies=(RestartInventory(),),
    )
