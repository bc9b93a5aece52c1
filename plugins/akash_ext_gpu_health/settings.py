"""The keys of `[plugins.gpu-health]`."""

from typing import Annotated

from msgspec import Meta, Struct

from akash_ext_gpu_health.meanings import XidOverride

_OUR_CONDITION = "AkashExtFault"
_HEALTHY_WHEN_TRUE = "Ready"


class Settings(Struct, frozen=True, kw_only=True):
    storm_pods: Annotated[int, Meta(ge=1, le=100)] = 3
    storm_seconds: Annotated[float, Meta(ge=1, le=86400)] = 600
    replace_after_faults: Annotated[int, Meta(ge=1, le=100)] = 3
    replace_within_days: Annotated[float, Meta(gt=0, le=365)] = 7
    insist: bool = False
    fault_conditions: tuple[str, ...] = ()
    xids: dict[str, XidOverride] = {}

    def __post_init__(self) -> None:
        for code in self.xids:
            if not (code.isascii() and code.isdigit()) or code.startswith("0"):
                raise ValueError(f"xids: {code!r} is not an Xid; write a number such as 79")
        for entry in self.fault_conditions:
            _check_condition(entry)


def split_condition(entry: str) -> tuple[str, str]:
    """Returns the type of a node condition, and the status in which it means a fault."""
    name, _, status = entry.partition("=")
    return name, status or "True"


def _check_condition(entry: str) -> None:
    name, status = split_condition(entry)
    if not name or name != "".join(name.split()) or status not in ("True", "False"):
        raise ValueError(f"fault_conditions: write {entry!r} as Type, Type=True or Type=False")
    if name in (_OUR_CONDITION, _HEALTHY_WHEN_TRUE):
        raise ValueError(f"fault_conditions: {name} cannot serve as a sign of a GPU fault")
