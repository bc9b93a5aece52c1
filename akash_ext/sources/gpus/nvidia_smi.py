"""Parses `nvidia-smi` output, whole or in part: the table, `-L`, `-q`, a CSV query or an error.

Everything about cards without an address is collected on one card, whose address is empty.
"""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from akash_ext.api.agent_facts import AgentReport, GpuCard, GpuEvent, GpuEventCause
from akash_ext.sources.gpus.event_fold import EventFold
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
_MAX_LINE_LENGTH = 1000

_NO_HANDLE = re.compile(
    rf"Unable to determine the device handle for (?:GPU|gpu) ?(?:\d++: )?(?:({PCI}): |\d++: )?(.*)"
)
_INIT_FAILED = re.compile(
    r"Failed to initialize NVML: |NVIDIA-SMI (?:has failed|couldn't find)|No devices were found"
    r"|(?:[\w-]++: (?:line \d++: )?)?nvidia-smi: command not found|Command 'nvidia-smi' not found"
)
_LIBRARY = re.compile(rf"NVML library version: ({VERSION})")
_INFOROM = re.compile(rf"WARNING: infoROM is corrupted at gpu ({PCI})")
_BANNER = re.compile(r"\| NVIDIA-SMI \d|=++NVSMI LOG=++$")
_DRIVER = re.compile(rf"(?:\| NVIDIA-SMI \S++ ++)?(?:Driver|KMD) Version *+: ({VERSION})")
_LISTED = re.compile(rf"GPU \d++: ([^(]*) \(UUID: {UUID}\)$")

_TABLE_ROW = re.compile(rf"\| ++\d++ ([^|]*+)\| *+({PCI}) [^|]*+(?:\| *+([0-9]{{1,18}}) *+\|)?")
_PROCESSES = re.compile(r"\| ++(?:Compute p|P)rocesses:")
# Wider than the column that holds a process name.
_BORDER = re.compile(r"\+[-+]{70,}\+$")

_HEADING = re.compile(rf"GPU ({PCI})$")
_ECC_PARTS = ("Single Bit", "Double Bit")
# Fields that identify `-q` output after grep has removed its banner.
_QUERY_FIELD = re.compile(
    r"(?:Remapping Failure Occurred|Pending Page Blacklist|GPU Recovery Action|Reset Required"
    r"|Drain and Reset Recommended|SRAM Threshold Exceeded|[DS]RAM Uncorrectable|GPU UUID) ++: "
    r"|(?:Remapped Rows|Retired Pages)$"
)
_FABRIC_STATE = re.compile(rb"(?m)^ *+Fabric\r?\n *+State ++: ")

_BUS_ID = re.compile(r"0000[0-9A-F]{4}:[0-9A-F]{2}:[0-9A-F]{2}\.0")
_CSV_ROW = re.compile(rf'(?:[^,|"]*+, )*?{_BUS_ID.pattern}(?:, |$)')
_CSV_HEADER = re.compile(
    r"(?:[\w.]++(?: \[[\w%]++\])?, )*?(?:pci\.bus_id|gpu_bus_id|gpu_recovery_action"
    r"|(?:ecc\.errors|remapped_rows|retired_pages|reset_status|fabric\.stat)[\w.]++)(?:, |$)"
)
_QUERY = re.compile(r"""nvidia-smi .{0,80}?--query-(?:gpu|remapped-rows)[= ]["']?([\w.,]++)""")

_MARKERS = (_NO_HANDLE, _INIT_FAILED, _INFOROM, _BANNER, _LISTED, _TABLE_ROW, _HEADING)
_ANY_MARKER = "|".join(marker.pattern for marker in (*_MARKERS, _CSV_ROW, _CSV_HEADER))
_SMI_LINE = re.compile(rf"(?=[!-~])(?:{_ANY_MARKER})| *+(?:{_QUERY_FIELD.pattern})")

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
_MODEL_FIELDS = ("Product Name", "name", "gpu_name")
_SERIAL_FIELDS = ("Serial Number", "serial", "gpu_serial")
_RECOVERY_FIELDS = ("GPU Recovery Action", "gpu_recovery_action")
_RECOVERY_ACTIONS = {
    "None": 0, "Reset": 1, "GPU Reset": 1, "Reboot": 2, "Node Reboot": 2, "Drain P2P": 3,
    "Drain and Reset": 4,
}  # fmt: skip
# Other fields named Pending contain a mode, never Yes.
_WHEN_YES = {
    "Pending": ("remap_pending", True),
    "Pending Page Blacklist": ("remap_pending", True),
    "Channel Repair Pending": ("remap_pending", True),
    "remapped_rows.pending": ("remap_pending", True),
    "retired_pages.pending": ("remap_pending", True),
    "Remapping Failure Occurred": ("remap_failed", True),
    "remapped_rows.failure": ("remap_failed", True),
    "SRAM Threshold Exceeded": ("sram_worn", True),
    "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded": ("sram_worn", True),
    "Reset Required": ("recovery_action", 1),
    "reset_status.reset_required": ("recovery_action", 1),
    "Drain and Reset Recommended": ("recovery_action", 4),
    "reset_status.drain_and_reset_recommended": ("recovery_action", 4),
}
_NO_FABRIC_ERROR = re.compile(r"(?i)\[?(?:(?:NVML_)?Success|N/A|Not Supported|$)")
_FAILED_READING = re.compile(r"(GPU requires res|GPU is lost)|ERR!|Unknown Error")


