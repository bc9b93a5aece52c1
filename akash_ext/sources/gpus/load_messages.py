"""Why the NVIDIA driver would not take a card, or serve a program. Most reasons span lines."""

import re

from akash_ext.api.agent_facts import GpuEvent, GpuEventCause
from akash_ext.sources.gpus.identity import PCI, VERSION, pci_address

_MISMATCH = "NVRM: API mismatch: "
_OPENINGS = ("NVRM: The NVIDIA GPU ", "NVRM: This PCI I/O region ", _MISMATCH)
# As /dev/kmsg, rsyslog and the journal spell a line break inside one message.
_BREAK = re.compile(r"(?:\\x0a|#012|\n) *(?:NVRM: )?")
_LONGEST_MESSAGE = 300

_CARD = rf"NVRM: The NVIDIA GPU ({PCI}) \(PCI ID: [0-9a-fA-F:]++\) installed in this system "
_LOST = re.compile(_CARD + "has fallen off ")
_REFUSALS: dict[GpuEventCause | None, re.Pattern[str]] = {
    "unsupported": re.compile(_CARD + "is not supported "),
    "needs-open-module": re.compile(_CARD + "requires use of the NVIDIA open "),
    "no-address-space": re.compile(
        rf"NVRM: (?:This PCI I/O region [^:]++: )?BAR\d is \d++M @ 0x\w++ \(PCI:({PCI})\)"
    ),
    # A card that is bound to vfio-pci is meant for a virtual machine.
    "other-driver": re.compile(rf"NVRM: GPU ({PCI}) is already bound to (?:nouveau|[Nn]ova)"),
    # Error 517 puts the attempt off.
    None: re.compile(
        rf"nvidia(?:: probe of)? ({PCI})(?:: probe with driver nvidia)? failed with error -(?!517)"
    ),
}
_NOT_ASKED = "NVRM: The NVIDIA probe routine was not called for "
_VERSIONS = re.compile(
    rf"has the version ({VERSION}), but this kernel module has the version ({VERSION})\.(?: |$)"
)


class LoadMessages:
    """A later line is taken only as more of the message that it follows."""

    def __init__(self) -> None:
        self._unfinished = ""

    def read(self, text: str, opening: str) -> GpuEvent | None:
        """For a line that looks like a message's first. Some logs give each line a prefix."""
        if not text.startswith(("NVRM: ", "nvidia")):
            return None
        if text.startswith(_NOT_ASKED):
            return GpuEvent(kind="bind-failed", cause="other-driver")
        if not text.startswith(_OPENINGS):
            return _refusal(text) or self.go_on(opening, text)
        seen = self._read(_BREAK.sub(" ", text[: 2 * _LONGEST_MESSAGE]), count=1)
        # grep leaves only the first line, which is enough.
        return seen or (GpuEvent(kind="version-mismatch") if text.startswith(_MISMATCH) else None)

    def take_unfinished(self) -> str:
        opening, self._unfinished = self._unfinished, ""
        return opening

    def go_on(self, opening: str, text: str) -> GpuEvent | None:
        if opening and text.startswith("NVRM: "):
            return self._read(opening + text.removeprefix("NVRM:"), count=0)
        return None

    def _read(self, text: str, count: int) -> GpuEvent | None:
        """`count` is 0 for a mismatch that its first line has counted."""
        if found := _LOST.match(text):
            return GpuEvent(kind="off-bus", pci=pci_address(found[1]))
        if text.startswith(_MISMATCH) and (found := _VERSIONS.search(text)):
            return GpuEvent(kind="version-mismatch", versions=found.groups(), count=count)
        if not (seen := _refusal(text)) and len(text) < _LONGEST_MESSAGE:
            self._unfinished = text
        return seen


def _refusal(text: str) -> GpuEvent | None:
    for cause, pattern in _REFUSALS.items():
        if found := pattern.match(text):
            return GpuEvent(kind="bind-failed", pci=pci_address(found[1]), cause=cause)
    return None
