"""A node's active symptoms, and what ends them: a reboot, `clear-fault`, a reset or good probes."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from akash_ext import AgentReport, GpuCard, Node
from akash_ext_gpu_health.meanings import ADVICE, RECOVERY_XID
from akash_ext_gpu_health.memory import Episode, NodeMemory, ThisBoot
from akash_ext_gpu_health.settings import Settings
from akash_ext_gpu_health.symptoms import (
    ABSENT,
    CONDITION,
    UNREACHABLE,
    Symptom,
    condition_symptoms,
    report_symptoms,
)

# NVML errors that confirm a fault. A corrupt InfoROM (14) is left out: it is permanent, and would
# confirm any Xid that a tenant provokes.
_CONFIRMING_ERRORS = (8, 10, 11, 15, 16, 28, 999)
_CONFIRMING_RECOVERY_ACTIONS = (1, 2, 4, 6, 7)
# The agent probes at once after a new event, and by default every 5 minutes after that.
_CONFIRMED_WITHIN = timedelta(minutes=15)


def active_symptoms(
    record: NodeMemory, node: Node, settings: Settings, now: datetime
) -> list[Symptom]:
    """Returns the reported and remembered symptoms that are unresolved, and updates `record`."""
    rebooted = record.boots.update(node)
    report = record.boots.current_report(node)
    found = report_symptoms(report, settings.xids, saved=node.name is None) if report else ()
    reported = {symptom.key: symptom for symptom in found}
    if rebooted:
        _record_reboot(record, node, reported if report and not report.boot_id else {}, now)
    if node.cleared_at and node.cleared_at != record.cleared_at:
        _record_clear(record, node.cleared_at)
    if report and record.clearing:
        _clear_reported(record, node, reported, now)
    states = [symptom for symptom in reported.values() if not symptom.logged]
    _update_states(record, report, [*states, *condition_symptoms(node, settings.fault_conditions)])
    symptoms = _logged(record.boot, report, reported) | record.states
    symptoms = {
        key: symptom
        for key, symptom in symptoms.items()
        if symptom.count > record.cleared.get(key, 0)
    }
    if report and report.probe != "off":
        record.boot.probe_failure = "" if report.probe == "ok" else report.probe
    if report:
        _record_resets(record.boot, report, symptoms)
        _record_recoveries(record.boot, report, symptoms)
    current = [_unless_ended(symptom, record.boot) for symptom in symptoms.values()]
    # Keep the first occurrence, so that a repeat causes no write to the stored state.
    kept = record.boot.severe
    record.boot.severe = {s.key: kept.get(s.key, s) for s in current if s.logged and s.is_severe}
    return current


def _update_states(record: NodeMemory, report: AgentReport | None, seen: Iterable[Symptom]) -> None:
    before, boot = record.states, record.boot
    states = {
        key: symptom for key, symptom in before.items() if _lacks_evidence_about(symptom, report)
    }
    for symptom in seen:
        carried = symptom.key in before and before[symptom.key].from_earlier_boot
        never_came_up = symptom.kind == ABSENT and symptom.device not in boot.cards
        states[symptom.key] = replace(symptom, from_earlier_boot=carried or never_came_up)
    for key in before.keys() - states.keys():
        record.cleared.pop(key, None)
    record.states = states
    on_the_bus = [card.pci for card in report.cards if card.presence != "absent"] if report else []
    boot.cards = sorted({*boot.cards, *on_the_bus})


def _lacks_evidence_about(symptom: Symptom, report: AgentReport | None) -> bool:
    """Returns whether the report has no evidence about a state symptom, which then stays."""
    if report is None:
        return symptom.kind != CONDITION
    if symptom.kind == ABSENT:
        # The agent forgets an absent card after a week, or with its stored memory.
        return all(card.pci != symptom.device for card in report.cards)
    # A probe that hangs or fails says nothing about the card, so it shows no recovery.
    return symptom.kind not in (UNREACHABLE, CONDITION) and report.probe != "ok"


def _logged(
    boot: ThisBoot, report: AgentReport | None, reported: Mapping[str, Symptom]
) -> dict[str, Symptom]:
    symptoms = boot.severe | {key: each for key, each in reported.items() if each.logged}
    for key, symptom in symptoms.items():
        # The fabric manager's lines do not come from the kernel, so they can be forged.
        if report and symptom.fault_class == "confirm" and symptom.kind != "fabric-failed":
            was_confirmed = key in boot.severe and boot.severe[key].confirmed
            stands = was_confirmed and not _probed_well_since(report, symptom)
            symptoms[key] = replace(symptom, confirmed=stands or _probe_confirms(report, symptom))
    return symptoms


def _probe_confirms(report: AgentReport, symptom: Symptom) -> bool:
    if _is_too_old_to_confirm(report, symptom):
        return False
    # No new probe starts while one hangs, so it may have begun before the event.
    if report.probe == "hung":
        return True
    if report.probed_at and symptom.first_at and report.probed_at < symptom.first_at:
        return False
    card = next((card for card in report.cards if card.pci == symptom.device), None)
    if card and (card.probe_error or card.recovery_action in _CONFIRMING_RECOVERY_ACTIONS):
        return _looks_broken(card)
    return report.probe == "failed"


def _looks_broken(card: GpuCard) -> bool:
    asks_for_reset = card.recovery_action in _CONFIRMING_RECOVERY_ACTIONS
    return asks_for_reset or card.probe_error in _CONFIRMING_ERRORS


def _is_too_old_to_confirm(report: AgentReport, symptom: Symptom) -> bool:
    """Both times are by the node's clock."""
    at, last_at = report.probed_at, symptom.last_at
    return bool(at and last_at and at > last_at + _CONFIRMED_WITHIN)


