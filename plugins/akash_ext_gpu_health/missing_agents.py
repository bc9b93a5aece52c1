"""GPU nodes that no agent watches."""

from collections.abc import Iterator

from akash_ext import Cluster, Finding

_NAMED = 12
# Saved files have no `state`, and may hold some agents' reports and not others.
_LIVE = ("kubernetes", "agents", "state")


def missing_agents(cluster: Cluster) -> Iterator[Finding]:
    """Only in a live `check`: to go without agents is a choice, and no incident."""
    if not cluster.one_pass or not cluster.knows(*_LIVE):
        return
    with_gpus = [name for name, node in cluster.nodes.items() if node.expected_gpus and node.ready]
    missing = [name for name in with_gpus if cluster.nodes[name].agent is None]
    if not missing:
        return
    names = ", ".join(missing[:_NAMED])
    names += f" and {len(missing) - _NAMED} more" * (len(missing) > _NAMED)
    is_installed = any(node.agent for node in cluster.nodes.values())
    yield Finding(
        code="agent-missing",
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
