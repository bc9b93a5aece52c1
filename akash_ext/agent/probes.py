"""Queries the NVIDIA driver in a child process, through NVML, `nvidia-smi` or /proc."""

import os
import platform
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from akash_ext.agent.trends import Trends
from akash_ext.api.agent_facts import GpuCard, GpuEvent
from akash_ext.config import AgentConfig
from akash_ext.sources.gpus.identity import (
    PCI,
    UUID,
    VERSION,
    driver_version,
    model_name,
    pci_address,
    serial_number,
)
from akash_ext.sources.gpus.nvidia_smi import read_nvidia_smi
from akash_ext.text import describe_error

_MAX_OUTPUT_BYTES = 2**20
_CHILD_POLL_SECONDS = 0.05
_KILL_WAIT_SECONDS = 0.5

_LIBRARY = "libnvidia-ml.so.1"
# The GPU Operator's driver container comes first: a host may keep the files of an earlier driver.
_DRIVER_ROOTS = ("/run/nvidia/driver", "/")
_MULTIARCH = f"lib/{platform.machine()}-linux-gnu"
_LIBRARY_FOLDERS = (
    f"usr/{_MULTIARCH}",
    # Debian's link to this folder leads through /etc/alternatives, which the chart does not mount.
    f"usr/{_MULTIARCH}/nvidia/current",
    "usr/lib64",
    "usr/lib",
    _MULTIARCH,
    "lib64",
)
_MAX_LINKS = 8

_NVML_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("nvml_child.py"))]
# The query has no process list, and one reading (the temperature) that must come from the card. An
# older nvidia-smi rejects the whole query if it does not know one field.
_SMI_FIELDS = (
    "pci.bus_id,uuid,temperature.gpu,name,serial,driver_version,"
    "ecc.errors.uncorrected.volatile.total,retired_pages.pending"
)
_SMI_QUERY = [f"--query-gpu={_SMI_FIELDS}", "--format=csv"]
_NO_LIBRARY = 12
# From nvmlInit, these errors concern the driver installation or our container, not a card.
_SETUP_ERRORS = {4, 9, _NO_LIBRARY, 13, 17, 18, 999}
# No driver, version mismatch and lost device access: these may affect tenants' containers too.
_SHARED_ERRORS = {9, 18, 999}
_SETUP_STATUSES = {2, 3, 4, 9, 12, 13, 18, 126, 127}

_PROC_FOLDER = Path("/proc/driver/nvidia")
_PROC_DRIVER = re.compile(rf"^NVRM version: .*? ({VERSION})\b", re.MULTILINE)


class Output(NamedTuple):
    text: str
    status: int | None
    """The exit status, or `None` after a timeout."""


class Child:
    """Runs a program that may hang forever, even after SIGKILL.

    Only one process runs at a time, because callers of a stuck driver pile up in the kernel.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def run(self, command: list[str]) -> Output:
        """Runs the command until it exits or times out. Raises `OSError` if it cannot start."""
        if self._closed or self._is_stuck():
            return Output("", None)
        self._process = process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert process.stdout
        with process.stdout:
            output = self._collect(process, process.stdout.fileno())
        self._kill()
        return output

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _is_stuck(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            if self._process:
                self._process.wait(_KILL_WAIT_SECONDS)
            return False
        return True

    def _collect(self, process: subprocess.Popen[bytes], fd: int) -> Output:
        data, deadline = b"", time.monotonic() + self._timeout
        while time.monotonic() < deadline and not self._closed:
            status = process.poll()
            ready = select.select([fd], [], [], _CHILD_POLL_SECONDS)[0]
            if ready and len(data) < _MAX_OUTPUT_BYTES and (chunk := os.read(fd, 2**16)):
                data += chunk
            elif status is not None:
                return Output(data.decode(errors="replace"), status)
            elif ready:
                time.sleep(_CHILD_POLL_SECONDS)
        return Output(data.decode(errors="replace"), None)

    def _kill(self) -> None:
        if self._process and self._process.returncode is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)


class ProbeResult(Struct, frozen=True):
    state: Literal["off", "ok", "failed", "hung"]
    cards: tuple[GpuCard, ...] = ()
    unaddressed_errors: tuple[int, ...] = ()
    """Errors of cards that did not return their address, in the driver's order."""
    problem: str | None = None
    driver: str | None = None
    driver_root: str | None = None
    start_errors: tuple[GpuEvent, ...] = ()

    @property
    def is_settled(self) -> bool:
        """Whether the next probe can wait for its usual time."""
        is_slowed = any(card.telemetry and card.telemetry.slowdowns for card in self.cards)
        return self.state in ("ok", "off") and not self.problem and not is_slowed


class _NvmlLine(GpuCard, frozen=True, kw_only=True):
    """One line from `nvml_child.py`: a card, the driver's version, or why NVML did not start."""

    pci: str = ""
    driver: str | None = None
    start_error: int | None = None
    message: str = ""


class _Nvml(NamedTuple):
    root: str
    """One of `_DRIVER_ROOTS`."""
    library: str
    """The path at which this process can open the library."""


