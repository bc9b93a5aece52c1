"""Asking the NVIDIA driver about the cards, through NVML or `nvidia-smi`."""

import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from akash_ext.agent import proc_driver
from akash_ext.agent.child import Child, Output
from akash_ext.api.agent_facts import GpuCard, GpuEvent
from akash_ext.config import AgentConfig
from akash_ext.sources.gpus.identity import driver_version, model_name, serial_number
from akash_ext.sources.gpus.nvidia_smi import read_nvidia_smi
from akash_ext.text import describe_error

_NVML_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("nvml_child.py"))]
# No process list, and one reading that has to come from the card itself.
# An older nvidia-smi refuses the whole query for one field that it does not know.
_SMI_FIELDS = (
    "pci.bus_id,uuid,temperature.gpu,name,serial,driver_version,"
    "ecc.errors.uncorrected.volatile.total,retired_pages.pending"
)
_SMI_QUERY = [f"--query-gpu={_SMI_FIELDS}", "--format=csv"]
_NO_LIBRARY = 12
# At the start, these speak of the driver's installation or of our container, not of a card.
_SET_UP_ERRORS = {4, 9, _NO_LIBRARY, 13, 17, 18, 999}
# No driver, another version, and lost device access: the tenants' containers may well share these.
_SHARED_ERRORS = {9, 18, 999}
_SET_UP_STATUSES = {2, 3, 4, 9, 12, 13, 18, 126, 127}


class ProbeResult(Struct, frozen=True):
    state: Literal["off", "ok", "failed", "hung"]
    cards: tuple[GpuCard, ...] = ()
    unplaced_errors: tuple[int, ...] = ()
    """Of cards that could not even give their address, in the driver's order."""
    problem: str | None = None
    driver: str | None = None
    start_errors: tuple[GpuEvent, ...] = ()


class _NvmlLine(Struct):
    start_error: int | None = None
    said: str = ""
    driver: str | None = None
    pci: str | None = None
    uuid: str | None = None
    model: str | None = None
    serial: str | None = None
    probe_error: int | None = None
    recovery_action: int | None = None
    remap_pending: bool = False
    remap_failed: bool = False
    uncorrected_errors: int = 0
    sram_worn: bool = False
    readings_failed: bool = False
    fabric: Literal["waiting", "failed"] | None = None


class Probes:
    def __init__(self, config: AgentConfig, proc: Path = proc_driver.FOLDER) -> None:
        self._config, self._proc = config, proc
        self._child = Child(config.probe_timeout_seconds)

    def run(self) -> ProbeResult:
        try:
            return self._run(self._config.probe)
        except OSError as error:
            return ProbeResult(
                "off", problem=f"cannot run {error.filename}: {describe_error(error)}"
            )

    def close(self) -> None:
        self._child.close()

    def _run(self, way: str) -> ProbeResult:
        if way in ("auto", "nvml"):
            output = self._child.run(_NVML_COMMAND)
            lines = _nvml_lines(output.text)
            if way == "nvml" or not any(line.start_error == _NO_LIBRARY for line in lines):
                driver = driver_version(lines[0].driver) if lines else None
                answers = [line for line in lines if line.driver is None]
                return replace(_from_nvml(output, answers), driver=driver)
        if way == "nvidia-smi" or (way == "auto" and shutil.which(self._config.nvidia_smi)):
            return _from_nvidia_smi(self._child.run([self._config.nvidia_smi, *_SMI_QUERY]))
        return self._name_cards() if way == "auto" else ProbeResult("off")

    def _name_cards(self) -> ProbeResult:
        """No probe, since it shows nothing of their health. A stuck driver blocks this read too."""
        files = proc_driver.files_in(self._proc)
        text = self._child.run(["cat", *files]).text if files else ""
        return ProbeResult(
            "off", proc_driver.read_cards(text), driver=proc_driver.read_driver(text)
        )


def _nvml_lines(text: str) -> list[_NvmlLine]:
    lines = []
    for line in text.splitlines():
        # The library prints warnings of its own.
        with suppress(msgspec.DecodeError):
            lines.append(msgspec.json.decode(line, type=_NvmlLine))
    return lines


def _from_nvml(output: Output, lines: list[_NvmlLine]) -> ProbeResult:
    if lines and lines[0].start_error is not None:
        if lines[0].start_error in _SET_UP_ERRORS:
            error = GpuEvent(kind="probe-error", code=lines[0].start_error)
            return _not_set_up(f"NVML does not start: {lines[0].said}", [error])
        return ProbeResult("failed")
    cards = tuple(_card(line) for line in lines if line.pci)
    if output.status is None:
        return ProbeResult("hung", cards)
    if output.status and not lines:
        return ProbeResult("off", problem=f"the NVML reader {_last_words(output)}")
    errors = tuple(line.probe_error for line in lines if line.probe_error and not line.pci)
    if lines and not cards and not errors:
        return ProbeResult("off", problem="NVML gives this container access to no card")
    return ProbeResult(_state(cards) if output.status == 0 else "failed", cards, errors)


def _card(line: _NvmlLine) -> GpuCard:
    card = msgspec.convert(line, GpuCard, from_attributes=True)
    return replace(card, model=model_name(card.model), serial=serial_number(card.serial))


def _from_nvidia_smi(output: Output) -> ProbeResult:
    said = read_nvidia_smi(output.text)
    cards = tuple(card for card in said.cards if card.pci)
    if output.status is None:
        return ProbeResult("hung", cards)
    errors = tuple(e.code for e in said.events if e.code and not e.pci for _ in range(e.count))
    if cards:
        return ProbeResult(_state(cards), cards, errors, driver=said.driver)
    if "device handle" not in output.text and (
        output.status in _SET_UP_STATUSES
        or _SET_UP_ERRORS.intersection(errors)
        or not (said.events or output.status)
    ):
        return _not_set_up(f"nvidia-smi {_last_words(output)}", said.events)
    return ProbeResult("failed")


def _not_set_up(problem: str, errors: Iterable[GpuEvent]) -> ProbeResult:
    shared = tuple(error for error in errors if error.code in _SHARED_ERRORS)
    return ProbeResult("off", problem=problem, start_errors=shared)


def _state(cards: tuple[GpuCard, ...]) -> Literal["ok", "failed"]:
    return "ok" if any(card.probe_error is None for card in cards) else "failed"


def _last_words(output: Output) -> str:
    return f"ended with status {output.status}: {output.text.strip()[-250:] or 'no output'}"
