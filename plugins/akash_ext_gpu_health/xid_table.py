"""The Xid table: what ships in `xids.toml`, under the operator's overrides."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Literal

import msgspec
from msgspec import Struct, field

FaultClass = Literal["application", "info", "warn", "confirm", "reset", "reboot", "repair"]
"""From the most harmless to the gravest."""


class XidOverride(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    fault_class: FaultClass | None = field(default=None, name="class")
    advice: str = ""


class Meaning(Struct, frozen=True):
    fault_class: FaultClass
    name: str
    advice: str = ""


class _Row(Struct):
    codes: list[int]
    name: str
    advice: str = ""


class _File(Struct):
    advice: dict[FaultClass, str]
    xids: dict[FaultClass, list[_Row]]


_FILE = msgspec.toml.decode(files(__package__).joinpath("xids.toml").read_bytes(), type=_File)
ADVICE: Mapping[FaultClass, str] = _FILE.advice
TABLE: Mapping[int, Meaning] = {
    code: Meaning(fault_class, entry.name, entry.advice)
    for fault_class, entries in _FILE.xids.items()
    for entry in entries
    for code in entry.codes
}
_UNLISTED = Meaning("warn", "a code that akash-ext does not know")

RECOVERY_XID = 154
RECOVERY_ACTIONS: Mapping[int | None, Meaning] = {
    0: Meaning("info", "the driver asks for no more recovery"),
    1: Meaning("reset", "the driver asks for a GPU reset"),
    2: Meaning("reboot", "the driver asks for a reboot"),
    3: Meaning("warn", "the driver asks for peer traffic to stop"),
    4: Meaning("reset", "the driver asks for the GPU to be drained and reset"),
    5: Meaning("warn", "the driver asks for the IMEX domain to be recovered"),
    6: Meaning("reset", "the driver asks for a bus reset"),
    7: Meaning("reboot", "the driver asks for a reboot"),
}


def xid_meaning(
    code: int, fatal: bool | None, recovery_action: int | None, override: XidOverride | None
) -> Meaning:
    meaning = _by_payload(code, fatal, recovery_action) or TABLE.get(code, _UNLISTED)
    # The driver's all-clear is never a fault, whatever class the operator gives Xid 154.
    if override is None or recovery_action == 0:
        return meaning
    if override.fault_class in (None, meaning.fault_class):
        return Meaning(meaning.fault_class, meaning.name, override.advice or meaning.advice)
    return Meaning(override.fault_class or meaning.fault_class, meaning.name, override.advice)


def _by_payload(code: int, fatal: bool | None, recovery_action: int | None) -> Meaning | None:
    if code == RECOVERY_XID and (asked := RECOVERY_ACTIONS.get(recovery_action)):
        if asked.fault_class in ("reset", "reboot"):
            return Meaning("confirm", asked.name, ADVICE[asked.fault_class])
        return asked
    if fatal is None:
        return None
    if fatal:
        return Meaning("reset", "a fatal NVLink error")
    return Meaning("info", "an NVLink error that is not fatal")
