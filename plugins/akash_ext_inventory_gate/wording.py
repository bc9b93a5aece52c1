"""Phrases that several findings share."""

from collections.abc import Iterable

from akash_ext import Pod

_NAMED_PODS = 5


def noun(resource: str) -> str:
    return {"gpu": "GPUs", "cpu": "CPUs", "storage": "ephemeral storage"}.get(resource, resource)


def pod_names(pods: Iterable[Pod]) -> list[str]:
    names = sorted(f"{pod.namespace}/{pod.name}" for pod in pods)
    rest = len(names) - _NAMED_PODS
    return names if rest <= 0 else [*names[:_NAMED_PODS], f"{rest} more"]
