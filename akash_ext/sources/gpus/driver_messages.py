"""What the GPU drivers' messages mean.

A tenant chooses its process name (15 bytes, any bytes) and its file names, and the kernel prints
them. So every pattern is anchored at the start of a message, the code and address come from the
header, and a payload counts only in a shape too long to be a process name.
"""

import re

from akash_ext.agent_facts import GpuCard, GpuEvent, GpuEventKind
from akash_ext.sources.gpus.identity import PCI, UUID, VERSION, Driver, pci_address, serial_number
from akash_ext.sources.gpus.kernel_log import Record

_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?({PCI})(?: GPU-C?I:\w+)*\): ([0-9]{{1,6}}),")
_SXID = re.compile(
    rf"nvidia-nvswitch\d*: SXid \((?:PCI:)?({PCI})\): ([0-9]{{1,6}}),(?: (Fatal|Non-fatal)\b)?"
)
_OFF_BUS = re.compile(rf"NVRM: GPU (?:at )?(?:PCI:)?({PCI})(?:: GPU)? has fallen off the bus")
_INIT_FAILED = re.compile(rf"NVRM: (?:GPU ({PCI}): )?RmInitAdapter failed!( \(0x\w+:0x51:)?")
# NV_ERR_NO_MEMORY, the one status that speaks of the host and not of the card.
_NO_HOST_MEMORY = 0x51
_IDENTITY = re.compile(rf"NVRM: GPU at (?:PCI:)?({PCI}): ({UUID})")
_BOARD_SERIAL = "NVRM: GPU Board Serial Number: "
_SERIAL = re.compile(rf"NVRM: GPU ({PCI}): GPU serial number is ([\w-]{{1,24}})\.?$")
_LOADING = re.compile(rf"NVRM: loading NVIDIA UNIX (?:\w++ ){{1,6}} *+({VERSION})\b")
_LOAD_OPENING = "NVRM: The NVIDIA GPU "
_LOST_AT_LOAD = re.compile(
    rf"{_LOAD_OPENING}({PCI}) \(PCI ID: [0-9a-fA-F:]+\) installed in this system has fallen off "
)
# As /dev/kmsg, rsyslog and the journal spell a line break inside one message.
_BREAK = re.compile(r"(?:\\x0a|#012|\n) *(?:NVRM: )?")
_LONGEST_LOAD_MESSAGE = 200

_RECOVERY_XID = 154
_RECOVERY = re.compile(
    r"GPU recovery action changed from 0x\w+ \([^()]*\) to 0x([0-9a-fA-F]{1,8})(?: \([^(),]*\)?)?$"
)
_NVLINK_XIDS = range(144, 151)
_VERDICT = re.compile(r".*\b(Fatal|Nonfatal)\b(.*)", re.DOTALL)
_PAST_ANY_NAME = re.compile(r"[ \w()]{11,}", re.ASCII)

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


class MessageReader:
    """Give it the records in order, since one message spans three lines."""

    def __init__(self) -> None:
        self._unfinished = ""
        self._just_named: str | None = None

    def read(self, record: Record) -> GpuEvent | GpuCard | Driver | None:
        text = record.text
        if not record.from_kernel:
            return None
        opening, self._unfinished = self._unfinished, ""
        named, self._just_named = self._just_named, None
        if record.starts_message:
            # This line has no address. It follows the one that gives the card's UUID.
            if named and text.startswith(_BOARD_SERIAL):
                return GpuCard(pci=named, serial=serial_number(text.removeprefix(_BOARD_SERIAL)))
            if text.startswith(_LOAD_OPENING):
                return self._read_load_message(_BREAK.sub(" ", text))
            if seen := _read_nvidia(text) or _read_switch(text) or _read_amd(text):
                self._just_named = seen.pci if isinstance(seen, GpuCard) else None
                return seen
        if opening and text.startswith("NVRM: "):
            return self._read_load_message(opening + text.removeprefix("NVRM:"))
        return None

    def _read_load_message(self, text: str) -> GpuEvent | None:
        if found := _LOST_AT_LOAD.match(text):
            return GpuEvent(kind="off-bus", pci=pci_address(found[1]))
        self._unfinished = text if len(text) < _LONGEST_LOAD_MESSAGE else ""
        return None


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
    asked = _RECOVERY.search(payload[-200:]) if code == _RECOVERY_XID else None
    return GpuEvent(
        kind="xid",
        pci=pci,
        code=code,
        fatal=_is_fatal(payload) if code in _NVLINK_XIDS else None,
        recovery_action=int(asked[1], 16) if asked else None,
    )


def _is_fatal(payload: str) -> bool | None:
    last = _VERDICT.match(payload)
    if last and ("name=" not in payload or _PAST_ANY_NAME.match(last[2])):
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
