"""Phrases that several findings share."""

from collections.abc import Iterable

from akash_ext import Pod, format_amount

_NAMED_PODS = 5


def amount(resource: str, value: int) -> str:
    """As in `1 GPU`, `0.5 CPUs` and `16Gi of memory`."""
    figure = format_amount(resource, value)
    if resource in ("gpu", "cpu"):
        return f"{figure} {resource.upper()}{'' if figure in ('1', '-1') else 's'}"
    return f"{figure} of {noun(resource)}"


def noun(resource: str) -> str:
    return {"gpu": "GPUs", "cpu": "CPUs", "storage": "ephemeral storage"}.get(resource, resource)


def pod_names(pods: Iterable[Pod]) -> list[str]:
    names = sorted(f"{pod.namespace}/{pod.name}" for pod in pods)
    rest = len(names) - _NAMED_PODS
    return names if rest <= 0 else [*names[:_NAMED_PODS], f"{rest} more"]