def _probed_well_since(report: AgentReport, symptom: Symptom) -> bool:
    """Returns whether the card answered the latest probe, and that began after the event."""
    cards = [card for card in report.cards if symptom.device in ("", card.pci)]
    answered = all(
        card.presence == "present" and not card.readings_failed and not _looks_broken(card)
        for card in cards
    )
    at, last_at = report.probed_at, symptom.last_at
    return (
        report.probe == "ok" and bool(cards) and answered and bool(at and last_at and at > last_at)
    )


def _record_recoveries(
    boot: ThisBoot, report: AgentReport, symptoms: Mapping[str, Symptom]
) -> None:
    """Ends `confirm` faults after a good probe, if they were confirmed or are too old to be.

    A card for which the driver has asked for a reset still needs one.
    """
    for key, symptom in symptoms.items():
        if symptom.fault_class != "confirm" or symptom.count <= boot.ended(key):
            continue
        episode = boot.episodes.setdefault(symptom.device, Episode())
        own = (each for each in symptoms.values() if each.device == symptom.device)
        is_past = key in boot.severe or _is_too_old_to_confirm(report, symptom)
        if is_past and not _awaits_recovery(boot, own) and _probed_well_since(report, symptom):
            boot.recovered[key], episode.has_recovered = symptom.count, True


def _unless_ended(symptom: Symptom, boot: ThisBoot) -> Symptom:
    if not symptom.is_fault or symptom.count > boot.ended(symptom.key):
        return symptom
    has_recovered = symptom.count <= boot.recovered.get(symptom.key, 0)
    text = f"{symptom.text} ({'the card has answered a probe' if has_recovered else 'reset'} since)"
    return replace(symptom, fault_class="info", text=text, advice=ADVICE["info"])


def _record_reboot(
    record: NodeMemory, node: Node, undated: Mapping[str, Symptom], now: datetime
) -> None:
    """Starts a new boot's record.

    `undated` has the symptoms of a report without a boot id, which are cleared here because nothing
    else would end them.
    """
    # Use the pods' own times: our clock may be behind the API server's.
    newest = max((pod.created_at for pod in node.rejections if pod.created_at), default=None)
    record.boot, record.clearing = ThisBoot(began=now, old_pods_until=newest), False
    record.states = {
        key: replace(symptom, from_earlier_boot=True)
        for key, symptom in record.states.items()
        if symptom.kind in (ABSENT, CONDITION)
    }
    record.cleared = {key: count for key, count in record.cleared.items() if key in record.states}
    record.cleared |= {key: symptom.count for key, symptom in undated.items() if symptom.logged}


