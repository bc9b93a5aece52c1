"""The GPUs that the PCI bus lists, and whether each still answers. Needs no driver."""

import os
import re
from typing import NamedTuple

from akash_ext.agent.memory import Vendor
from akash_ext.sources.gpus.identity import PCI, pci_address

_GPUS: dict[tuple[bytes, bytes], Vendor] = {
    (b"0x10de", b"0x0300"): "nvidia",
    (b"0x10de", b"0x0302"): "nvidia",
    (b"0x1002", b"0x0300"): "amd",
    (b"0x1002", b"0x0302"): "amd",
    # Instinct cards call themselves "other display controller" or "processing accelerator".
    (b"0x1002", b"0x0380"): "amd",
    (b"0x1002", b"0x1200"): "amd",
}
# Vendor and device id. Each further word is another transaction on the bus.
_LOST = b"\xff" * 4


class ListedCard(NamedTuple):
    vendor: Vendor
    answers: bool


class PciBus:
    def __init__(self, sysfs: str) -> None:
        self.folder = os.path.join(sysfs, "bus/pci/devices")
        # A server lists hundreds of devices; reading them all each time would be most of our load.
        self._others: set[tuple[str, int]] = set()

    def scan(self) -> dict[str, ListedCard]:
        """Raises `OSError` if the bus cannot be listed or a card cannot be read."""
        with os.scandir(self.folder) as listing:
            devices = {(entry.name, entry.inode()) for entry in listing}
        self._others &= devices
        cards = {}
        for device in sorted(devices - self._others):
            try:
                card = self._read(device[0])
            except (FileNotFoundError, EOFError):
                continue  # it is being added or removed
            if card:
                cards[pci_address(device[0])] = card
            else:
                self._others.add(device)
        return cards

    def _read(self, name: str) -> ListedCard | None:
        path = os.path.join(self.folder, name)
        # A virtual function comes and goes, and its vendor id always reads as all ones.
        if not re.fullmatch(PCI, name) or os.path.lexists(f"{path}/physfn"):
            return None
        identity = _head(f"{path}/vendor", 6), _head(f"{path}/class", 6)
        if not all(identity):
            raise EOFError
        vendor = _GPUS.get(identity)
        return ListedCard(vendor, _answers(path)) if vendor else None


def _answers(path: str) -> bool:
    # Reading the config space would wake a card that has been powered down.
    if _optional_head(f"{path}/power/runtime_status", 9) == b"suspended":
        return True
    return _optional_head(f"{path}/config", len(_LOST)) != _LOST


def _optional_head(path: str, size: int) -> bytes:
    try:
        return _head(path, size)
    except FileNotFoundError:
        return b""


def _head(path: str, size: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(size)
