"""Setting and lifting our cordon or taint, with its record, its condition and its Event."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import msgspec

from akash_ext.actions.events import event_body
from akash_ext.actions.jobs import HoldChange
from akash_ext.clock import whole_time
from akash_ext.contract.requests import Outcome
from akash_ext.decode.nodes import decode_node
from akash_ext.errors import Unavailable
from akash_ext.facts.nodes import Node
from akash_ext.kube.client import EVENTS, NODES, Kube, tolerate
from akash_ext.labels import FAULT_CONDITION, HOLD
from akash_ext.log import log
from akash_ext.state.budgets import Deferred
from akash_ext.tracking.schedule import digest

_SWAP_ATTEMPTS = 5
# Kubernetes keeps the Events of nodes here.
NODE_EVENTS_NAMESPACE = "default"


def change_hold(kube: Kube, seen: Node, change: HoldChange, reason: str, now: datetime) -> Outcome:
    path = NODES.path(name=seen.name)
    for _ in range(_SWAP_ATTEMPTS):
        raw = kube.read(path)
        node = decode_node(raw)
        if _what_matters(node) != _what_matters(seen):
            break
        with tolerate(409):
            kube.patch(path, _patch(msgspec.json.decode(raw), node, change))
            if change.step != "amend":
                _announce(kube, node, change, reason, now)
            return "worked"
    raise Deferred("the node has changed since it was judged", timedelta(seconds=0.2))


def _what_matters(node: Node) -> object:
    return node.uid, node.boot_id, node.unschedulable, node.hold


def _patch(current: dict[str, Any], node: Node, change: HoldChange) -> dict[str, Any]:
    lifting = change.step == "lift"
    record = None if lifting else msgspec.json.encode(change.hold).decode()
    version = current["metadata"]["resourceVersion"]
    patch: dict[str, Any] = {
        "metadata": {"resourceVersion": version, "annotations": {HOLD: record}}
    }
    # Once a person has lifted ours, whatever cordon is there now is theirs.
    if change.step == "set" or (lifting and node.held):
        if change.hold.kind == "cordon":
            patch["spec"] = {"unschedulable": None if lifting else True}
        else:
            taints = [t for t in current["spec"].get("taints") or () if t["key"] != HOLD]
            taints += [] if lifting else [{"key": HOLD, "effect": "NoSchedule"}]
            patch["spec"] = {"taints": taints}
    return patch


def _announce(kube: Kube, node: Node, change: HoldChange, reason: str, now: datetime) -> None:
    """The hold stands or falls without these, so failing here must not have it done again."""
    lifting = change.step == "lift"
    word = "Lifted" if lifting else f"{change.hold.kind.title()}ed"
    condition = {"type": FAULT_CONDITION, "$patch": "delete"}
    if not lifting:
        condition = {"type": FAULT_CONDITION, "status": "True", "reason": word, "message": reason}
        condition["lastTransitionTime"] = whole_time(now)
    try:
        status = {"status": {"conditions": [condition]}}
        kube.patch(NODES.path(name=node.name) + "/status", status, strategic=True)
    except Unavailable as error:
        log().warning("node condition not written", node=node.name, error=str(error))
    with suppress(Unavailable):
        regarding = {"kind": "Node", "name": node.name or "", "uid": node.uid}
        name = f"akash-ext.{digest([node.name, now])}"
        body = event_body(name, regarding, f"AkashExt{word}", reason, not lifting, now)
        kube.create(EVENTS.path(NODE_EVENTS_NAMESPACE), body)
