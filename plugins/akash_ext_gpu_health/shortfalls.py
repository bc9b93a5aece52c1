"""What a node has and lacks for one pod, in words."""

from akash_ext import Resources, format_amount
from akash_ext_gpu_health.wording import listed

_ORDER = ("gpu", "cpu", "memory", "storage")
_UNITS = {"gpu": "GPU", "cpu": "CPU"}


def lacking(wanted: Resources, free: Resources) -> list[str]:
    need, have = wanted.as_dict(), free.floored().as_dict()
    return [name for name in _ORDER if need[name] > have[name]]


def needs(wanted: Resources) -> str:
    need = wanted.as_dict()
    return listed([_amount(name, need[name]) for name in _ORDER if need[name]])


def shortfall(wanted: Resources, free: Resources) -> str:
    """As in "has 1 GPU free but 8 of the 16 CPUs", or "has the CPUs but no GPU"."""
    need, have, short = wanted.as_dict(), free.floored().as_dict(), lacking(wanted, free)
    lacks = listed([_lack(name, have[name], need[name]) for name in short])
    if need["gpu"] and "gpu" not in short:
        return f"has {_amount('gpu', have['gpu'])} free but {lacks}"
    if need["cpu"] and "cpu" not in short:
        return f"has the CPUs but {lacks}"
    return f"has {lacks}"


def _amount(resource: str, amount: int) -> str:
    figure = format_amount(resource, amount)
    if unit := _UNITS.get(resource):
        return f"{figure} {unit}{'' if figure == '1' else 's'}"
    return f"{figure} of {resource}"


def _lack(resource: str, have: int, need: int) -> str:
    if not have:
        return f"no {_UNITS.get(resource, resource)}"
    return f"{format_amount(resource, have)} of the {_amount(resource, need)}"
