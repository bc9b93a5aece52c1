"""Small functions for text, commands and memory, which the host and plugins share."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

if TYPE_CHECKING:
    from akash_ext.api.facts import Cluster

T = TypeVar("T")


def format_time(time: datetime) -> str:
    """As Kubernetes writes it: `2030-01-01T12:00:00Z`."""
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_duration(span: timedelta) -> str:
    """For people: `45 s`, `12 min`, `3 h 5 min`, `2 d 4 h`."""
    seconds = max(0, round(span.total_seconds()))
    if seconds < 120:
        return f"{seconds} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    parts = (
        ((hours // 24, "d"), (hours % 24, "h")) if hours >= 48 else ((hours, "h"), (minutes, "min"))
    )
    return " ".join(f"{count} {unit}" for count, unit in parts if count)


def format_amount(resource: str, amount: int) -> str:
    """An amount as an SDL would spell it: `0.5` CPUs, `8` GPUs, `16Gi` of memory."""
    if resource == "gpu":
        return str(amount)
    if resource == "cpu":
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    for unit, size in (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10)):
        if abs(amount) >= size:
            return f"{amount / size:.2f}".rstrip("0").rstrip(".") + unit
    return str(amount)


def format_resource(resource: str, amount: int) -> str:
    """An amount with its noun: `1 GPU`, `0.5 CPUs`, `16Gi of memory`."""
    figure = format_amount(resource, amount)
    if resource in ("gpu", "cpu"):
        return f"{figure} {resource.upper()}{'' if figure in ('1', '-1') else 's'}"
    return f"{figure} of {'ephemeral storage' if resource == 'storage' else resource}"


def counted(count: int, noun: str) -> str:
    """`1 pod`, `12,000 pods`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5, *, total: int = 0) -> str:
    """`a, b and c`, or `a, b and 7 more`. Give `total` if `names` holds only some."""
    shown = list(names[:most])
    if more := max(total, len(names)) - len(shown):
        shown.append(f"{more:,} more")
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def sentences(*parts: str | None) -> str:
    """The parts that are not empty, joined by spaces."""
    return " ".join(filter(None, parts))


def restart_inventory_command(cluster: "Cluster") -> str:
    """The command that restarts the inventory operator."""
    namespace, name = cluster.provider_namespace, cluster.inventory_name
    return f"kubectl -n {namespace} rollout restart deployment/{name}"


def bid_command(cluster: "Cluster", verb: str, order_id: str | None) -> str:
    """The command that runs `tx market bid VERB` for an order, in the provider's pod."""
    owner, dseq, gseq, oseq = (order_id or "///").split("/")[:4]
    return (
        f"kubectl -n {cluster.provider_namespace} exec {cluster.provider_name}-0 -- "
        f"provider-services tx market bid {verb} --owner {owner} --dseq {dseq} --gseq {gseq} "
        f"--oseq {oseq}"
    )


def recall(memory: Mapping[str, Any], key: str, shape: type[T]) -> T:
    """A remembered value as the type `shape`, or `shape()` if it is missing or unreadable."""
    try:
        return msgspec.convert(memory[key], shape)
    except (KeyError, msgspec.ValidationError):
        return shape()
