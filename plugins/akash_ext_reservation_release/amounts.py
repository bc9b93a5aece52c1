"""Arithmetic on `Resources`, and their text form."""

from collections.abc import Iterable

from akash_ext import Inventory, Resources, format_amount

NOTHING = Resources()
_NOUNS = {"gpu": "GPU", "cpu": "CPU", "memory": "memory", "storage": "storage"}


def total(amounts: Iterable[Resources]) -> Resources:
    cpu = gpu = memory = storage = 0
    for each in amounts:
        cpu, gpu = cpu + each.cpu, gpu + each.gpu
        memory, storage = memory + each.memory, storage + each.storage
    return Resources(cpu=cpu, gpu=gpu, memory=memory, storage=storage)


def least(one: Resources, other: Resources) -> Resources:
    """Returns the smaller amount of each resource."""
    return one - (one - other).floored()


def most(one: Resources, other: Resources) -> Resources:
    """Returns the larger amount of each resource."""
    return one + (other - one).floored()


def unleased(inventory: Inventory) -> Resources:
    """Returns what no pod uses, by the inventory operator's count."""
    return total((node.allocatable - node.allocated).floored() for node in inventory.nodes)


def format_resources(resources: Resources) -> str:
    """Returns text such as `8 GPU, 0.5 CPU, 16Gi memory`."""
    amounts = resources.as_dict()
    return ", ".join(
        f"{format_amount(name, amounts[name])} {noun}"
        for name, noun in _NOUNS.items()
        if amounts[name] > 0
    )
