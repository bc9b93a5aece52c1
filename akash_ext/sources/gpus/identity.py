"""What names a card and its driver, in the one spelling that a report holds."""

import re

PCI = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
UUID = r"GPU-[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
VERSION = r"[0-9]{1,4}\.[0-9]{1,4}(?:\.[0-9]{1,4}){0,2}"

_MODEL = re.compile(r"(?!Unknown|GPU (?:is|requires) )[A-Za-z][\w .()-]{1,47}", re.ASCII)
# A card that has none, as most GeForce cards, says 0 or N/A.
_SERIAL = re.compile(r"(?=.*[1-9])[\w-]{4,24}", re.ASCII)


def pci_address(spelt: str) -> str:
    """`0000:a1:00` from any spelling that matches `PCI`."""
    domain, bus, device = spelt.partition(".")[0].lower().split(":")
    return f"{int(domain, 16):04x}:{bus}:{device}"


def model_name(said: str | None) -> str | None:
    """`None` for an error or a placeholder that stands in its place."""
    return said if said and _MODEL.fullmatch(said) else None


def serial_number(said: str | None) -> str | None:
    return said if said and _SERIAL.fullmatch(said) else None


def driver_version(said: str | None) -> str | None:
    return said if said and re.fullmatch(VERSION, said) else None
