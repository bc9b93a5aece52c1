"""What the GPU drivers' messages mean.

A tenant chooses its process name (15 bytes, any bytes) and its file names, and the kernel prints
them. So every pattern is anchored at the start of a message, the code and address come from the
header, and a payload counts only in a shape too long to be a process name.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from akash_ext.api.agent_facts import GpuCard, GpuEvent, GpuEventKind
from akash_ext.sources.gpus.fabric_manager import read_fabric
from akash_ext.sources.gpus.identity import PCI, UUID, VERSION, pci_address, serial_number
from akash_ext.sources.gpus.kernel_log import Record
from akash_ext.sources.gpus.load_messages import LoadMessages
from akash_ext.sources.gpus.pci_messages import PciMessages
from akash_ext.sources.gpus.sightings import Driver, Sighting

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
_EARLIER_XID = re.compile(r" caused by previous Xid ([0-9]{1,6})$")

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
    """Give it the records in order, since a line can rest on those before it."""

    def __init__(self) -> None:
        self._load, self._pci = LoadMessages(), PciMessages()
        self._just_named: str | None = None

    def read(self, record: Record) -> Iterator[Sighting]:
        seen = self._read_kernel(record) if record.from_kernel else None
        if not seen and record.starts_message and not record.prefixed:
            seen = read_fabric(record)
        if not isinstance(seen, GpuEvent) or seen.kind not in ("xid", "off-bus"):
            yield from [seen] if seen else ()
            return
        if earlier := _EARLIER_XID.search(record.text[-40:]):
            yield GpuEvent(kind="earlier-xid", pci=seen.pci, code=int(earlier[1]))
        yield replace(seen, cause="pcie") if self._pci.follows_fatal_error(record) else seen

    def _read_kernel(self, record: Record) -> Sighting | None:
        text, opening = record.text, self._load.take_unfinished()
        named, self._just_named = self._just_named, None
        if not record.starts_message:
            return self._load.go_on(opening, text)
        # This line has no address. It follows the one that gives the card's UUID.
        if named and text.startswith(_BOARD_SERIAL):
            return GpuCard(pci=named, serial=serial_number(text.removeprefix(_BOARD_SERIAL)))
        seen = _read_nvidia(text) or _read_switch(text) or _read_amd(text)
        self._just_named = seen.pci if isinstance(seen, GpuCard) else None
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