def looks_like_nvidia_smi(head: bytes) -> bool:
    lines = head.decode(errors="replace").lstrip("\r\n").split("\n")
    # Other documents, such as YAML, can quote this output; they indent it.
    margin = len(lines[0]) - len(lines[0].lstrip())
    starts = (line[margin:][:_MAX_LINE_LENGTH].rstrip() for line in lines)
    return bool(_FABRIC_STATE.search(head)) or any(map(_SMI_LINE.match, starts))


def read_nvidia_smi(text: str) -> AgentReport:
    output = _Output()
    for line in _outside_process_lists(text):
        output.read(line)
    events, cards = output.errors.events(), output.cards()
    answered = any(card.probe_error is None for card in cards)
    return AgentReport(
        driver=output.driver,
        events=events,
        cards=cards,
        probe="failed" if events and not answered else "ok",
    )


def _outside_process_lists(text: str) -> Iterator[str]:
    """Yields the lines outside process lists, since tenants choose their process names."""
    in_table, in_report = False, False
    for whole in text.split("\n"):
        line = whole[:_MAX_LINE_LENGTH].strip()
        if in_table:
            in_table = not _BORDER.match(line)
        elif _PROCESSES.match(line):
            in_table = True
        elif line == "Processes" or (in_report and line and not _HEADING.match(line)):
            in_report = True
        else:
            in_report = False
            yield line


