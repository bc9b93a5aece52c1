"""Setting and lifting our cordon or taint, with its record, its condition and its Event."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

import msgspec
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


@dataclass(frozen=True)
class HoldChange:
    step: Literal["set", "amend", "lift"]
    """`amend` rewrites only our record on the node."""
    hold: Hold
    reason: str
    slot: Slot | None = None
    for_a_pod: bool = False
    """A lift without which a pod would have no place."""


@dataclass(frozen=True, kw_only=True)
class CordonJob(Job[Cordon]):
    node: Node
    """As it was seen. Nothing is done if it has since changed in a way that matters."""
    change: HoldChange
    is_return: bool = False
    """It closes the node again for a fault that was paid for when it first did."""

    @classmethod
    def permissions(cls, config: Config) -> Iterator[Permission]:
        yield from (Permission(verb, NODES) for verb in ("get", "patch"))
        yield Permission("create", EVENTS, NODE_EVENTS_NAMESPACE)
        yield Permission("patch", NODES, subresource="status")

    @property
    def summary(self) -> str:
        kind = self.change.hold.kind
        verb = {"set": kind, "amend": f"note on the {kind} of", "lift": f"lift the {kind} of"}
        if self.node.hold and not self.node.held:
            verb["lift"] = (
                f"remove our record, whose {kind} a person has lifted or taken over, from"
            )
        return f"{verb[self.change.step]} {self.node.name}: {self.change.reason}"

    @property
    def words(self) -> tuple[str, str]:
        kind, name = self.change.hold.kind, self.node.name
        past = {"set": f"{kind.title()}ed {name}", "lift": f"Lifted the {kind}" * self.node.held}
        return ("Cordon", past[self.change.step]) if self.change.step != "amend" else ("", "")

    @property
    def key(self) -> str:
        return f"{self.action}|{self.node.name}"

    @property
    def disruptive(self) -> bool:
        return self.change.step == "set" and not self.is_return

    @property
    def is_screened(self) -> bool:
        """To hold back a return would be to lift for good what was only opened for a while."""
        return self.disruptive

    @property
    def waits_for_maintenance(self) -> bool:
        """Never cost a lease: a lift for a pod that waits goes ahead."""
        return not self.change.for_a_pod and self.change.step != "amend"

    def spend(self, budgets: Budgets) -> None:
        if self.disruptive:
            budgets.spend(self._budget, slot=self.change.slot)

    def give_back(self, budgets: Budgets) -> None:
        if self.change.step == "lift":
            # The lift is done, and a slot lapses by itself.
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
        hold = None if change.step == "lift" else change.hold
        self.context.world.put_node(replace(node, hold=hold))
        return "worked"

    @property
    def _budget(self) -> Budget:
        limit = self.context.config.actions.cordons_per_hour
        return Budget(name=self.action, limit=limit, window=timedelta(hours=1))


def change_hold(kube: "Kube", seen: Node, change: HoldChange, now: datetime) -> Outcome:
    """Compare and swap. Raises `Deferred` if the node is no longer as it was seen."""
    path = NODES.path(name=seen.name)
    # On a lift the condition goes first: after a crash, only a hold would bring us back here.
    condition_first = change.step == "lift"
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
            _announce(kube, node, change, now)
            return "worked"
    raise Deferred("the node has changed since it was judged", timedelta(seconds=0.2))


def _what_matters(node: Node) -> object:
    return node.uid, node.boot_id, node.unschedulable, node.hold


def _patch(current: dict[str, Any], node: Node, change: HoldChange) -> dict[str, Any]:
    record = None if change.step == "lift" else msgspec.json.encode(change.hold).decode()
    version = current["metadata"]["resourceVersion"]
    metadata = {"resourceVersion": version, "annotations": {HOLD: record}}
    if change.step == "amend":
        return {"metadata": metadata}
    kind = change.hold.kind if change.step == "set" else None
    spec: dict[str, Any] = {}
    # Once a person has lifted ours, whatever cordon is there now is theirs.
    if kind == "cordon" or has_our_cordon(node):
        spec["unschedulable"] = True if kind == "cordon" else None
    if kind == "taint" or HOLD in node.taints:
        others = [t for t in current.get("spec", {}).get("taints") or () if t["key"] != HOLD]
        spec["taints"] = [*others, _TAINT] if kind == "taint" else others
    return {"metadata": metadata, "spec": spec}


def _announce(kube: "Kube", node: Node, change: HoldChange, now: datetime) -> None:
    """The hold stands or falls without these, so failing here must not have it done again."""
    reason = change.reason
    word = "Lifted" if change.step == "lift" else f"{change.hold.kind.title()}ed"
    if change.step == "set" or (change.step == "amend" and node.held):
        since = format_time(change.hold.since)
        fields = {"status": "True", "reason": word, "message": reason, "lastTransitionTime": since}
        _write_condition(kube, node, fields)
    elif change.step == "lift" and FAULT_CONDITION in node.conditions:
        _write_condition(kube, node, {"$patch": "delete"})
    # Taking away the record of a hold that a person has lifted is no news.
    if change.step == "set" or (change.step == "lift" and node.held):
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
