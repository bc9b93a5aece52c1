"""A request together with the objects that it was decided on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from akash_ext.contract.requests import (
    Cordon,
    DeleteDeadPods,
    Outcome,
    PluginAction,
    PublishEvent,
    RefreshInventory,
    Request,
    action_name,
)
from akash_ext.facts.nodes import Hold, Node
from akash_ext.facts.pods import Pod
from akash_ext.state.budgets import Slot
from akash_ext.tracking.schedule import request_key


@dataclass(frozen=True, kw_only=True)
class HoldChange:
    step: Literal["set", "amend", "lift"]
    """`amend` rewrites only our record on the node."""
    hold: Hold
    slot: Slot | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    request: Request
    plugin: str
    namespace: str | None = None
    node: Node | None = None
    """As it was seen. The action does nothing if it has since changed in a way that matters."""
    pods: tuple[Pod, ...] = ()
    """The pods to delete, each by its uid."""
    change: HoldChange | None = None

    @property
    def action(self) -> str:
        return action_name(self.request, self.plugin)

    @property
    def is_recount(self) -> bool:
        """The end of deleting a node's dead pods is a batch without any."""
        return isinstance(self.request, DeleteDeadPods) and not self.pods

    @property
    def key(self) -> str:
        """Findings that ask for jobs with one key share one run of it."""
        node = self.node.name if self.node else ""
        return f"{request_key(self.request, self.plugin)}|{node}|{self.namespace or ''}"

    @property
    def lane(self) -> str:
        """Jobs of one lane run one at a time. A lease's Events queue only behind its own."""
        return f"{self.action}|{self.namespace or ''}"

    @property
    def summary(self) -> str:
        """What it does, to follow "would"."""
        request, node = self.request, self.node.name if self.node else ""
        if isinstance(request, PublishEvent):
            return f"publish the Event {request.reason} for {request.service} in {self.namespace}"
        if isinstance(request, Cordon):
            kind = self.change.hold.kind if self.change else "cordon"
            step = self.change.step if self.change else "set"
            verb = {"set": kind, "amend": f"note on the {kind} of", "lift": f"lift the {kind} of"}
            return f"{verb[step]} {node}: {request.reason}"
        if isinstance(request, RefreshInventory):
            return f"refresh the inventory ({request.method} our pod)"
        if self.is_recount:
            return f"have the inventory operator count the pods of {node} anew"
        if isinstance(request, DeleteDeadPods):
            return f"delete {len(self.pods)} dead pod{'s' * (len(self.pods) != 1)} on {node}"
        if isinstance(request, PluginAction):
            return f"run {self.action}"
        return "restart the inventory operator"


class Performer(Protocol):
    def perform(self, job: Job, still_allowed: Callable[[], None]) -> Outcome:
        """Raises `Deferred` to be asked again later, and anything else on failure.

        A long job calls `still_allowed` between its steps, which raises once it is not.
        """