class _Output:
    def __init__(self) -> None:
        self.errors = EventFold()
        self.driver: str | None = None
        self._cards: dict[str, GpuCard] = {}
        self._current = ""
        self._in_row = False
        self._columns: list[str] = []
        self._section = ""
        self._ecc_part = ""

    def cards(self) -> tuple[GpuCard, ...]:
        cards = dict(self._cards)
        # A healthy card without an address is most likely one of the others.
        if len(cards) > 1 and "" in cards and cards[""] == GpuCard(pci="", model=cards[""].model):
            del cards[""]
        return tuple(cards.values())

    def read(self, line: str) -> None:
        if "nvidia-smi" in line:  # the next command
            self._current, self._section = "", ""
        if found := _DRIVER.match(line):
            self.driver = found[1]
        elif line.startswith(("|", "+")):
            self._read_table(line)
        elif found := _LISTED.match(line):
            self._read_field("", "name", found[1])
        elif not self._read_error(line) and not self._read_csv(line):
            self._read_report(line)

    def _read_error(self, line: str) -> bool:
        if found := _NO_HANDLE.match(line):
            self._fail(found[1] and pci_address(found[1]), _nvml_code(found[2]), no_handle=True)
        elif found := _INFOROM.match(line):
            self._fail(pci_address(found[1]), _nvml_code(line))
        elif found := _INIT_FAILED.match(line):
            self._fail(None, _nvml_code(line))
        elif found := _LIBRARY.match(line):
            mismatch = _nvml_code("version mismatch")
            event = GpuEvent(kind="probe-error", code=mismatch, versions=(found[1],), count=0)
            if event in self.errors:
                self.errors.add(event, None)
        return bool(found)

    def _read_table(self, line: str) -> None:
        if row := _TABLE_ROW.match(line):
            self._current, self._in_row = pci_address(row[2]), True
            # The name's column ends with the persistence mode.
            self._read_field(self._current, "name", row[1].strip().rpartition(" ")[0].strip())
            self._count(self._current, row[3] or "0")
        if line.startswith("+"):
            self._current, self._in_row = "", False
        elif self._in_row:
            self._read_field(self._current, "", line)

    def _read_csv(self, line: str) -> bool:
        cells = [cell.strip() for cell in line.split(",")]
        if query := _QUERY.search(line):
            self._columns = query[1].split(",")
        elif _CSV_HEADER.match(line):
            self._columns = [cell.partition(" ")[0] for cell in cells]
        elif line and len(cells) == len(self._columns) and " : " not in line:
            self._read_row(self._columns, cells)
        elif _CSV_ROW.match(line):
            self._read_row([""] * len(cells), cells)
        else:
            self._columns = []
            return False
        return True

    def _read_row(self, columns: list[str], cells: list[str]) -> None:
        pci = next((pci_address(cell) for cell in cells if _BUS_ID.fullmatch(cell)), "")
        if pci:
            self._note(pci)
        facts: dict[str, object] = {}
        for name, value in zip(columns, cells, strict=True):
            if name == "driver_version":
                self.driver = driver_version(value) or self.driver
            elif name.startswith("ecc.errors.uncorrected.volatile."):
                self._count(pci, value)
            facts |= _card_facts(name, value)
        # An error fills many cells, and counts once.
        self._note_facts(pci, facts.items())

    def _read_report(self, line: str) -> None:
        """Parses a line of `-q`. A field belongs to the last heading, as indents may be lost."""
        name, colon, value = (part.strip() for part in line.partition(" :"))
        if found := _HEADING.match(line):
            self._current, self._section = pci_address(found[1]), ""
            self._note(self._current)
        elif line in _ECC_PARTS:
            self._ecc_part = line
        elif not colon:
            in_fabric = self._section == "Fabric" and line == "Health"
            self._section, self._ecc_part = "Fabric" if in_fabric else line, ""
        elif self._is_recent_uncorrected(name) and value.isdigit():
            self._count(self._current, value)
        elif self._section == "Fabric" and name in ("State", "Status", "Summary"):
            self._read_field(self._current, f"fabric.{name.lower()}", value)
        else:
            self._read_field(self._current, name, value)

    def _is_recent_uncorrected(self, name: str) -> bool:
        """Returns whether a field counts uncorrected errors since the driver was loaded.

        `Aggregate` covers the card's lifetime, in which remapped errors are normal.
        """
        is_double_bit_total = self._ecc_part == "Double Bit" and name == "Total"
        uncorrected = "RAM Uncorrectable" in name or is_double_bit_total
        return uncorrected and not self._section.startswith("Aggregate")

    def _read_field(self, pci: str, name: str, value: str) -> None:
        self._note_facts(pci, _card_facts(name, value))

    def _note_facts(self, pci: str, facts: Iterable[tuple[str, object]]) -> None:
        for fact, value in facts:
            if fact == "probe_error" and isinstance(value, int):
                self._fail(pci or None, value)
            # Several cards may share the empty address; a healthy one must not hide a fault.
            elif (pci or fact not in ("uuid", "serial")) and (value or self._is_unset(pci, fact)):
                self._note(pci, **{fact: value})

    def _is_unset(self, pci: str, fact: str) -> bool:
        return bool(pci) and getattr(self._cards.get(pci), fact, None) is None

    def _count(self, pci: str, value: str) -> None:
        """Keeps the highest error count, since counters overlap and a paste may repeat them."""
        if re.fullmatch("[1-9][0-9]{0,17}", value):
            known = self._cards[pci].uncorrected_errors if pci in self._cards else 0
            self._note(pci, uncorrected_errors=max(known, int(value)))

    def _fail(self, pci: str | None, code: int | None, *, no_handle: bool = False) -> None:
        cause: GpuEventCause | None = "no-handle" if no_handle and not pci else None
        self.errors.add(GpuEvent(kind="probe-error", pci=pci, code=code, cause=cause), None)
        if pci and code and self._is_unset(pci, "probe_error"):
            self._note(pci, probe_error=code)

    def _note(self, pci: str, **facts: object) -> None:
        if pci in self._cards or len(self._cards) < MAX_CARDS:
            self._cards[pci] = replace(self._cards.get(pci) or GpuCard(pci=pci), **facts)


def _nvml_code(text: str) -> int | None:
    lowered = text.lower()
    return next((code for words, code in _NVML_CODES.items() if words in lowered), None)


def _card_facts(name: str, value: str) -> Iterator[tuple[str, object]]:
    """Yields the `GpuCard` fields and values for one field of `-q` or of a CSV query."""
    if error := _FAILED_READING.search(value):
        # ERR! and Unknown Error can mean that only one sensor has failed.
        yield ("probe_error", _nvml_code(error[1])) if error[1] else ("readings_failed", True)
    elif re.fullmatch(UUID, value):
        yield "uuid", value
    elif name in _MODEL_FIELDS:
        yield "model", model_name(value)
    elif name in _SERIAL_FIELDS:
        yield "serial", serial_number(value)
    elif name in _RECOVERY_FIELDS and value in _RECOVERY_ACTIONS:
        yield "recovery_action", _RECOVERY_ACTIONS[value]
    elif name in _WHEN_YES and (value == "Yes" or (value == "1" and "." in name)):
        yield _WHEN_YES[name]
    elif name == "fabric.state" and value in ("In Progress", "Not Started"):
        yield "fabric", "waiting"
    elif (name == "fabric.status" and not _NO_FABRIC_ERROR.match(value)) or (
        name == "fabric.summary" and value == "Unhealthy"
    ):
        yield "fabric", "failed"
