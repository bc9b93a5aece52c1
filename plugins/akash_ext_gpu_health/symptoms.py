"""Single pieces of evidence: a log event, the state of a card, or another tool's condition."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec import Struct

from akash_ext import AgentReport, GpuCard, GpuEvent, Node
from akash_ext_gpu_health.settings import split_condition
from akash_ext_gpu_health.xid_table import (
    ADVICE,
    RECOVERY_ACTIONS,
    FaultClass,
    Meaning,
    XidOverride,
    xid_meaning,
)

ABSENT, CONDITION = "absent", "condition"
PROBED = ("probe", "recovery", "remap-failed")
_OFF_THE_BUS_XID = 79
_NVML_LOST, _NVML_UNKNOWN = 15, 999
_SET_UP = Meaning("warn", "nvidia-smi reports an error", "Check the driver, then the card.")
_NVML_ERRORS: Mapping[int | None, Meaning] = {
    8: Meaning("warn", "the card lacks power", "Check its power cables."),
    10: Meaning("warn", "a query of the card timed out"),
    11: Meaning("warn", "the card has an interrupt problem"),
    14: Meaning("warn", "the card's InfoROM is corrupt"),
    _NVML_LOST: Meaning("reboot", "the driver has lost the card"),
    16: Meaning("reset", "the driver says that the card needs a reset"),
    28: Meaning("warn", "the driver does not find the card"),
    _NVML_UNKNOWN: Meaning("reboot", "the driver cannot open the card (Unknown Error)"),
}
_KINDS = {
    "off-bus": Meaning("reboot", "the GPU has fallen off the bus"),
    "init-failed": Meaning("reset", "the driver could not start the card", ADVICE["reboot"]),
    "hang": Meaning("application", "a job ran for too long"),
    "reset-failed": Meaning("reset", "the driver could not reset the card", ADVICE["reboot"]),
    "reset-succeeded": Meaning("info", "the driver has reset the card or one of its queues"),
    "memory-fault": Meaning("reset", "an uncorrectable memory error", "Reboot the node."),
}
_NO_HOST_MEMORY = 0x51
_STARVED = Meaning(
    "confirm",
    "the driver had too little host memory to start the card",
    "Free memory on the node, and run nvidia-persistenced so that the card stays started.",
)
_SWITCH = {
    True: Meaning("reboot", "a fatal NVSwitch error", "Reboot the node."),
    False: Meaning("info", "an NVSwitch error that is not fatal"),
    None: Meaning("warn", "an NVSwitch error"),
}
_UNREACHABLE = Meaning("reboot", "the card does not answer on the PCI bus")
_GONE = Meaning(
    "reboot",
    "the card is no longer on the PCI bus",
    "Power-cycle the node and reseat the card. If it was taken out on purpose, clear the fault.",
)
_REMAP_FAILED = Meaning("repair", "a bad memory row could not be remapped")
_REMAP_PENDING = Meaning("warn", "a memory row waits to be remapped", ADVICE["reset"])


class Symptom(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: str
    device: str
    """A PCI address; empty where the evidence names none."""
    code: int | str | None = None
    fault_class: FaultClass
    text: str
    advice: str
    lost: bool = False
    """The driver cannot reach the card."""
    logged: bool = False
    """It happened. Any other symptom is a state, which ends when it is no longer reported."""
    count: int = 1
    first_at: datetime | None = None
    last_at: datetime | None = None
    confirmed: bool = False
    from_earlier_boot: bool = False

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.device}/{'' if self.code is None else self.code}"

    @property
    def is_fault(self) -> bool:
        return self.fault_class in ("confirm", "reset", "reboot", "repair")

    @property
    def is_grave(self) -> bool:
        """Reason enough to take the node out."""
        doubted = self.fault_class == "confirm" and not self.confirmed
        return self.is_fault and not doubted and not self.from_earlier_boot


def report_symptoms(report: AgentReport, overrides: Mapping[str, XidOverride]) -> Iterator[Symptom]:
    for event in report.events:
        yield _event_symptom(event, overrides)
    for card in report.cards:
        yield from _card_symptoms(card)


def condition_symptoms(node: Node, watched: tuple[str, ...]) -> Iterator[Symptom]:
    for name, status in map(split_condition, watched):
        if node.conditions.get(name) == status:
            advice = f"See what the tool that sets {name} says of it."
            meaning = Meaning("reboot", f"its condition {name} is {status}", advice)
            yield _symptom(CONDITION, "", meaning, code=name)


def _event_symptom(event: GpuEvent, overrides: Mapping[str, XidOverride]) -> Symptom:
    code, lost = event.code, event.kind == "off-bus"
    if event.kind == "xid":
        override = overrides.get(str(code))
        meaning = xid_meaning(code or 0, event.fatal, event.recovery_action, override)
        text, lost = f"Xid {code}, {meaning.name}", code == _OFF_THE_BUS_XID
    elif event.kind == "sxid":
        meaning = _SWITCH[event.fatal]
        text = f"SXid {code}, {meaning.name}"
    elif event.kind == "probe-error":
        # Without an address, "Unknown Error" is what a container without device access gets.
        placed = event.pci or code != _NVML_UNKNOWN
        meaning = _NVML_ERRORS.get(code, _SET_UP) if placed else _SET_UP
        text = meaning.name
    elif (event.kind, code) == ("init-failed", _NO_HOST_MEMORY):
        meaning, text = _STARVED, _STARVED.name
    else:
        meaning = _KINDS[event.kind]
        text = meaning.name
    return Symptom(
        kind=event.kind,
        device=event.pci or "",
        code=code,
        fault_class=meaning.fault_class,
        text=text,
        advice=meaning.advice or ADVICE[meaning.fault_class],
        lost=lost,
        logged=True,
        count=event.count,
        first_at=event.first_at,
        last_at=event.last_at or event.first_at,
    )


def _card_symptoms(card: GpuCard) -> Iterator[Symptom]:
    if card.presence == "absent":
        yield _symptom(ABSENT, card.pci, _GONE, lost=True)
        return
    if card.presence == "unreachable":
        yield _symptom("unreachable", card.pci, _UNREACHABLE, lost=True)
    if error := _NVML_ERRORS.get(card.probe_error):
        lost = card.probe_error in (_NVML_LOST, _NVML_UNKNOWN)
        yield _symptom("probe", card.pci, error, code=card.probe_error, lost=lost)
    if card.recovery_action and (asked := RECOVERY_ACTIONS.get(card.recovery_action)):
        yield _symptom("recovery", card.pci, asked, code=card.recovery_action)
    if card.remap_failed:
        yield _symptom("remap-failed", card.pci, _REMAP_FAILED)
    if card.remap_pending:
        yield _symptom("remap-pending", card.pci, _REMAP_PENDING)


def _symptom(
    kind: str, device: str, meaning: Meaning, code: int | str | None = None, lost: bool = False
) -> Symptom:
    return Symptom(
        kind=kind,
        device=device,
        code=code,
        fault_class=meaning.fault_class,
        text=meaning.name,
        advice=meaning.advice or ADVICE[meaning.fault_class],
        lost=lost,
    )
