"""What the words and fields of `nvidia-smi` mean, by their names in `-q` and in a query."""

import re
from collections.abc import Iterator

from akash_ext.sources.gpus.identity import UUID, model_name, serial_number

_NVML_CODES = {
    "insufficient permissions": 4,
    "external power": 8,
    "driver not loaded": 9,
    "couldn't communicate with the nvidia driver": 9,
    "timeout": 10,
    "interrupt": 11,
    "libnvidia-ml": 12,
    "library not found": 12,
    "command not found": 12,
    "'nvidia-smi' not found": 12,
    "function not found": 13,
    "inforom": 14,
    "gpu is lost": 15,
    "gpu requires res": 16,
    "blocked by the operating system": 17,
    "version mismatch": 18,
    "insufficient memory": 20,
    "not in ready state": 27,
    "gpu not found": 28,
    "unknown error": 999,
    "no devices were found": 6,
    "not found": 6,
}
_MODELS = ("Product Name", "name", "gpu_name")
_SERIALS = ("Serial Number", "serial", "gpu_serial")
_RECOVERY = ("GPU Recovery Action", "gpu_recovery_action")
_RECOVERY_ACTIONS = {
    "None": 0, "Reset": 1, "GPU Reset": 1, "Reboot": 2, "Node Reboot": 2, "Drain P2P": 3,
    "Drain and Reset": 4,
}  # fmt: skip
# Other fields called Pending hold a mode, and never a Yes.
_WHEN_YES: dict[tuple[str, ...], tuple[str, object]] = {
    (
        "Pending", "Pending Page Blacklist", "Channel Repair Pending", "remapped_rows.pending",
        "retired_pages.pending",
    ): ("remap_pending", True),
    ("Remapping Failure Occurred", "remapped_rows.failure"): ("remap_failed", True),
    ("SRAM Threshold Exceeded", "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded"): (
        "sram_worn", True,
    ),
    ("Reset Required", "reset_status.reset_required"): ("recovery_action", 1),
    ("Drain and Reset Recommended", "reset_status.drain_and_reset_recommended"): (
        "recovery_action", 4,
    ),
}  # fmt: skip
_FLAGS = {name: fact for names, fact in _WHEN_YES.items() for name in names}
_NO_FABRIC_ERROR = re.compile(r"(?i)\[?(?:(?:NVML_)?Success|N/A|Not Supported|$)")
_IN_PLACE_OF_A_READING = re.compile(r"(GPU requires res|GPU is lost)|ERR!|Unknown Error")


def nvml_code(text: str) -> int | None:
    lowered = text.lower()
    return next((code for words, code in _NVML_CODES.items() if words in lowered), None)


def card_facts(name: str, value: str) -> Iterator[tuple[str, object]]:
    """Fields of `GpuCard`, with their values."""
    if error := _IN_PLACE_OF_A_READING.search(value):
        # It may be no more than one sensor.
        yield ("probe_error", nvml_code(error[1])) if error[1] else ("readings_failed", True)
    elif re.fullmatch(UUID, value):
        yield "uuid", value
    elif name in _MODELS:
        yield "model", model_name(value)
    elif name in _SERIALS:
        yield "serial", serial_number(value)
    elif name in _RECOVERY and value in _RECOVERY_ACTIONS:
        yield "recovery_action", _RECOVERY_ACTIONS[value]
    elif name in _FLAGS and (value == "Yes" or (value == "1" and "." in name)):
        yield _FLAGS[name]
    elif name == "fabric.state" and value in ("In Progress", "Not Started"):
        yield "fabric", "waiting"
    elif (name == "fabric.status" and not _NO_FABRIC_ERROR.match(value)) or (name, value) == (
        "fabric.summary",
        "Unhealthy",
    ):
        yield "fabric", "failed"
