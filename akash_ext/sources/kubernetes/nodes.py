"""Decoding a Kubernetes node into a `Node`. Pod and agent data are added later."""

import re

import msgspec
from msgspec import Raw, field
from msgspec.structs import replace

from akash_ext.api.facts import Hold, Node
from akash_ext.clock import real_time
from akash_ext.labels import FIELD_MANAGER, HOLD, RECOUNT
from akash_ext.sources.decoding import (
    GPU_RESOURCES,
    Quantity,
    Shape,
    decode_shape,
    parse_quantity,
    parse_resources,
)
from akash_ext.sources.kubernetes.shapes import Condition

_CORDON_TAINT = "node.kubernetes.io/unschedulable"
# Beyond ten field managers the API server merges the oldest into `ancient-changes`, which then
# likely owns our cordon. If the cordon was the admin's, our annotation already says so.
_POSSIBLY_OUR_MANAGERS = (FIELD_MANAGER, "ancient-changes")
# Shared cards, MIG slices, cards passed to virtual machines by model name, and AMD partitions.
# Both vendors also name network adapters and FPGAs under their domains.
_OTHER_GPU = re.compile(r"nvidia\.com/(gpu\.|mig-|[A-Z])|amd\.com/[a-z]px_nps")


class _Manager(Shape):
    manager: str = ""
    fields_v1: Raw = Raw()


class _Metadata(Shape):
    name: str
    uid: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    managed_fields: list[_Manager] = []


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
    return Node(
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
            if taint.effect != "PreferNoSchedule" and taint.key != _CORDON_TAINT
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


def _hold(node: _NodeObject) -> Hold | None:
    try:
        hold = msgspec.json.decode((node.metadata.annotations or {})[HOLD], type=Hold)
    except (KeyError, msgspec.DecodeError):
        return None
    if hold.kind == "taint":
        in_force = any(taint.key == HOLD for taint in node.spec.taints or ())
    else:
        in_force = node.spec.unschedulable and not _cordoned_by_another(node)
    return replace(hold, in_force=hold.in_force and in_force)


def _cordoned_by_another(node: _NodeObject) -> bool:
    """Returns whether someone replaced our cordon with their own, even while we were down."""
    return any(
        entry.manager not in _POSSIBLY_OUR_MANAGERS
        and b'"f:unschedulable"' in bytes(entry.fields_v1)
        for entry in node.metadata.managed_fields
    )
