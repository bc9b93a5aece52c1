"""How many GPUs a node should have, and whether its device plugin advertises them."""

from collections.abc import Iterator
from typing import NamedTuple

from akash_ext import ExpectedGpus, Finding, Impact, Node, Remember, Result, format_resource
from akash_ext_inventory_gate import hardware
from akash_ext_inventory_gate.context import CheckContext, NodeComparison


class Cause(NamedTuple):
    name: str
    text: str
    advice: str


_NO_PLUGIN = Cause(
    "device-plugin-missing",
    "No device plugin pod is on the node.",
    "Install the device plugin, or find out why its DaemonSet passes over this node. "
    "If the node has no GPUs to sell, set its expected_gpus to 0.",
)
_PLUGIN_NOT_SHOWN = Cause(
    "unknown",
    "No device plugin has registered any.",
    "See whether one runs there, then read its log: kubectl get pods -A -o wide",
)
_UNHEALTHY = Cause(
    "gpu-unhealthy",
    "The device plugin has marked the rest unhealthy.",
    "Look for an Xid in the node's kernel log. If the card is healthy, restart the device plugin's "
    "pod; that would also offer a broken card for rent again.",
)
_ABSENT = Cause(
    "gpu-absent",
    "The device plugin does not see the rest.",
    "Compare nvidia-smi or rocm-smi with lspci on the node. If cards were taken out on purpose, "
    "set expected_gpus or run akash-ext clear-fault for the node.",
)


def check_device_plugin(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    if not (node := compared.for_rent):
        return
    reported = _expected_by_source(node, context)
    has, should_have = hardware.advertised(node), max(reported.values(), default=0)
    if has >= should_have:
        return
    booting = not has and context.within(context.grace, node.ready_since)
    cause = shortage_cause(node)
    if cause is _NO_PLUGIN and context.cluster.knows_part_of("kubernetes"):
        cause = _PLUGIN_NOT_SHOWN
    if booting:
        text = f"It has only just become Ready. {cause.text}"
        cause = Cause("booting", text, f"Give it a few minutes. {cause.advice}")
    plugin = hardware.device_plugin_pod(node)
    # Without NFD, the device plugin is scheduled by a label that the inventory operator writes, so
    # `wait-gpus` must not block the operator. Nor will a device plugin that has registered some
    # cards find more.
    on_its_way = not has and (plugin or {"nfd", "config"} & reported.keys())
    yield Finding(
        code="gpus-not-allocatable",
        title="Kubernetes has fewer GPUs than expected",
        severity="info" if booting else "warning",
        node=compared.name,
        message=f"{compared.title} should have at least {format_resource('gpu', should_have)}, "
        f"and has {has} allocatable. {cause.text}",
        advice=node.agent.adapt_commands(cause.advice) if node.agent else cause.advice,
        details={
            "cause": cause.name,
            "expected": should_have,
            "allocatable": has,
            "evidence": list(reported),
            "device_plugin": f"{plugin.namespace}/{plugin.name}" if plugin else None,
            "gpus_unsellable": not has,
        },
        impact=Impact(gpus_missing=True, wait_gpus="hold" if on_its_way else "wait"),
        confirm_after=max(context.confirm, context.grace) if booting else context.confirm,
    )


def check_resource_names(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    node = compared.for_rent
    if node and (names := sorted(name for name, count in node.other_gpus.items() if count)):
        yield Finding(
            code="gpus-not-counted",
            title="Akash does not count some GPUs",
            severity="info",
            node=compared.name,
            message=f"{compared.title} has GPUs as {', '.join(names)}, which Akash does not count.",
            advice="To sell them, have the device plugin advertise nvidia.com/gpu or amd.com/gpu: "
            "MIG's single strategy, and no renameByDefault.",
            impact=Impact(gpus_missing=True),
            confirm_after=context.confirm,
        )


def shortage_cause(node: Node) -> Cause:
    """Returns why a node has fewer GPUs allocatable than it should."""
    has, registered = hardware.advertised(node), hardware.registered(node)
    if has:
        return _UNHEALTHY if has < registered else _ABSENT
    pod = hardware.device_plugin_pod(node)
    if pod is None and not registered:
        return _NO_PLUGIN
    if pod is None:
        text = "Its device plugin is down or restarting."
    elif pod.ready and not pod.deleting:
        text = f"The device plugin {pod.namespace}/{pod.name} runs, but offers no healthy GPU."
    else:
        text = f"The device plugin {pod.namespace}/{pod.name} is down or restarting."
    log = f"kubectl -n {pod.namespace} logs {pod.name}" if pod else "kubectl get daemonsets -A"
    advice = (
        f"If this lasts, run `{log}`, and `nvidia-smi` on the node. "
        "Restarting the inventory operator does not help."
    )
    return Cause("device-plugin-down", text, advice)


def _expected_by_source(node: Node, context: CheckContext) -> dict[str, int]:
    """Returns the node's expected GPU count by source. `expected_gpus` overrides all others."""
    if node.name and node.name in context.configured_gpus:
        counts = {"config": context.configured_gpus[node.name]}
    else:
        counts = {"kubelet": 0, "remembered": _remembered(node, context)} | node.gpu_evidence
    return {source: count for source, count in counts.items() if count}


def lacks_all_gpus(node: Node, context: CheckContext) -> bool:
    return not hardware.advertised(node) and bool(_expected_by_source(node, context))


def remember_gpus(compared: NodeComparison, context: CheckContext) -> Iterator[Result]:
    """Remembers the highest GPU count until `clear-fault`: a fault shrinks labels and capacity."""
    if not (node := compared.node):
        return
    count, known = hardware.advertised(node), _remembered(node, context)
    # Prefer physical cards: slices and replicas change whenever sharing is reconfigured.
    cards = min(count, hardware.physical_cards(node) or hardware.labelled_cards(node) or count)
    if kept := cards if count >= known else known:
        yield Remember(f"gpus/{node.name}", {"count": kept, "era": _machine_id(node)})
    expected = (
        0 if compared.excluded else max(_expected_by_source(node, context).values(), default=0)
    )
    if expected != node.expected_gpus or compared.title in context.configured_gpus:
        yield ExpectedGpus(compared.title, expected)


def check_configured_names(context: CheckContext) -> Iterator[Result]:
    for name in context.configured_gpus if context.nodes else ():
        if name not in context.nodes:
            yield Finding(
                code="configured-node-unknown",
                title="The settings name a node that does not exist",
                severity="info",
                key=name,
                message=f"expected_gpus names {name}, but the cluster has no such node.",
                advice="Correct the name, unless the node has yet to join.",
                impact=Impact(wait_gpus="note"),
                confirm_after=context.confirm,
            )


def _remembered(node: Node, context: CheckContext) -> int:
    kept = context.memory.get(f"gpus/{node.name}")
    return int(kept["count"]) if kept and kept["era"] == _machine_id(node) else 0


def _machine_id(node: Node) -> str:
    """Returns an id that changes with a new machine of the same name, and with `clear-fault`."""
    return f"{node.uid}/{node.cleared_at.isoformat() if node.cleared_at else ''}"
