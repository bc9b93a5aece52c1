"""A program that queries NVML for each card and prints one line of JSON per card.

It runs in its own process, because a call can block forever and an open handle can block a GPU
reset. It imports nothing from akash-ext, so that it starts quickly.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref
from typing import Any

_NO_LIBRARY = 12
_NO_PERMISSION = 4
_UNKNOWN = 999
# Power, timeout, interrupt, InfoROM, GPU lost, reset required, not found. Once a card has returned
# a handle, any other error concerns the query: many are unsupported on GeForce or in MIG mode.
_CARD_ERRORS = {8, 10, 11, 14, 15, 16, 28}
_RECOVERY_ACTION_FIELD = 230
_FABRIC_WAITING, _FABRIC_COMPLETED = (1, 2), 3


def main() -> None:
    try:
        import pynvml
    except ImportError:
        return _print(start_error=_NO_LIBRARY, message="nvidia-ml-py is not installed")
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return _print(start_error=error.value, message=str(error))
    with suppress(pynvml.NVMLError):
        _print(driver=pynvml.nvmlSystemGetDriverVersion())
    for index in range(count):
        _print(**_probe_card(pynvml, index))
    pynvml.nvmlShutdown()


def _probe_card(nvml: Any, index: int) -> dict[str, object]:
    card: dict[str, object] = {}

    def call(query: Callable[..., Any], *arguments: object, unknown_counts: bool = False) -> Any:
        try:
            return query(*arguments)
        except nvml.NVMLError as error:
            if error.value in _CARD_ERRORS:
                card.setdefault("probe_error", error.value)
            elif error.value == _UNKNOWN and unknown_counts:
                card["readings_failed"] = True
            return None

    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
    except nvml.NVMLError as error:
        return {} if error.value == _NO_PERMISSION else {"probe_error": error.value}
    if bus := call(nvml.nvmlDeviceGetPciInfo, handle):
        card["pci"] = f"{bus.domain:04x}:{bus.bus:02x}:{bus.device:02x}"
    card["uuid"] = call(nvml.nvmlDeviceGetUUID, handle)
    card["model"] = call(nvml.nvmlDeviceGetName, handle)
    # The serial is in the InfoROM, whose errors do not show whether the card works.
    with suppress(nvml.NVMLError):
        card["serial"] = nvml.nvmlDeviceGetSerial(handle)
    # The address and UUID can come from a cache. This query has to reach the card.
    call(nvml.nvmlDeviceGetPerformanceState, handle, unknown_counts=True)
    fields = call(nvml.nvmlDeviceGetFieldValues, handle, [_RECOVERY_ACTION_FIELD])
    if fields and fields[0].nvmlReturn == nvml.NVML_SUCCESS:
        card["recovery_action"] = fields[0].value.uiVal
    if rows := call(nvml.nvmlDeviceGetRemappedRows, handle):
        card["remap_pending"], card["remap_failed"] = bool(rows[2]), bool(rows[3])
    else:
        card["remap_pending"] = bool(call(nvml.nvmlDeviceGetRetiredPagesPendingStatus, handle))
    for query in (_memory_errors, _sram_wear, _fabric):
        # An older nvidia-ml-py lacks some of these calls.
        with suppress(nvml.NVMLError, AttributeError):
            card |= query(nvml, handle)
    return card


def _memory_errors(nvml: Any, handle: object) -> dict[str, object]:
    kind, period = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
    return {"uncorrected_errors": nvml.nvmlDeviceGetTotalEccErrors(handle, kind, period)}


def _sram_wear(nvml: Any, handle: object) -> dict[str, object]:
    status = nvml.c_nvmlEccSramErrorStatus_v1_t()
    nvml.nvmlDeviceGetSramEccErrorStatus(handle, byref(status))
    return {"sram_worn": bool(status.bThresholdExceeded)}


def _fabric(nvml: Any, handle: object) -> dict[str, object]:
    info = nvml.c_nvmlGpuFabricInfo_t()
    nvml.nvmlDeviceGetGpuFabricInfo(handle, byref(info))
    if info.state == _FABRIC_COMPLETED and info.status:
        return {"fabric": "failed"}
    return {"fabric": "waiting"} if info.state in _FABRIC_WAITING else {}


def _print(**facts: object) -> None:
    print(json.dumps(facts), flush=True)


if __name__ == "__main__":
    main()