def _record_clear(record: NodeMemory, at: datetime) -> None:
    """Applies `clear-fault` to everything on record, all of which predates the command."""
    boot = record.boot
    record.cleared_at, record.clearing = at, True
    record.cleared |= {key: symptom.count for key, symptom in (boot.severe | record.states).items()}
    record.faults, record.replacements, record.slots = [], {}, {}
    record.boot = ThisBoot(
        began=boot.began,
        old_pods_until=boot.old_pods_until,
        reset=boot.reset,
        recovered=boot.recovered,
        cards=boot.cards,
    )


def _clear_reported(
    record: NodeMemory, node: Node, symptoms: Mapping[str, Symptom], now: datetime
) -> None:
    """Applies `clear-fault` to the first report after it.

    Times are compared only this once, and counts from then on, since the node's clock may be off.
    """
    at = record.cleared_at or now
    booted_before = node.ready_since is not None and node.ready_since <= at
    for key, symptom in symptoms.items():
        if symptom.logged:
            earlier = not (symptom.last_at and at < symptom.last_at <= now)
        else:
            earlier = (
                symptom.kind == ABSENT and symptom.device not in record.boot.cards and booted_before
            )
        if earlier:
            record.cleared[key] = symptom.count
    record.clearing = False


def _record_resets(boot: ThisBoot, report: AgentReport, symptoms: Mapping[str, Symptom]) -> None:
    """Records the resets that the driver confirms.

    NVIDIA's driver logs none, so it takes a probe in which the driver no longer asks for one.
    A card that merely answers again has had none.
    """
    cards = {card.pci: card for card in report.cards}
    for device in {symptom.device for symptom in symptoms.values() if symptom.is_fault}:
        own = [symptom for symptom in symptoms.values() if symptom.device == device]
        episode = boot.episodes.setdefault(device, Episode())
        resolved = _resolved_by_log(report, device, own)
        if _probed_healthy_since(report, cards.get(device), own):
            asked = episode.recovery_asked or _awaits_recovery(boot, own)
            resolved += [s for s in own if asked or s.kind == "init-failed"]
        for symptom in resolved:
            resettable = symptom.fault_class in ("confirm", "reset") or asks_for_recovery(symptom)
            if symptom.logged and resettable and symptom.count > boot.ended(symptom.key):
                boot.reset[symptom.key] = symptom.count
                episode.was_reset = True


def asks_for_recovery(symptom: Symptom) -> bool:
    is_recovery_xid = symptom.kind == "xid" and symptom.code == RECOVERY_XID
    return symptom.is_fault and (symptom.kind == "recovery" or is_recovery_xid)


def _awaits_recovery(boot: ThisBoot, symptoms: Iterable[Symptom]) -> bool:
    return any(asks_for_recovery(each) and each.count > boot.ended(each.key) for each in symptoms)


def _resolved_by_log(report: AgentReport, device: str, symptoms: list[Symptom]) -> list[Symptom]:
    # Events come in the order of their latest lines.
    resolved: list[Symptom] = []
    so_far = set()
    for event in (event for event in report.events if (event.pci or "") == device):
        so_far.add((event.kind, event.code))
        if event.kind == "reset-succeeded":
            failed = (symptom for symptom in symptoms if symptom.kind == "reset-failed")
            resolved += [symptom for symptom in failed if (symptom.kind, symptom.code) in so_far]
    return resolved


def _probed_healthy_since(
    report: AgentReport, card: GpuCard | None, symptoms: list[Symptom]
) -> bool:
    if not card or card.recovery_action != 0 or card.probe_error or report.probe != "ok":
        return False
    at = report.probed_at
    return all(at and s.last_at and at > s.last_at for s in symptoms if s.logged and s.is_fault)
