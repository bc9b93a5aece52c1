"""Checks persistent storage. It is counted by class for the whole cluster, not by node."""

from collections.abc import Iterator

from akash_ext import Finding, Result, format_amount
from akash_ext_inventory_gate.context import CheckContext

_AKASH_CLASSES = ("beta1", "beta2", "beta3")
# The `ram` class is charged to a node's memory, and has no pool.
_RAM = "ram"


def check_storage(context: CheckContext) -> Iterator[Result]:
    free = _free_by_source(context)
    negative = {
        name: (size, source)
        for source, classes in free.items()
        for name, size in classes.items()
        if size < 0
    }
    for name, (size, source) in negative.items():
        yield _negative(name, size, source, context)
    for name, labelled in context.cluster.storage_classes.items():
        lacking = next((source for source, classes in free.items() if name not in classes), None)
        if not labelled and name in _AKASH_CLASSES:
            yield _unlabelled(name, context)
        elif labelled and lacking and name != _RAM:
            yield _missing(name, lacking, context)


def _free_by_source(context: CheckContext) -> dict[str, dict[str, int]]:
    free = {}
    if context.inventory and context.inventory.nodes:
        pools = context.inventory.storage.items()
        free["inventory"] = {name: pool.allocatable - pool.allocated for name, pool in pools}
    if context.status and context.status.nodes:
        free["provider"] = context.status.signed_storage
    return free


def _negative(name: str, size: int, source: str, context: CheckContext) -> Finding:
    return Finding(
        code="storage-negative",
        title="A storage class is overdrawn",
        severity="warning",
        key=name,
        message=f"Storage class {name} has {format_amount('storage', size)} available, "
        "so the provider bids on no volume of that class.",
        advice="Volumes claim more than the pool can hold. Check the pool's health and size, "
        "and look for volumes that closed leases left behind (kubectl get pv).",
        details={"class": name, "available": size},
        sources=(source,),
        confirm_after=context.confirm,
    )


def _unlabelled(name: str, context: CheckContext) -> Finding:
    return Finding(
        code="storage-missing",
        title="A storage class is not offered",
        severity="warning",
        key=name,
        message=f"Storage class {name} is not offered: it lacks the label akash.network=true.",
        advice=f"Run kubectl label storageclass {name} akash.network=true.",
        details={"class": name, "cause": "unlabelled"},
        sources=("storage-classes",),
        confirm_after=context.confirm,
    )


def _missing(name: str, source: str, context: CheckContext) -> Finding:
    where = "/status" if source == "provider" else "the operator's inventory"
    return Finding(
        code="storage-missing",
        title="A storage class is not offered",
        severity="warning",
        key=name,
        message=f"Storage class {name} is labelled for Akash, but is not in {where}.",
        advice="The operator counts Rook Ceph and local-path classes only. Check the class's "
        "provisioner, and look for its name in the operator's log.",
        details={"class": name, "cause": "not-counted"},
        sources=("storage-classes", source),
        confirm_after=context.confirm,
    )
