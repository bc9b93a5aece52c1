"""A program that queries NVML for each card and prints one line of JSON per card.

Its argument is the library's path. It runs in its own process, because a call can block forever and
an open handle can block a GPU reset or a driver upgrade.

It imports nothing from akash-ext, so that it starts quickly.
"""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL, byref
from typing import Any

_NO_LIBRARY = 12
_NO_PERMISSION = 4
_UNKNOWN = 999
# Power, timeout, interrupt, InfoROM, GPU lost, reset required, not found. Once a card has returned
# a handle, any other error concerns the query: many are unsupported on GeForce or in MIG mode.
_CARD_ERRORS = {8, 10, 11, 14, 15, 16, 28}
_RECOVERY_ACTION_FIELD = 230
_FABRIC_WAITING, _FABRIC_COMPLETED = (1, 2), 3
_NVLINK_ERROR_FIELDS = [52, 59]  # replays and recoveries, summed over the links
_THROTTLE_REASONS = {
    0x4: "power-cap",
    0x8: "hw-slowdown",
    0x20: "sw-thermal",
    0x40: "hw-thermal",
    0x80: "hw-power-brake",
}
_POWER_SAVING_STATES = range(5, 16)


def main(library: str) -> None:
    try:
        import pynvml

        # pynvml asks for the library by name, and so gets this one. Putting its folder on the
        # search path instead would bring in the node's glibc too.
        CDLL(library)
    except (ImportError, OSError) as error:
        return _print(start_error=_NO_LIBRARY, message=str(error))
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
    state = call(nvml.nvmlDeviceGetPerformanceState, handle, unknown_counts=True)
    fields = call(nvml.nvmlDeviceGetFieldValues, handle, [_RECOVERY_ACTION_FIELD])
    if fields and fields[0].nvmlReturn == nvml.NVML_SUCCESS:
        card["recovery_action"] = fields[0].value.uiVal
    if rows := call(nvml.nvmlDeviceGetRemappedRows, handle):
        card["remap_pending"], card["remap_failed"] = bool(rows[2]), bool(rows[3])
    else:
        card["remap_pending"] = bool(call(nvml.nvmlDeviceGetRetiredPagesPendingStatus, handle))
    for query in (_memory_errors, _sram_wear, _fabric):
        card |= _optional(nvml, query, nvml, handle) or {}
    if "probe_error" not in card and (readings := _telemetry(nvml, handle)):
        card["telemetry"] = readings | {"is_idle": state in _POWER_SAVING_STATES}
    return card


def _optional(nvml: Any, query: Callable[..., Any], *arguments: object) -> Any:
    """Returns `None` if the card, the driver or an older nvidia-ml-py does not have the query."""
    with suppress(nvml.NVMLError, AttributeError):
        return query(*arguments)
    return None


def _telemetry(nvml: Any, handle: object) -> dict[str, object]:
    def read(name: str, *arguments: object) -> Any:
        return _optional(nvml, lambda: getattr(nvml, f"nvmlDeviceGet{name}")(handle, *arguments))

    # Where there are two names, the second is that of older drivers.
    sensor = nvml.NVML_TEMPERATURE_GPU
    reasons = read("CurrentClocksEventReasons") or read("CurrentClocksThrottleReasons") or 0
    links = [read("NvLinkState", link) for link in range(nvml.NVML_NVLINK_MAX_LINKS)]
    fields = read("FieldValues", _NVLINK_ERROR_FIELDS) or ()
    errors = [each.value.ullVal for each in fields if each.nvmlReturn == nvml.NVML_SUCCESS]
    corrected = nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_VOLATILE_ECC
    readings = {
        "celsius": read("TemperatureV", sensor) or read("Temperature", sensor),
        "max_celsius": read("TemperatureThreshold", nvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX)
        or read("TemperatureThreshold", nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN),
        "throttle_reasons": [why for bit, why in _THROTTLE_REASONS.items() if reasons & bit]
        or None,
        "pcie_width": read("CurrPcieLinkWidth"),
        "pcie_generation": read("MaxPcieLinkGeneration"),
        "pcie_replays": read("PcieReplayCounter"),
        "nvlinks_up": sum(map(bool, links)) if set(links) != {None} else None,
        "nvlink_errors": sum(errors) if errors else None,
        "corrected_errors": read("TotalEccErrors", *corrected),
    }
    return {name: value for name, value in readings.items() if value is not None}


def _memory_errors(nvml: Any, handle: object) -> dict[str, object]:
    kind, period = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
    return {"uncorrected_errors": nvml.nvmlDeviceGetTotalEccErrors(handle, kind, period)}


def _sram_wear(nvml: Any, handle: object) -> dict[str, object]:
    status = nvml.c_nvmlEccSramErrorStatus_v1_t()
    nvml.nvmlDeviceGetSramEccErrorStatus(handle, byref(status))
    return {"sram_worn": bool(status.bThresholdExceeded)}


def _fabric(nvml: Any, handle: object) -> dict[str, object]:
    try:
        info = nvml.c_nvmlGpuFabricInfo_v2_t()
        info.version = nvml.nvmlGpuFabricInfo_v2
        nvml.nvmlDeviceGetGpuFabricInfoV(handle, byref(info))
    except (nvml.NVMLError, AttributeError):  # an older driver has only the deprecated call
        info = nvml.c_nvmlGpuFabricInfo_t()
        nvml.nvmlDeviceGetGpuFabricInfo(handle, byref(info))
    if info.state == _FABRIC_COMPLETED and info.status:
        return {"fabric": "failed"}
    return {"fabric": "waiting"} if info.state in _FABRIC_WAITING else {}


def _print(**facts: object) -> None:
    print(json.dumps(facts), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
