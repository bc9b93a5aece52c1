"""Sets and removes our cordon or taint, with its annotation, its condition and its Event."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from akash_ext.actions.budgets import Budget, Budgets, Deferred, Slot
from akash_ext.actions.cordon.rules import has_our_cordon
from akash_ext.actions.job import Job, Target, digest
from akash_ext.actions.publish_event import event_body
from akash_ext.api.facts import Hold, Node
from akash_ext.api.findings import Cordon, Outcome
from akash_ext.api.helpers import format_time
from akash_ext.config import Config
from akash_ext.errors import Unavailable
from akash_ext.kube.api import EVENTS, NODES, tolerate
from akash_ext.kube.permissions import Permission
from akash_ext.labels import FAULT_CONDITION, HOLD
from akash_ext.log import log
from akash_ext.sources.kubernetes.nodes import decode_node

if TYPE_CHECKING:
    from akash_ext.kube.client import Kube

_SWAP_ATTEMPTS = 6
_TAINT = {"key": HOLD, "effect": "NoSchedule"}
# Kubernetes keeps the Events of nodes here.
NODE_EVENTS_NAMESPACE = "default"


class HoldChange(Struct, frozen=True):
    step: Literal["set", "amend", "remove"]
    """`amend` rewrites only our record on the node."""
    hold: Hold
    reason: str
    slot: Slot | None = None
    for_a_pod: bool = False
    """Without this removal a pod would have no node."""


@dataclass(frozen=True, kw_only=True)
class CordonJob(Job[Cordon]):
    node: Node
    """The node as it was evaluated. Nothing is done if a relevant field has changed since."""
    change: HoldChange
    is_recordon: bool = False
    """Re-cordon for the same fault; exempt from the rate limit."""

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        yield from (Permission(verb, NODES) for verb in ("get", "patch"))
        yield Permission("create", EVENTS, NODE_EVENTS_NAMESPACE)
        yield Permission("patch", NODES, subresource="status")

    @property
    def summary(self) -> str:
        kind = self.change.hold.kind
        verb = {
            "set": kind,
            "amend": f"update the record of the {kind} of",
            "remove": f"remove the {kind} of",
        }
        if self.node.hold and not self.node.held:
            verb["remove"] = (
                f"remove our record, whose {kind} a person has removed or taken over, from"
            )
        return f"{verb[self.change.step]} {self.node.name}: {self.change.reason}"

    @property
    def words(self) -> tuple[str, str]:
        kind, name = self.change.hold.kind, self.node.name
        removed = f"Removed the {kind}" if self.node.held else ""
        past = {"set": f"{kind.title()}ed {name}", "remove": removed}
        return ("Cordon", past[self.change.step]) if self.change.step != "amend" else ("", "")

    @property
    def key(self) -> str:
        return f"{self.action}|{self.node.name}"

    @property
    def disruptive(self) -> bool:
        return self.change.step == "set" and not self.is_recordon

    @property
    def is_screened(self) -> bool:
        """A re-cordon is not screened, or a plugin could make a temporary uncordon permanent."""
        return self.disruptive

    @property
    def waits_for_maintenance(self) -> bool:
        """An uncordon for a waiting pod goes ahead under maintenance, or the lease could end."""
        return not self.change.for_a_pod and self.change.step != "amend"

    def spend(self, budgets: Budgets) -> None:
        if self.disruptive:
            budgets.spend(self._budget, slot=self.change.slot)

    def give_back(self, budgets: Budgets) -> None:
        if self.change.step == "remove":
            # The node is already uncordoned, and a slot expires by itself.
            with suppress(Unavailable):
                budgets.free_slot(self._budget, self.node.name or "")

    def perform(self, target: Target) -> Outcome:
        return change_hold(target.kube, self.node, self.change, self.context.world.clock())

    def simulate(self) -> Outcome:
        node, change = self.node, self.change
        if change.step != "amend":
            kind = change.hold.kind if change.step == "set" else None
            others = tuple(key for key in node.taints if key != HOLD)
            cordoned = kind == "cordon" or (node.unschedulable and not has_our_cordon(node))
            taints = (*others, HOLD) if kind == "taint" else others
            node = replace(node, unschedulable=cordoned, taints=taints)
        hold = None if change.step == "remove" else change.hold
        self.context.world.put_node(replace(node, hold=hold))
        return "worked"

    @property
    def _budget(self) -> Budget:
        limit = self.context.config.actions.cordons_per_hour
        return Budget(name=self.action, limit=limit, window=timedelta(hours=1))


def change_hold(kube: "Kube", seen: Node, change: HoldChange, now: datetime) -> Outcome:
    """Compare and swap. Raises `Deferred` if the node is no longer as it was seen."""
    path = NODES.path(name=seen.name)
    # Remove the condition first: after a crash, only our annotation would bring us back to the
    # node.
    condition_first = change.step == "remove"
    for _ in range(_SWAP_ATTEMPTS):
        raw = kube.read(path)
        node = decode_node(raw)
        if _what_matters(node) != _what_matters(seen):
            break
        if condition_first and FAULT_CONDITION in node.conditions:
            condition_first = False
            _write_condition(kube, node, {"$patch": "delete"})
            continue
        with tolerate(409):
            kube.patch(path, _patch(msgspec.json.decode(raw), node, change))
            _write_condition_and_event(kube, node, change, now)
            return "worked"
    raise Deferred("the node has changed since it was evaluated", timedelta(seconds=0.2))


def _what_matters(node: Node) -> object:
    return node.uid, node.boot_id, node.unschedulable, node.hold


def _patch(current: dict[str, Any], node: Node, change: HoldChange) -> dict[str, Any]:
    record = None if change.step == "remove" else msgspec.json.encode(change.hold).decode()
    version = current["metadata"]["resourceVersion"]
    metadata = {"resourceVersion": version, "annotations": {HOLD: record}}
    if change.step == "amend":
        return {"metadata": metadata}
    kind = change.hold.kind if change.step == "set" else None
    spec: dict[str, Any] = {}
    # Once a person has removed our cordon, any cordon on the node is theirs.
    if kind == "cordon" or has_our_cordon(node):
        spec["unschedulable"] = True if kind == "cordon" else None
    if kind == "taint" or HOLD in node.taints:
        others = [t for t in current.get("spec", {}).get("taints") or () if t["key"] != HOLD]
        spec["taints"] = [*others, _TAINT] if kind == "taint" else others
    return {"metadata": metadata, "spec": spec}


def _write_condition_and_event(kube: "Kube", node: Node, change: HoldChange, now: datetime) -> None:
    """Failures are only logged, since they must not repeat the cordon itself."""
    reason = change.reason
    word = "Lifted" if change.step == "remove" else f"{change.hold.kind.title()}ed"
    is_in_force = change.step == "set" or (change.step == "amend" and node.held)
    # A cordon for maintenance is no fault.
    if is_in_force and not change.hold.until:
        since = format_time(change.hold.since)
        fields = {"status": "True", "reason": word, "message": reason, "lastTransitionTime": since}
        _write_condition(kube, node, fields)
    elif change.step == "remove" and FAULT_CONDITION in node.conditions:
        _write_condition(kube, node, {"$patch": "delete"})
    # Deleting the record of a cordon that a person has removed needs no Event.
    if change.step == "set" or (change.step == "remove" and node.held):
        regarding = {"kind": "Node", "name": node.name or "", "uid": node.uid}
        name = f"akash-ext.{digest([node.name, now])}"
        body = event_body(name, regarding, f"AkashExt{word}", reason, change.step == "set", now)
        try:
            kube.create(EVENTS.path(NODE_EVENTS_NAMESPACE), body)
        except Unavailable as error:
            log().warning("node Event not published", node=node.name, error=str(error))


def _write_condition(kube: "Kube", node: Node, fields: dict[str, str]) -> None:
    status = {"status": {"conditions": [{"type": FAULT_CONDITION, **fields}]}}
    try:
        kube.patch(NODES.path(name=node.name) + "/status", status, strategic=True)
    except Unavailable as error:
        log().warning("node condition not written", node=node.name, error=str(error))
