"""Single pieces of evidence: a log event, the state of a card, or another tool's condition."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from akash_ext import AgentReport, GpuCard, GpuEvent, Node, counted
from akash_ext_gpu_health.meanings import (
    ADVICE,
    CARD_ERRORS,
    LOST,
    RECOVERY_ACTIONS,
    UNKNOWN,
    FaultClass,
    Meaning,
    XidOverride,
    event_meaning,
    is_about_a_card,
)
from akash_ext_gpu_health.settings import split_condition

ABSENT, CONDITION, FABRIC, BIND_FAILED = "absent", "condition", "fabric", "bind-failed"
UNREACHABLE = "unreachable"
_OFF_THE_BUS_XID = 79
_UNREACHABLE = Meaning("reboot", "the card does not answer on the PCI bus")
_GONE = Meaning(
    "reboot",
    "the card is no longer on the PCI bus",
    "Power-cycle the node and reseat the card. If it was taken out on purpose, clear the fault.",
)
_REMAP_FAILED = Meaning("repair", "a bad memory row could not be remapped")
_REMAP_PENDING = Meaning("warn", "a memory row waits to be remapped", ADVICE["reset"])
_SRAM_WORN = Meaning("warn", "its SRAM errors are over NVIDIA's threshold", ADVICE["repair"])
_AFTER_UNCORRECTED = (
    f"{ADVICE['reset']} If `nvidia-smi -q -d ROW_REMAPPER` shows a failure, or errors come back, "
    "return the card."
)
_NO_READINGS = Meaning(
    "warn",
    "it gives errors in place of readings",
    "One reading may be a fan or a sensor; many mean a hung card, which needs a reboot. "
    "`dmesg | grep NVRM` tells which.",
)
_FABRIC = {"waiting": "have yet to", "failed": "could not"}
_FABRIC_ADVICE = (
    "No CUDA program starts until then (error 802). `systemctl status nvidia-fabricmanager` shows "
    "whether the fabric manager runs; it must have the driver's version."
)
_PARTS = {
    "sxid": "NVSwitch",
    "fabric-failed": "NVSwitch",
    "port-failed": "PCIe port",
    "bar-unassigned": "PCI device",
}


class Symptom(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: str
    device: str
    """A PCI address; empty where the evidence names none."""
    code: int | str | None = None
    part: str = "GPU"
    """The kind of device; empty if the symptom is about the node's software."""
    fault_class: FaultClass
    text: str
    advice: str
    lost: bool = False
    """Whether the driver cannot reach the card."""
    logged: bool = False
    """Whether it is a log event. Other symptoms are states, which end when no longer reported."""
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
    def is_severe(self) -> bool:
        """Whether the symptom is reason enough to cordon the node."""
        unconfirmed = self.fault_class == "confirm" and not self.confirmed
        # The other cards can run without one that never came up.
        never_up = self.from_earlier_boot or self.kind == BIND_FAILED
        return self.is_fault and not unconfirmed and not never_up


def report_symptoms(
    report: AgentReport, overrides: Mapping[str, XidOverride], *, saved: bool
) -> Iterator[Symptom]:
    for event in _relevant_events(report, saved):
        yield _event_symptom(event, overrides)
    for card in report.cards:
        yield from _card_symptoms(card)
    yield from _fabric_symptoms(report.cards)


def condition_symptoms(node: Node, watched: tuple[str, ...]) -> Iterator[Symptom]:
    for name, status in map(split_condition, watched):
        if node.conditions.get(name) == status:
            advice = f"See what the tool that sets {name} says of it."
            meaning = Meaning("reboot", f"its condition {name} is {status}", advice)
            yield _symptom(CONDITION, "", meaning, code=name)


