"""What the kernel's PCI core says: errors on a link, and address space that it could not find."""

import re

from akash_ext.api.agent_facts import GpuEvent
from akash_ext.sources.gpus.identity import PCI, pci_address
from akash_ext.sources.gpus.kernel_log import Record
from akash_ext.sources.gpus.sightings import Mended

# The driver's name and the address are together longer than a process name.
_DEVICE = re.compile(rf"([\w-]{{3,20}}) ({PCI}): (?:AER: )?", re.ASCII)
_GPU_DRIVERS = ("nvidia", "amdgpu")
_SEVERITY = re.compile(
    r"(?:Multiple |PCIe Bus Error: severity=)?Uncorrect(?:ed|able) \((Non-)?Fatal\)"
)
_NO_RECOVERY = "can't recover (no error_detected callback)"
_SOON_SECONDS = 60
_CLOCK = re.compile(r"(\d\d):(\d\d):(\d\d)", re.ASCII)

# Linux 6.8 changed the order of the words. BARs above 5 are a bridge's or a virtual function's.
_NO_SPACE = re.compile(
    r"BAR ([0-5])(?:: (?:no space for|failed to assign))? "
    r"\[mem size 0x([0-9a-f]{1,16}) 64bit pref\]"
)
_ASSIGNED = re.compile(r"BAR ([0-5])(?:: assigned \[mem | \[mem [^\]]++\]: assigned)")
_SMALLEST_GPU_BAR = 256 * 2**20


class PciMessages:
    def __init__(self) -> None:
        self._error: Record | None = None
        self._was_fatal = False

    def read(self, record: Record) -> GpuEvent | Mended | None:
        if not (device := _DEVICE.match(record.text)):
            return None
        driver, pci, text = device[1], pci_address(device[2]), record.text[device.end() :]
        if severity := _SEVERITY.match(text):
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
        """Lines without a time are taken to belong together."""
        if not self._error:
            return False
        (day, then), (today, now) = _when(self._error), _when(record)
        return day == today and -1 <= now - then <= _SOON_SECONDS


def _when(record: Record) -> tuple[str, float]:
    """The day as it is spelt, and seconds. Many logs give no year, or a month in any language."""
    if record.uptime is None and record.date and (clock := _CLOCK.search(record.date)):
        hours, minutes, seconds = map(int, clock.groups())
        return record.date[: clock.start()], hours * 3600 + minutes * 60 + seconds
    return "", record.uptime or 0


def _read_bar(pci: str, text: str) -> GpuEvent | Mended | None:
    if (found := _NO_SPACE.match(text)) and int(found[2], 16) >= _SMALLEST_GPU_BAR:
        return GpuEvent(kind="bar-unassigned", pci=pci, code=int(found[1]))
    if found := _ASSIGNED.match(text):
        return Mended(GpuEvent(kind="bar-unassigned", pci=pci, code=int(found[1])))
    return None
