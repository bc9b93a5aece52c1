"""The signs that count now: what is reported and remembered, less what has been dealt with."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec.structs import replace

from akash_ext import AgentReport, Node
from akash_ext_gpu_health.endings import clear_reported, note_clear, note_reboot, note_resets
from akash_ext_gpu_health.record import Record, ThisBoot
from akash_ext_gpu_health.settings import Settings
from akash_ext_gpu_health.signs import (
    ABSENT,
    CONDITION,
    PROBED,
    Sign,
    condition_signs,
    report_signs,
)
from akash_ext_gpu_health.xid_table import ADVICE

# A corrupt InfoROM is left out: it stays for good, and would confirm whatever a tenant provokes.
_CONFIRMING_ERRORS = (8, 10, 11, 15, 16, 28, 999)


def gather(record: Record, node: Node, settings: Settings, now: datetime) -> list[Sign]:
    """Also brings the record up to date."""
    rebooted = record.boots.follow(node)
    report = record.boots.present_report(node)
    reported = {s.key: s for s in report_signs(report, settings.xids)} if report else {}
    if rebooted:
        note_reboot(record, node, reported if report and not report.boot_id else {}, now)
    if node.cleared_at and node.cleared_at != record.cleared_at:
        note_clear(record, node.cleared_at)
    if report and record.clearing:
        clear_reported(record, node, reported, now)
    states = [sign for sign in reported.values() if not sign.logged]
    _note_states(record, report, [*states, *condition_signs(node, settings.fault_conditions)])
    signs = _logged(record.boot, report, reported) | record.states
    signs = {key: sign for key, sign in signs.items() if sign.count > record.cleared.get(key, 0)}
    if report:
        note_resets(record.boot, report, signs)
    current = [_after_any_reset(sign, record.boot) for sign in signs.values()]
    # The first sighting is kept, so that a repeat is no write.
    kept = record.boot.grave
    record.boot.grave = {s.key: kept.get(s.key, s) for s in current if s.logged and s.is_grave}
    return current


def _note_states(record: Record, report: AgentReport | None, seen: Iterable[Sign]) -> None:
    before, boot = record.states, record.boot
    states = {key: sign for key, sign in before.items() if _nothing_newer_of(sign, report)}
    for sign in seen:
        carried = sign.key in before and before[sign.key].from_earlier_boot
        never_came_up = sign.kind == ABSENT and sign.device not in boot.cards
        states[sign.key] = replace(sign, from_earlier_boot=carried or never_came_up)
    for key in before.keys() - states.keys():
        record.cleared.pop(key, None)
    record.states = states
    on_the_bus = [card.pci for card in report.cards if card.presence != "absent"] if report else []
    boot.cards = sorted({*boot.cards, *on_the_bus})


def _nothing_newer_of(sign: Sign, report: AgentReport | None) -> bool:
    if report is None:
        return sign.kind != CONDITION
    if sign.kind == ABSENT:
        # The agent forgets an absent card after a week, or with its stored memory.
        return sign.is_grave and all(card.pci != sign.device for card in report.cards)
    # A probe that hangs or fails is silent about a card, which is not the card answering.
    return sign.kind in PROBED and sign.is_fault and report.probe != "ok"


def _logged(
    boot: ThisBoot, report: AgentReport | None, reported: Mapping[str, Sign]
) -> dict[str, Sign]:
    signs = dict(boot.grave)
    for key, sign in reported.items():
        if not sign.logged or not report:
            continue
        if sign.fault_class == "confirm":
            confirmed = key in boot.grave and boot.grave[key].confirmed
            sign = replace(sign, confirmed=confirmed or _probe_confirms(report, sign))
        signs[key] = sign
    return signs


def _probe_confirms(report: AgentReport, sign: Sign) -> bool:
    # No new probe starts while one hangs, so that one speaks for the present.
    if report.probe == "hung":
        return True
    if report.probed_at and sign.first_at and report.probed_at < sign.first_at:
        return False
    card = next((card for card in report.cards if card.pci == sign.device), None)
    if card and card.recovery_action in (1, 2, 4, 6, 7):
        return True
    if card and card.probe_error:
        return card.probe_error in _CONFIRMING_ERRORS
    return report.probe == "failed"


def _after_any_reset(sign: Sign, boot: ThisBoot) -> Sign:
    if not sign.is_fault or sign.count > boot.reset.get(sign.key, 0):
        return sign
    text = f"{sign.text} (reset since)"
    return replace(sign, fault_class="info", text=text, advice=ADVICE["info"])
