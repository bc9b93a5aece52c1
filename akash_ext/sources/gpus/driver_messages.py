"""Parses the kernel messages of the GPU drivers and the PCI core into events.

A tenant chooses its process name (any 15 bytes) and its file names, and the kernel prints them. So
every pattern is anchored at the start of a message, the code and address come from the header, and
a payload counts only in a form too long to be a process name.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from akash_ext.api.agent_facts import GpuCard, GpuEvent, GpuEventCause, GpuEventKind
from akash_ext.sources.gpus.fabric_manager import read_fabric
from akash_ext.sources.gpus.identity import PCI, UUID, VERSION, pci_address, serial_number
from akash_ext.sources.gpus.kernel_log import Driver, Record, Resolved, Sighting

_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?({PCI})(?: GPU-C?I:\w+)*\): ([0-9]{{1,6}}),")
_SXID = re.compile(
    rf"nvidia-nvswitch\d*: SXid \((?:PCI:)?({PCI})\): ([0-9]{{1,6}}),(?: (Fatal|Non-fatal)\b)?"
)
_OFF_BUS = re.compile(rf"NVRM: GPU (?:at )?(?:PCI:)?({PCI})(?:: GPU)? has fallen off the bus")
_INIT_FAILED = re.compile(rf"NVRM: (?:GPU ({PCI}): )?RmInitAdapter failed!( \(0x\w+:0x51:)?")
# NV_ERR_NO_MEMORY, the only status that concerns the host rather than the card.
_NO_HOST_MEMORY = 0x51
_IDENTITY = re.compile(rf"NVRM: GPU at (?:PCI:)?({PCI}): ({UUID})")
_BOARD_SERIAL = "NVRM: GPU Board Serial Number: "
_SERIAL = re.compile(rf"NVRM: GPU ({PCI}): GPU serial number is ([\w-]{{1,24}})\.?$")
_LOADING = re.compile(rf"NVRM: loading NVIDIA UNIX (?:\w++ ){{1,6}} *+({VERSION})\b")
_PREVIOUS_XID = re.compile(r" caused by previous Xid ([0-9]{1,6})$")

_RECOVERY_XID = 154
_RECOVERY = re.compile(
    r"GPU recovery action changed from 0x\w+ \([^()]*\) to 0x([0-9a-fA-F]{1,8})(?: \([^(),]*\)?)?$"
)
_NVLINK_XIDS = range(144, 151)
_NVLINK_SEVERITY = re.compile(r".*\b(Fatal|Nonfatal)\b(.*)", re.DOTALL)
_LONGER_THAN_PROCESS_NAME = re.compile(r"[ \w()]{11,}", re.ASCII)

_AMD = re.compile(rf"amdgpu ({PCI}): (?:amdgpu: )?(?:\[drm\] )?(?:\*ERROR\* )?")
_AMD_MESSAGES: dict[GpuEventKind, re.Pattern[str]] = {
    "off-bus": re.compile(r"device lost from bus!"),
    "hang": re.compile(r"ring \S+ timeout"),
    # A ring reset that fails is not final: a full reset follows.
    "reset-failed": re.compile(r"GPU reset\(\d+\) failed|GPU Recovery Failed"),
    "reset-succeeded": re.compile(
        r"(?:Ring \S+ reset|GPU reset\(\d+\)) succeeded|device wedged, but recovered"
    ),
    "memory-fault": re.compile(
        r"(?:\{\d+\} ?)?(?:socket: \d+, die: \d+,? )?"
        r"(?:[1-9]\d* (?:new )?)?uncorrectable hardware errors? ?(?:\(\w+\) )?detected"
    ),
}

_MISMATCH = "NVRM: API mismatch: "
_OPENINGS = ("NVRM: The NVIDIA GPU ", "NVRM: This PCI I/O region ", _MISMATCH)
# A line break inside a message, as /dev/kmsg, rsyslog and the journal write it.
_LINE_BREAK = re.compile(r"(?:\\x0a|#012|\n) *(?:NVRM: )?")
_MAX_MESSAGE_LENGTH = 300

_CARD = rf"NVRM: The NVIDIA GPU ({PCI}) \(PCI ID: [0-9a-fA-F:]++\) installed in this system "
_LOST = re.compile(_CARD + "has fallen off ")
_BIND_FAILURES: dict[GpuEventCause | None, re.Pattern[str]] = {
    "unsupported": re.compile(_CARD + "is not supported "),
    "needs-open-module": re.compile(_CARD + "requires use of the NVIDIA open "),
    "no-address-space": re.compile(
        rf"NVRM: (?:This PCI I/O region [^:]++: )?BAR\d is \d++M @ 0x\w++ \(PCI:({PCI})\)"
    ),
    # A card that is bound to vfio-pci is meant for a virtual machine.
    "other-driver": re.compile(rf"NVRM: GPU ({PCI}) is already bound to (?:nouveau|[Nn]ova)"),
    # Error 517 (EPROBE_DEFER) only postpones the attempt.
    None: re.compile(
        rf"nvidia(?:: probe of)? ({PCI})(?:: probe with driver nvidia)? failed with error -(?!517)"
    ),
}
_NOT_PROBED = "NVRM: The NVIDIA probe routine was not called for "
_VERSIONS = re.compile(
    rf"has the version ({VERSION}), but this kernel module has the version ({VERSION})\.(?: |$)"
)

# The driver's name and the address are together longer than a process name.
_DEVICE = re.compile(rf"([\w-]{{3,20}}) ({PCI}): (?:AER: )?", re.ASCII)
_GPU_DRIVERS = ("nvidia", "amdgpu")
_AER_SEVERITY = re.compile(
    r"(?:Multiple |PCIe Bus Error: severity=)?Uncorrect(?:ed|able) \((Non-)?Fatal\)"
)
_NO_RECOVERY = "can't recover (no error_detected callback)"
_RELATED_SECONDS = 60
_CLOCK = re.compile(r"(\d\d):(\d\d):(\d\d)", re.ASCII)

# Linux 6.8 changed the order of the words. BARs above 5 are a bridge's or a virtual function's.
_NO_SPACE = re.compile(
    r"BAR ([0-5])(?:: (?:no space for|failed to assign))? "
    r"\[mem size 0x([0-9a-f]{1,16}) 64bit pref\]"
)
_ASSIGNED = re.compile(r"BAR ([0-5])(?:: assigned \[mem | \[mem [^\]]++\]: assigned)")
_SMALLEST_GPU_BAR = 256 * 2**20


class MessageReader:
    """Turns records into sightings. Pass them in order: a line can depend on earlier ones."""

    def __init__(self) -> None:
        self._load, self._pci = _LoadMessages(), _PciMessages()
        self._last_identified: str | None = None

    def read(self, record: Record) -> Iterator[Sighting]:
        seen = self._read_kernel(record) if record.from_kernel else None
        if not seen and record.starts_message and not record.prefixed:
            seen = read_fabric(record)
        if not isinstance(seen, GpuEvent) or seen.kind not in ("xid", "off-bus"):
            yield from [seen] if seen else ()
            return
        if earlier := _PREVIOUS_XID.search(record.text[-40:]):
            yield GpuEvent(kind="earlier-xid", pci=seen.pci, code=int(earlier[1]))
        yield replace(seen, cause="pcie") if self._pci.follows_fatal_error(record) else seen

    def _read_kernel(self, record: Record) -> Sighting | None:
        text, opening = record.text, self._load.take_unfinished()
        identified, self._last_identified = self._last_identified, None
        if not record.starts_message:
            return self._load.read_continuation(opening, text)
        # The serial line has no address. It follows the line with the card's UUID.
        if identified and text.startswith(_BOARD_SERIAL):
            return GpuCard(pci=identified, serial=serial_number(text.removeprefix(_BOARD_SERIAL)))
        seen = _read_nvidia(text) or _read_switch(text) or _read_amd(text)
        self._last_identified = seen.pci if isinstance(seen, GpuCard) else None
        return seen or self._pci.read(record) or self._load.read(text, opening)


def _read_nvidia(text: str) -> GpuEvent | GpuCard | Driver | None:
    if found := _XID.match(text):
        return _read_xid(pci_address(found[1]), int(found[2]), text[found.end() :])
    if found := _OFF_BUS.match(text):
        return GpuEvent(kind="off-bus", pci=pci_address(found[1]))
    if found := _INIT_FAILED.match(text):
        code = _NO_HOST_MEMORY if found[2] else None
        return GpuEvent(kind="init-failed", pci=found[1] and pci_address(found[1]), code=code)
    if found := _IDENTITY.match(text):
        return GpuCard(pci=pci_address(found[1]), uuid=found[2])
    if found := _SERIAL.match(text):
        return GpuCard(pci=pci_address(found[1]), serial=serial_number(found[2]))
    if found := _LOADING.match(text):
        return Driver(found[1])
    return None


def _read_xid(pci: str, code: int, payload: str) -> GpuEvent:
    action = _RECOVERY.search(payload[-200:]) if code == _RECOVERY_XID else None
    return GpuEvent(
        kind="xid",
        pci=pci,
        code=code,
        fatal=_is_fatal(payload) if code in _NVLINK_XIDS else None,
        recovery_action=int(action[1], 16) if action else None,
    )


def _is_fatal(payload: str) -> bool | None:
    last = _NVLINK_SEVERITY.match(payload)
    if last and ("name=" not in payload or _LONGER_THAN_PROCESS_NAME.match(last[2])):
        return last[1] == "Fatal"
    return None


def _read_switch(text: str) -> GpuEvent | None:
    if not (found := _SXID.match(text)):
        return None
    fatal = found[3] == "Fatal" if found[3] else None
    return GpuEvent(kind="sxid", pci=pci_address(found[1]), code=int(found[2]), fatal=fatal)


def _read_amd(text: str) -> GpuEvent | None:
    if device := _AMD.match(text):
        for kind, pattern in _AMD_MESSAGES.items():
            if pattern.match(text, device.end()):
                return GpuEvent(kind=kind, pci=pci_address(device[1]))
    return None


class _LoadMessages:
    """Parses why the NVIDIA driver rejected a card or a client. Most reasons span lines.

    A continuation line counts only as part of the message that it follows.
    """

    def __init__(self) -> None:
        self._unfinished = ""

    def read(self, text: str, opening: str) -> GpuEvent | None:
        """Parses a line that looks like the start of a message. Some logs prefix every line."""
        if not text.startswith(("NVRM: ", "nvidia")):
            return None
        if text.startswith(_NOT_PROBED):
            return GpuEvent(kind="bind-failed", cause="other-driver")
        if not text.startswith(_OPENINGS):
            return _bind_failure(text) or self.read_continuation(opening, text)
        seen = self._read(_LINE_BREAK.sub(" ", text[: 2 * _MAX_MESSAGE_LENGTH]), count=1)
        # grep leaves only the first line, which is enough.
        return seen or (GpuEvent(kind="version-mismatch") if text.startswith(_MISMATCH) else None)

    def take_unfinished(self) -> str:
        opening, self._unfinished = self._unfinished, ""
        return opening

    def read_continuation(self, opening: str, text: str) -> GpuEvent | None:
        if opening and text.startswith("NVRM: "):
            return self._read(opening + text.removeprefix("NVRM:"), count=0)
        return None

    def _read(self, text: str, count: int) -> GpuEvent | None:
        """Parses a message so far. `count` is 0 if its first line was already counted."""
        if found := _LOST.match(text):
            return GpuEvent(kind="off-bus", pci=pci_address(found[1]))
        if text.startswith(_MISMATCH) and (found := _VERSIONS.search(text)):
            return GpuEvent(kind="version-mismatch", versions=found.groups(), count=count)
        if not (seen := _bind_failure(text)) and len(text) < _MAX_MESSAGE_LENGTH:
            self._unfinished = text
        return seen


def _bind_failure(text: str) -> GpuEvent | None:
    for cause, pattern in _BIND_FAILURES.items():
        if found := pattern.match(text):
            return GpuEvent(kind="bind-failed", pci=pci_address(found[1]), cause=cause)
    return None


class _PciMessages:
    """Parses the PCI core's messages: link errors, and BARs that got no address space."""

    def __init__(self) -> None:
        self._error: Record | None = None
        self._was_fatal = False

    def read(self, record: Record) -> GpuEvent | Resolved | None:
        if not (device := _DEVICE.match(record.text)):
            return None
        driver, pci, text = device[1], pci_address(device[2]), record.text[device.end() :]
        if severity := _AER_SEVERITY.match(text):
            self._was_fatal = not severity[1] or self.follows_fatal_error(record)
            self._error = record
            if driver in _GPU_DRIVERS:
                return GpuEvent(kind="link-failed", pci=pci, fatal=not severity[1])
            if driver == "pcieport" and not severity[1]:
                return GpuEvent(kind="port-failed", pci=pci, fatal=True)
        elif driver in _GPU_DRIVERS and text.startswith(_NO_RECOVERY):
            fatal = self._was_fatal if self._follows_error(record) else None
            return GpuEvent(kind="link-failed", pci=pci, fatal=fatal)
        return _read_bar(pci, text) if driver in ("pci", *_GPU_DRIVERS) else None

    def follows_fatal_error(self, record: Record) -> bool:
        return self._was_fatal and self._follows_error(record)

    def _follows_error(self, record: Record) -> bool:
        """Returns whether the line closely follows a link error. Lines without a time do."""
        if not self._error:
            return False
        (day, then), (today, now) = _day_and_seconds(self._error), _day_and_seconds(record)
        return day == today and -1 <= now - then <= _RELATED_SECONDS


def _day_and_seconds(record: Record) -> tuple[str, float]:
    """Returns the unparsed day and the seconds: logs may lack a year, or localise the month."""
    if record.uptime is None and record.date and (clock := _CLOCK.search(record.date)):
        hours, minutes, seconds = map(int, clock.groups())
        return record.date[: clock.start()], hours * 3600 + minutes * 60 + seconds
    return "", record.uptime or 0


def _read_bar(pci: str, text: str) -> GpuEvent | Resolved | None:
    if (found := _NO_SPACE.match(text)) and int(found[2], 16) >= _SMALLEST_GPU_BAR:
        return GpuEvent(kind="bar-unassigned", pci=pci, code=int(found[1]))
    if found := _ASSIGNED.match(text):
        return Resolved(GpuEvent(kind="bar-unassigned", pci=pci, code=int(found[1])))
    return None