def _relevant_events(report: AgentReport, saved: bool) -> Iterator[GpuEvent]:
    """Yields the report's events, except redundant ones and those that concern no GPU."""
    seen = {(event.kind, event.pci) for event in report.events}
    xids = {(event.pci, event.code) for event in report.events if event.kind == "xid"}
    cards = {card.pci for card in report.cards}
    reached_a_gpu = any(e.kind == "link-failed" or e.cause == "pcie" for e in report.events)
    refused = any(kind == "bind-failed" and pci for kind, pci in seen)
    for event in report.events:
        match event.kind:
            case "earlier-xid":
                relevant = (event.pci, event.code) not in xids
            case "port-failed":
                # On a live node, a GPU behind the port would have had a line of its own.
                relevant = saved and not reached_a_gpu
            case "bar-unassigned":
                relevant = (saved or event.pci in cards) and ("bind-failed", event.pci) not in seen
            case "bind-failed":
                # Without an address it may be a card that is reserved for a virtual machine.
                relevant = bool(event.pci) or (saved and not refused)
            case _:
                relevant = True
        if relevant:
            yield event


def _event_symptom(event: GpuEvent, overrides: Mapping[str, XidOverride]) -> Symptom:
    meaning = event_meaning(event, overrides)
    lost = event.kind == "off-bus" or (event.kind, event.code) == ("xid", _OFF_THE_BUS_XID)
    return replace(
        _symptom(event.kind, event.pci or "", meaning, code=event.code, lost=lost),
        part=_part(event),
        logged=True,
        count=event.count,
        first_at=event.first_at,
        last_at=event.last_at or event.first_at,
    )


def _part(event: GpuEvent) -> str:
    if event.kind == "probe-error":
        return "GPU" if is_about_a_card(event) else ""
    if event.kind in ("version-mismatch", "fabric-failed") and not event.pci:
        return ""
    return _PARTS.get(event.kind, "GPU")


def _fabric_symptoms(cards: Sequence[GpuCard]) -> Iterator[Symptom]:
    """Yields one symptom for the whole fabric if all cards agree, else one for each card."""
    if len(cards) > 1 and (state := cards[0].fabric) and all(c.fabric == state for c in cards):
        name = f"all {len(cards)} GPUs {_FABRIC[state]} join the NVLink fabric"
        yield replace(_symptom(FABRIC, "", Meaning("warn", name, _FABRIC_ADVICE)), part="")
        return
    for card in cards:
        if card.fabric:
            name = f"it {_FABRIC[card.fabric].replace('have', 'has')} join the NVLink fabric"
            yield _symptom(FABRIC, card.pci, Meaning("warn", name, _FABRIC_ADVICE))


def _card_symptoms(card: GpuCard) -> Iterator[Symptom]:
    if card.presence == "absent":
        yield _symptom(ABSENT, card.pci, _GONE, lost=True)
        return
    if card.presence == "unreachable":
        yield _symptom(UNREACHABLE, card.pci, _UNREACHABLE, lost=True)
    if error := CARD_ERRORS.get(card.probe_error):
        lost = card.probe_error in (LOST, UNKNOWN)
        yield _symptom("probe", card.pci, error, code=card.probe_error, lost=lost)
    if card.recovery_action and (asked := RECOVERY_ACTIONS.get(card.recovery_action)):
        yield _symptom("recovery", card.pci, asked, code=card.recovery_action)
    if card.remap_failed:
        yield _symptom("remap-failed", card.pci, _REMAP_FAILED)
    if card.remap_pending:
        yield _symptom("remap-pending", card.pci, _REMAP_PENDING)
    if card.sram_worn:
        yield _symptom("ecc-sram", card.pci, _SRAM_WORN)
    if card.uncorrected_errors:
        name = counted(card.uncorrected_errors, "uncorrectable ECC error")
        yield _symptom("uncorrected", card.pci, Meaning("warn", name, _AFTER_UNCORRECTED))
    if card.readings_failed and not card.probe_error:
        yield _symptom("readings", card.pci, _NO_READINGS)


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