class Probes:
    def __init__(self, config: AgentConfig, proc: Path = _PROC_FOLDER) -> None:
        self._config, self._proc = config, proc
        self._child = Child(config.probe_timeout_seconds)
        self._trends = Trends(config.probe_seconds)

    def run(self) -> ProbeResult:
        if self._config.probe == "off":
            return ProbeResult("off")
        nvml = _find_nvml(self._config.driver_root)
        try:
            result = self._run(self._config.probe, nvml)
        except OSError as error:
            problem = f"cannot run {error.filename}: {describe_error(error)}"
            result = ProbeResult("off", problem=problem)
        cards = self._trends.add(result.cards, time.monotonic())
        return replace(result, cards=cards, driver_root=nvml.root if nvml else None)

    def close(self) -> None:
        self._child.close()

    def _run(self, method: str, nvml: _Nvml | None) -> ProbeResult:
        problem = f"found no {_LIBRARY} in the node's driver roots, {' and '.join(_DRIVER_ROOTS)}"
        if nvml and method != "nvidia-smi":
            output = self._child.run([*_NVML_COMMAND, nvml.library])
            lines = _nvml_lines(output.text)
            if not lines or lines[0].start_error != _NO_LIBRARY:
                driver = driver_version(lines[0].driver) if lines else None
                answers = [line for line in lines if line.driver is None]
                return replace(_from_nvml(output, answers), driver=driver)
            problem = f"cannot load NVML: {lines[0].message}"
        if method == "nvidia-smi" or (method == "auto" and shutil.which(self._config.nvidia_smi)):
            return _from_nvidia_smi(self._child.run([self._config.nvidia_smi, *_SMI_QUERY]))
        names = self._read_proc() if method == "auto" else ProbeResult("off")
        return replace(names, problem=problem)

    def _read_proc(self) -> ProbeResult:
        """Reads the cards' identities, but not their health, from /proc/driver/nvidia.

        Any container can read it, without a library. A stuck driver blocks this read too.
        """
        files = _proc_files(self._proc)
        text = self._child.run(["cat", *files]).text if files else ""
        return ProbeResult("off", _cards_from_proc(text), driver=_driver_from_proc(text))


def _find_nvml(mounted_at: str) -> _Nvml | None:
    """Searches the node's files under `mounted_at`. A driver can appear or go at any time."""
    for root in _DRIVER_ROOTS:
        base = os.path.join(mounted_at, root.lstrip("/"))
        for folder in _LIBRARY_FOLDERS:
            if library := _file_within(base, os.path.join(base, folder, _LIBRARY)):
                return _Nvml(root, library)
    return None


def _file_within(root: str, path: str) -> str | None:
    """Follows links to a file, taking absolute ones as relative to `root`."""
    for _ in range(_MAX_LINKS):
        try:
            target = os.readlink(path)
        except OSError:
            return path if os.path.isfile(path) else None
        folder = root if os.path.isabs(target) else os.path.dirname(path)
        path = os.path.join(folder, target.lstrip("/"))
    return None


def _nvml_lines(text: str) -> list[_NvmlLine]:
    lines = []
    for line in text.splitlines():
        # The library prints warnings of its own.
        with suppress(msgspec.DecodeError):
            lines.append(msgspec.json.decode(line, type=_NvmlLine))
    return lines


def _from_nvml(output: Output, lines: list[_NvmlLine]) -> ProbeResult:
    if lines and lines[0].start_error is not None:
        if lines[0].start_error in _SETUP_ERRORS:
            error = GpuEvent(kind="probe-error", code=lines[0].start_error)
            return _setup_problem(f"NVML does not start: {lines[0].message}", [error])
        return ProbeResult("failed")
    cards = tuple(_card(line) for line in lines if line.pci)
    if output.status is None:
        return ProbeResult("hung", cards)
    if output.status and not lines:
        return ProbeResult("off", problem=f"the NVML reader {_describe_exit(output)}")
    errors = tuple(line.probe_error for line in lines if line.probe_error and not line.pci)
    if lines and not cards and not errors:
        return ProbeResult("off", problem="NVML gives this container access to no card")
    return ProbeResult(_state(cards) if output.status == 0 else "failed", cards, errors)


def _card(line: _NvmlLine) -> GpuCard:
    card = msgspec.convert(line, GpuCard, from_attributes=True)
    return replace(card, model=model_name(card.model), serial=serial_number(card.serial))


def _from_nvidia_smi(output: Output) -> ProbeResult:
    report = read_nvidia_smi(output.text)
    cards = tuple(card for card in report.cards if card.pci)
    if output.status is None:
        return ProbeResult("hung", cards)
    errors = tuple(e.code for e in report.events if e.code and not e.pci for _ in range(e.count))
    if cards:
        return ProbeResult(_state(cards), cards, errors, driver=report.driver)
    if "device handle" not in output.text and (
        output.status in _SETUP_STATUSES
        or _SETUP_ERRORS.intersection(errors)
        or not (report.events or output.status)
    ):
        return _setup_problem(f"nvidia-smi {_describe_exit(output)}", report.events)
    return ProbeResult("failed")


def _setup_problem(problem: str, errors: Iterable[GpuEvent]) -> ProbeResult:
    shared = tuple(error for error in errors if error.code in _SHARED_ERRORS)
    return ProbeResult("off", problem=problem, start_errors=shared)


def _state(cards: tuple[GpuCard, ...]) -> Literal["ok", "failed"]:
    return "ok" if any(card.probe_error is None for card in cards) else "failed"


def _describe_exit(output: Output) -> str:
    return f"ended with status {output.status}: {output.text.strip()[-250:] or 'no output'}"


def _proc_files(folder: Path) -> list[str]:
    cards = sorted(folder.glob("gpus/*/information"))
    return [str(path) for path in (*folder.glob("version"), *cards)]


def _driver_from_proc(text: str) -> str | None:
    found = _PROC_DRIVER.search(text)
    return found[1] if found else None


def _cards_from_proc(text: str) -> tuple[GpuCard, ...]:
    """Parses the `information` files. An uninitialised card has question marks for a UUID."""
    cards = []
    for block in text.split("Model:")[1:]:
        if address := re.search(rf"Bus Location:\s+({PCI})", block):
            uuid, model = re.search(UUID, block), model_name(block.partition("\n")[0].strip())
            cards.append(GpuCard(pci=pci_address(address[1]), uuid=uuid and uuid[0], model=model))
    return tuple(cards)
