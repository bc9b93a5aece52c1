"""What `/proc/driver/nvidia` says of the cards. Any container can read it, with no library."""

import re
from pathlib import Path

from akash_ext.api.agent_facts import GpuCard
from akash_ext.sources.gpus.identity import PCI, UUID, VERSION, model_name, pci_address

FOLDER = Path("/proc/driver/nvidia")
_DRIVER = re.compile(rf"^NVRM version: .*? ({VERSION})\b", re.MULTILINE)


def files_in(folder: Path) -> list[str]:
    cards = sorted(folder.glob("gpus/*/information"))
    return [str(path) for path in (*folder.glob("version"), *cards)]


def read_driver(text: str) -> str | None:
    found = _DRIVER.search(text)
    return found[1] if found else None


def read_cards(text: str) -> tuple[GpuCard, ...]:
    """A card that the driver has yet to start has question marks for a UUID."""
    cards = []
    for block in text.split("Model:")[1:]:
        if address := re.search(rf"Bus Location:\s+({PCI})", block):
            uuid, model = re.search(UUID, block), model_name(block.partition("\n")[0].strip())
            cards.append(GpuCard(pci=pci_address(address[1]), uuid=uuid and uuid[0], model=model))
    return tuple(cards)
