"""The symptoms that count now: what is reported and remembered, less what has been dealt with."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec.structs import replace

from akash_ext import AgentReport, Node
from akash_ext_gpu_health.memory import NodeMemory, ThisBoot
from akash_ext_gpu_health.recovery import clear_reported, note_clear, note_reboot, note_resets
from akash_ext_gpu_health.settings import Settings
from akash_ext_gpu_health.symptoms import (
    ABSENT,
    CONDITION,
    PROBED,
    Symptom,
    condition_symptoms,
    report_symptoms,
)
from akash_ext_gpu_health.xid_table import ADVICE

# A corrupt InfoROM is left out: it stays for good, and would confirm whatever a tenant provokes.
_CONFIRMING_ERRORS = (8, 10, 11, 15, 16, 28, 999)


def active_symptoms(
    record: NodeMemory, node: Node, settings: Settings, now: datetime
) -> list[Symptom]:
    """Also brings the record up to date."""
    rebooted = record.boots.follow(node)
    report = record.boots.present_report(node)
    found = report_symptoms(report, settings.xids, saved=node.name is None) if report else ()
    reported = {symptom.key: symptom for symptom in found}
    if rebooted:
        note_reboot(record, node, reported if report and not report.boot_id else {}, now)
    if node.cleared_at and node.cleared_at != record.cleared_at:
        note_clear(record, node.cleared_at)
    if report and record.clearing:
        clear_reported(record, node, reported, now)
    states = [symptom for symptom in reported.values() if not symptom.logged]
    _note_states(record, report, [*states, *condition_symptoms(node, settings.fault_conditions)])
    symptoms = _logged(record.boot, report, reported) | record.states
    symptoms = {
        key: symptom
        for key, symptom in symptoms.items()
        if symptom.count > record.cleared.get(key, 0)
    }
    if report:
        note_resets(record.boot, report, symptoms)
    current = [_after_any_reset(symptom, record.boot) for symptom in symptoms.values()]
    # The first sighting is kept, so that a repeat is no write.
    kept = record.boot.grave
    record.boot.grave = {s.key: kept.get(s.key, s) for s in current if s.logged and s.is_grave}
    return current


def _note_states(record: NodeMemory, report: AgentReport | None, seen: Iterable[Symptom]) -> None:
    before, boot = record.states, record.boot
    states = {key: symptom for key, symptom in before.items() if _nothing_newer_of(symptom, report)}
    for symptom in seen:
        carried = symptom.key in before and before[symptom.key].from_earlier_boot
        never_came_up = symptom.kind == ABSENT and symptom.device not in boot.cards
        states[symptom.key] = replace(symptom, from_earlier_boot=carried or never_came_up)
    for key in before.keys() - states.keys():
        record.cleared.pop(key, None)
    record.states = states
    on_the_bus = [card.pci for card in report.cards if card.presence != "absent"] if report else []
    boot.cards = sorted({*boot.cards, *on_the_bus})


def _nothing_newer_of(symptom: Symptom, report: AgentReport | None) -> bool:
    if report is None:
        return symptom.kind != CONDITION
    if symptom.kind == ABSENT:
        # The agent forgets an absent card after a week, or with its stored memory.
        return symptom.is_grave and all(card.pci != symptom.device for card in report.cards)
    # A probe that hangs or fails is silent about a card, which is not the card answering.
    return symptom.kind in PROBED and symptom.is_fault and report.probe != "ok"


def _logged(
    boot: ThisBoot, report: AgentReport | None, reported: Mapping[str, Symptom]
) -> dict[str, Symptom]:
    symptoms = dict(boot.grave)
    for key, symptom in reported.items():
        if not symptom.logged or not report:
            continue
        # The fabric manager's lines are not the kernel's, and so can be forged.
        if symptom.fault_class == "confirm" and symptom.kind != "fabric-failed":
            confirmed = key in boot.grave and boot.grave[key].confirmed
            symptom = replace(symptom, confirmed=confirmed or _probe_confirms(report, symptom))
        symptoms[key] = symptom
    return symptoms


def _probe_confirms(report: AgentReport, symptom: Symptom) -> bool:
    # No new probe starts while one hangs, so that one speaks for the present.
    if report.probe == "hung":
        return True
    if report.probed_at and symptom.first_at and report.probed_at < symptom.first_at:
        return False
    card = next((card for card in report.cards if card.pci == symptom.device), None)
    if card and card.recovery_action in (1, 2, 4, 6, 7):
        return True
    if card and card.probe_error:
        return card.probe_error in _CONFIRMING_ERRORS
    return report.probe == "failed"


def _after_any_reset(symptom: Symptom, boot: ThisBoot) -> Symptom:
    if not symptom.is_fault or symptom.count > boot.reset.get(symptom.key, 0):
        return symptom
    text = f"{symptom.text} (reset since)"
    return replace(symptom, fault_class="info", text=text, advice=ADVICE["info"])
