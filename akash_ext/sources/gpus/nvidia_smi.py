"""What `nvidia-smi` printed: its table, `-L`, `-q`, a CSV query with the bus id, or an error."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from akash_ext.agent_facts import AgentReport, GpuCard, GpuEvent
from akash_ext.sources.gpus.events import EventFold
from akash_ext.sources.gpus.identity import (
    PCI,
    UUID,
    VERSION,
    driver_version,
    model_name,
    pci_address,
    serial_number,
)

MAX_CARDS = 128
_LONGEST_LINE = 1000

_NO_HANDLE = re.compile(
    rf"Unable to determine the device handle for (?:GPU|gpu) ?(?:\d+: )?(?:({PCI}): |\d+: )?(.*)"
)
_NO_START = re.compile(
    r"Failed to initialize NVML: |NVIDIA-SMI (?:has failed|couldn't find)|No devices were found"
)
_BANNER = re.compile(rf"\| NVIDIA-SMI \d|=+NVSMI LOG=+$|GPU \d+: .* \(UUID: {UUID}\)$")
_TABLE_ROW = re.compile(rf"\| +\d+ [^|]*\| +({PCI}) ")
_REPORT_HEADING = re.compile(rf"GPU ({PCI})$")
_REPORT_FIELD = re.compile(r"(GPU UUID|Product Name|Serial Number) +: (.*)")
_TABLE_MODEL = re.compile(r"\| +\d+ +([^|]*) O(?:n|ff) *\|")
_DRIVER = re.compile(rf"(?:\| NVIDIA-SMI \S+ +)?Driver Version *: ({VERSION})")
_AGENTS_ROW = re.compile(rf"{PCI}, {UUID}, [^,]*, ([^,]*), ([^,]*), ([^,]*)$")
_CSV_ROW = re.compile(r"(?:[^,|\"]*, )*?(0000[0-9A-F]{4}:[0-9A-F]{2}:[0-9A-F]{2}\.0)(?:, |$)")
_PROCESSES = re.compile(r"\| +(?:Compute p|P)rocesses:")
# Wider than the column that holds a process name.
_BORDER = re.compile(r"\+[-+]{70,}\+$")
_NVML_CODES = {
    "Insufficient Permissions": 4,
    "external power": 8,
    "Driver Not Loaded": 9,
    "couldn't communicate with the NVIDIA driver": 9,
    "Timeout": 10,
    "Interrupt": 11,
    "libnvidia-ml": 12,
    "Corrupted infoROM": 14,
    "GPU is lost": 15,
    "GPU requires res": 16,
    "blocked by the operating system": 17,
    "version mismatch": 18,
    "Unknown Error": 999,
}


def looks_like_nvidia_smi(head: bytes) -> bool:
    lines = head.decode(errors="replace").lstrip("\r\n").split("\n")
    # Other documents, such as YAML, can quote this output; they indent it.
    margin = len(lines[0]) - len(lines[0].lstrip())
    patterns = (_NO_HANDLE, _NO_START, _BANNER, _CSV_ROW)
    starts = (line[margin:][:_LONGEST_LINE].rstrip() for line in lines)
    return any(
        p.match(line)
        for line in starts
        if line[:1].isascii() and line[:1].strip()
        for p in patterns
    )


def read_nvidia_smi(text: str) -> AgentReport:
    output = _Output()
    for line in _outside_process_lists(text):
        output.read(line)
    events, cards = output.errors.events(), tuple(output.cards.values())
    answered = any(card.probe_error is None for card in cards)
    return AgentReport(
        driver=output.driver,
        events=events,
        cards=cards,
        probe="failed" if events and not answered else "ok",
    )


def _outside_process_lists(text: str) -> Iterator[str]:
    """Tenants name their processes, so nothing in those lists is read."""
    in_table, in_report = False, False
    for whole in text.split("\n"):
        line = whole[:_LONGEST_LINE].strip()
        if in_table:
            in_table = not _BORDER.match(line)
        elif _PROCESSES.match(line):
            in_table = True
        elif _REPORT_HEADING.match(line) or _REPORT_FIELD.match(line):
            in_report = True
            yield line
        elif not in_report:
            yield line


class _Output:
    def __init__(self) -> None:
        self.cards: dict[str, GpuCard] = {}
        self.errors = EventFold()
        self.driver: str | None = None
        self._current: str | None = None

    def read(self, line: str) -> None:
        if found := _NO_HANDLE.match(line):
            self._fail(found[1] and pci_address(found[1]), _nvml_code(found[2]))
        elif found := _DRIVER.match(line):
            self.driver = found[1]
        elif _NO_START.match(line):
            self._fail(None, _nvml_code(line))
        elif found := _TABLE_ROW.match(line) or _REPORT_HEADING.match(line) or _CSV_ROW.match(line):
            self._current = pci_address(found[1])
            self._note(self._current)
            self._read_cells(self._current, line)
        elif self._current and (line.startswith("|") or _REPORT_FIELD.match(line)):
            self._read_cells(self._current, line)
        elif line.startswith("+"):
            self._current = None

    def _read_cells(self, pci: str, line: str) -> None:
        if uuid := re.search(UUID, line):
            self._note(pci, uuid=uuid[0])
        if found := _AGENTS_ROW.match(line):
            self._note(pci, model=model_name(found[1]), serial=serial_number(found[2]))
            self.driver = driver_version(found[3]) or self.driver
        elif found := _TABLE_MODEL.match(line):
            self._note(pci, model=model_name(found[1].strip()))
        elif (found := _REPORT_FIELD.match(line)) and found[1] == "Product Name":
            self._note(pci, model=model_name(found[2]))
        elif found and found[1] == "Serial Number":
            self._note(pci, serial=serial_number(found[2]))
        if said := re.search(r"GPU requires res|GPU is lost", line):
            self._fail(pci, _nvml_code(said[0]))
        elif "ERR!" in line or "Unknown Error" in line:  # may be no more than one sensor
            self._fail(pci, None)

    def _fail(self, pci: str | None, code: int | None) -> None:
        self.errors.add(GpuEvent(kind="probe-error", pci=pci, code=code), None)
        if pci and code:
            self._note(pci, probe_error=code)

    def _note(self, pci: str, **facts: object) -> None:
        if pci in self.cards or len(self.cards) < MAX_CARDS:
            self.cards[pci] = replace(self.cards.get(pci) or GpuCard(pci=pci), **facts)


def _nvml_code(text: str) -> int | None:
    return next((code for words, code in _NVML_CODES.items() if words in text), None)
