"""Times, counts and limits as a tenant reads them."""

from datetime import datetime

from akash_ext import Resources, format_amount

MEMORY_KEY = "resources.memory.size"
STORAGE_KEY = "resources.storage"


def is_dated(time: datetime) -> bool:
    """Whether the time is real. Saved text may not say when a container ended."""
    return time.year > 1970


def times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def limit(limits: Resources, resource: str) -> str:
    """` of 16Gi`, to follow the word "limit"; nothing where the pod has none."""
    amount = limits.as_dict()[resource]
    return f" of {format_amount(resource, amount)}" if amount else ""
