"""Findings that need the whole cluster: withdrawn GPUs, missing agents, storms on many nodes."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import Cluster, Finding, Impact, Node, listed

# A device plugin that restarts, or a node that boots, has its GPUs back well within this time.
_SETTLING = timedelta(minutes=2)


def withdrawn_findings(cluster: Cluster) -> Iterator[Finding]:
    """Reports GPUs that the device plugin has withdrawn, unless another finding explains them."""
    short = (each for each in cluster.findings if each.impact.gpus_missing)
    explained = {*cluster.faulty_nodes, *(each.node for each in short if each.severity != "info")}
    for node in cluster.nodes.values():
        if node.name and node.name not in explained:
            yield from _withdrawn_gpus(node)


def _withdrawn_gpus(node: Node) -> Iterator[Finding]:
    # A cordon can keep the device plugin's pod off the node.
    if not (node.capacity and node.allocatable and node.ready) or node.unschedulable:
        return
    # Zero allocatable GPUs means that the device plugin is down, which is no GPU fault.
    if 0 < (allocatable := node.allocatable.gpu) < (capacity := node.capacity.gpu):
        yield Finding(
            code="gpus-withdrawn",
            title="The device plugin has withdrawn GPUs",
            severity="warning",
            message=f"only {allocatable} of the {capacity} GPUs on {node.name} are allocatable",
            advice="Read the device plugin's log. It also withdraws a healthy card after some "
            "application errors, and offers it again only when restarted.",
            node=node.name,
            details={"allocatable": allocatable, "capacity": capacity},
            impact=Impact(gpus_missing=True),
            confirm_after=_SETTLING,
        )


_NODES_NAMED = 12
# Requiring `state` excludes saved files, which may have only some agents' reports.
_LIVE = ("kubernetes", "agents", "state")


def missing_agents(cluster: Cluster) -> Iterator[Finding]:
    """Reports GPU nodes without an agent. Only a live `check` does: agents are optional."""
    if not cluster.one_pass or not cluster.knows(*_LIVE):
        return
    with_gpus = [name for name, node in cluster.nodes.items() if node.expected_gpus and node.ready]
    missing = [name for name in with_gpus if cluster.nodes[name].agent is None]
    if not missing:
        return
    names = listed(missing, _NODES_NAMED)
    is_installed = any(node.agent for node in cluster.nodes.values())
    yield Finding(
        code="agent-missing",
        title="GPU nodes have no agent",
        severity="warning" if is_installed else "info",
        message=f"No agent has reported from {len(missing)} of {len(with_gpus)} GPU nodes: "
        f"{names}. A card that fails there is noticed only once pods are rejected.",
        advice=("" if is_installed else "Install the chart, with agent.enabled. ")
        + "See where its pods are and why: kubectl get pods -A -o wide "
        "-l app.kubernetes.io/name=akash-ext,app.kubernetes.io/component=agent. "
        "If a node has none, widen agent.nodeSelector and agent.tolerations.",
        details={"nodes": missing},
        sources=_LIVE,
    )


def common_cause(cluster: Cluster) -> Iterator[Finding]:
    """Yields one finding for storms on many nodes, whose own findings are only `info`."""
    storms = (each for each in cluster.findings if each.code == "pod-storm")
    if nodes := sorted(each.node or "" for each in storms if each.details.get("common_cause")):
        yield Finding(
            code="storms-common-cause",
            title="Many nodes reject GPU pods",
            severity="critical",
            message="Many nodes began to reject GPU pods at once, so the cause is likely no card "
            f"but something that they share. Not yet seen to work again: {listed(nodes)}.",
            advice="Look at what changed on all of them: the driver, the device plugin or its "
            "config, the container runtime, or a systemctl daemon-reload. Restarting the device "
            "plugin's pods often fixes it. No reboot is needed for a node to be tried again.",
            details={"nodes": nodes},
            impact=Impact(because_of=nodes[0]),
        )
