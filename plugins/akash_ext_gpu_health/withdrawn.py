"""GPUs that the device plugin has stopped offering, where no other finding tells of them."""

from collections.abc import Iterator
from datetime import timedelta

from akash_ext import Cluster, Finding, Impact, Node

# A device plugin that restarts, or a node that boots, is back well within this.
_SETTLING = timedelta(minutes=2)


def withdrawn_findings(cluster: Cluster) -> Iterator[Finding]:
    short = (each for each in cluster.findings if each.impact.gpus_missing)
    told = {*cluster.faulty_nodes, *(each.node for each in short if each.severity != "info")}
    for node in cluster.nodes.values():
        if node.name and node.name not in told:
            yield from _withdrawn_gpus(node)


def _withdrawn_gpus(node: Node) -> Iterator[Finding]:
    # A cordon can take the device plugin away.
    if not (node.capacity and node.allocatable and node.ready) or node.unschedulable:
        return
    # None at all is a device plugin that is down, which is not this plugin's subject.
    if 0 < (allocatable := node.allocatable.gpu) < (capacity := node.capacity.gpu):
        yield Finding(
            code="gpus-withdrawn",
            severity="warning",
            message=f"only {allocatable} of the {capacity} GPUs on {node.name} are allocatable",
            advice="Read the device plugin's log. It also withdraws a sound card after some "
            "application errors, and offers it again only when restarted.",
            node=node.name,
            details={"allocatable": allocatable, "capacity": capacity},
            impact=Impact(gpus_missing=True),
            confirm_after=_SETTLING,
        )
