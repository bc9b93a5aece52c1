"""Sums and words for resources."""

from collections.abc import Iterable

from akash_ext import Inventory, Resources, format_amount

NOTHING = Resources()
_NOUNS = {"gpu": "GPU", "cpu": "CPU", "memory": "memory", "storage": "storage"}


def total(amounts: Iterable[Resources]) -> Resources:
    return sum(amounts, NOTHING)


def least(one: Resources, other: Resources) -> Resources:
    """The smaller amount of each resource."""
    return one - (one - other).floored()


def most(one: Resources, other: Resources) -> Resources:
    """The larger amount of each resource."""
    return one + (other - one).floored()


def unleased(inventory: Inventory) -> Resources:
    """What no pod takes, by the inventory operator's count."""
    return total((node.allocatable - node.allocated).floored() for node in inventory.nodes)


def in_words(resources: Resources) -> str:
    """As in `8 GPU, 0.5 CPU, 16Gi memory`."""
    amounts = resources.as_dict()
    return ", ".join(
        f"{format_amount(name, amounts[name])} {noun}"
        for name, noun in _NOUNS.items()
        if amounts[name] > 0
    )
