"""The stand-in for a cluster that a replay's actions land on."""

from collections.abc import Callable

from msgspec.structs import replace

from akash_ext.actions.jobs import HoldChange, Job
from akash_ext.contract.requests import DeleteDeadPods, Outcome, PublishEvent, Request
from akash_ext.facts.nodes import Node
from akash_ext.labels import HOLD
from akash_ext.sources.world import World


class Stage:
    """Cordons, taints and deletions change the facts. All else is up to the reactions."""

    def __init__(self, world: World) -> None:
        self.reactions: dict[type, Callable[[Request], Outcome | None]] = {}
        self._world = world

    def perform(self, job: Job, still_allowed: Callable[[], None]) -> Outcome:
        request = job.request
        if job.node and job.change:
            self._world.put_node(_after(job.node, job.change))
        elif isinstance(request, DeleteDeadPods):
            for pod in job.pods:
                self._world.remove_pod(pod)
        reaction = self.reactions.get(type(request))
        certain = job.change or isinstance(request, PublishEvent | DeleteDeadPods)
        return (reaction and reaction(request)) or ("worked" if certain else "unknown")


def _after(node: Node, change: HoldChange) -> Node:
    if change.step == "amend":
        return replace(node, hold=change.hold)
    hold = change.hold if change.step == "set" else None
    kind = hold.kind if hold else None
    our_cordon = node.held and node.hold is not None and node.hold.kind == "cordon"
    others = tuple(key for key in node.taints if key != HOLD)
    return replace(
        node,
        hold=hold,
        unschedulable=kind == "cordon" or (node.unschedulable and not our_cordon),
        taints=(*others, HOLD) if kind == "taint" else others,
    )
