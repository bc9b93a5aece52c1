"""Decoding a Kubernetes node into a `Node`. Pod and agent data are added later."""

import re

import msgspec
from msgspec import Raw, field
from msgspec.structs import replace

from akash_ext.api.facts import Hold, Node
from akash_ext.clock import real_time
from akash_ext.labels import CORDON_TAINT, FIELD_MANAGER, HOLD, RECOUNT
from akash_ext.sources.decoding import (
    GPU_RESOURCES,
    Quantity,
    Shape,
    decode_shape,
    parse_quantity,
    parse_resources,
)
from akash_ext.sources.kubernetes.shapes import Condition, FieldManager
from akash_ext.sources.redaction import quotable

# Beyond ten field managers, the API server merges the oldest into this one.
_FORGOTTEN_MANAGERS = "ancient-changes"
# Shared cards, MIG slices, cards passed to virtual machines by model name, and AMD partitions.
# Both vendors also name network adapters and FPGAs under their domains.
_OTHER_GPU = re.compile(r"nvidia\.com/(gpu\.|mig-|[A-Z])|amd\.com/[a-z]px_nps")


class _Metadata(Shape):
    name: str
    uid: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    managed_fields: list[FieldManager] = []


class _Taint(Shape):
    key: str = ""
    effect: str = ""


class _Spec(Shape):
    unschedulable: bool = False
    taints: list[_Taint] | None = None


class _Info(Shape):
    boot_id: str = field(default="", name="bootID")


class _Address(Shape):
    type: str = ""
    address: str = ""


class _Status(Shape):
    addresses: list[_Address] = []
    capacity: dict[str, Quantity] | None = None
    allocatable: dict[str, Quantity] | None = None
    conditions: list[Condition] = []
    node_info: _Info = field(default_factory=_Info)


class _NodeObject(Shape):
    metadata: _Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def decode_node(data: bytes | Raw) -> Node:
    node = decode_shape(data, _NodeObject, "node")
    status = node.status
    ready = next((c for c in status.conditions if c.type == "Ready"), Condition())
    addresses = {each.type: each.address for each in reversed(status.addresses)}
    fact = Node(
        name=node.metadata.name,
        uid=node.metadata.uid,
        address=addresses.get("InternalIP") or addresses.get("ExternalIP"),
        ready=ready.status == "True",
        ready_since=real_time(ready.last_transition_time),
        boot_id=status.node_info.boot_id or None,
        unschedulable=node.spec.unschedulable,
        taints=tuple(
            taint.key
            for taint in node.spec.taints or ()
            if taint.effect != "PreferNoSchedule" and taint.key != CORDON_TAINT
        ),
        hold=_hold(node),
        labels=node.metadata.labels or {},
        conditions={condition.type: condition.status for condition in status.conditions},
        capacity=None if status.capacity is None else parse_resources(status.capacity),
        allocatable=None if status.allocatable is None else parse_resources(status.allocatable),
        awaits_recount=RECOUNT in (status.capacity or {}),
        gpus_by_resource={
            name: parse_quantity(amount)
            for name, amount in (status.allocatable or {}).items()
            if name in GPU_RESOURCES
        },
        other_gpus={
            name: parse_quantity(amount)
            for name, amount in (status.allocatable or {}).items()
            if _OTHER_GPU.match(name)
        },
    )
    bad = fact.bad_conditions
    messages = {
        c.type: quotable(c.message) for c in status.conditions if c.type in bad and c.message
    }
    return replace(fact, condition_messages=messages)


def _hold(node: _NodeObject) -> Hold | None:
    try:
        hold = msgspec.json.decode((node.metadata.annotations or {})[HOLD], type=Hold)
    except (KeyError, msgspec.DecodeError):
        return None
    if not hold.in_force:
        return hold
    if hold.kind == "taint":
        return replace(hold, in_force=any(taint.key == HOLD for taint in node.spec.taints or ()))
    others = _cordoned_by(node) - {FIELD_MANAGER}
    return replace(
        hold,
        in_force=node.spec.unschedulable and not others,
        owner_unknown=node.spec.unschedulable and others == {_FORGOTTEN_MANAGERS},
    )


def _cordoned_by(node: _NodeObject) -> set[str]:
    """Returns the cordon's field managers, which reveal a cordon that a person has replaced."""
    entries = node.metadata.managed_fields
    return {each.manager for each in entries if b'"f:unschedulable"' in bytes(each.fields_v1)}
