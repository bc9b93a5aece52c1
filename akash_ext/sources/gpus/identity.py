"""Normalises the identifiers of cards and drivers for reports."""

import re

PCI = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
UUID = r"GPU-[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
VERSION = r"[0-9]{1,4}\.[0-9]{1,4}(?:\.[0-9]{1,4}){0,2}"

_MODEL = re.compile(r"(?!Unknown|GPU (?:is|requires) )[A-Za-z][\w .()-]{1,47}", re.ASCII)
# A card without a serial, like most GeForce cards, reports 0 or N/A.
_SERIAL = re.compile(r"(?=.*[1-9])[\w-]{4,24}", re.ASCII)


def pci_address(text: str) -> str:
    """Normalises any address that matches `PCI` to the form `0000:a1:00`."""
    domain, bus, device = text.partition(".")[0].lower().split(":")
    return f"{int(domain, 16):04x}:{bus}:{device}"


def model_name(text: str | None) -> str | None:
    """Returns the model, or `None` if the text is an error or a placeholder."""
    return text if text and _MODEL.fullmatch(text) else None


def serial_number(text: str | None) -> str | None:
    return text if text and _SERIAL.fullmatch(text) else None


def driver_version(text: str | None) -> str | None:
    return text if text and re.fullmatch(VERSION, text) else None
