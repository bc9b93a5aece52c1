"""The three things that end a fault: a reboot, `clear-fault`, and a reset of the card."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from akash_ext import AgentReport, GpuCard, Node
from akash_ext_gpu_health.memory import Episode, NodeMemory, ThisBoot
from akash_ext_gpu_health.symptoms import ABSENT, CONDITION, Symptom
from akash_ext_gpu_health.xid_table import RECOVERY_XID


def note_reboot(
    record: NodeMemory, node: Node, undated: Mapping[str, Symptom], now: datetime
) -> None:
    """`undated` are the symptoms of a report without a boot id, which would never end by itself."""
    # Our clock may be behind the one that dated the old boot's dead pods.
    newest = max((pod.created_at for pod in node.rejections if pod.created_at), default=None)
    record.boot, record.clearing = ThisBoot(began=now, old_pods_until=newest), False
    record.states = {
        key: replace(symptom, from_earlier_boot=True)
        for key, symptom in record.states.items()
        if symptom.kind in (ABSENT, CONDITION)
    }
    record.cleared = {key: count for key, count in record.cleared.items() if key in record.states}
    record.cleared |= {key: symptom.count for key, symptom in undated.items() if symptom.logged}


def note_clear(record: NodeMemory, at: datetime) -> None:
    """All that is on record was seen before we heard of the command."""
    boot = record.boot
    record.cleared_at, record.clearing = at, True
    record.cleared |= {key: symptom.count for key, symptom in (boot.grave | record.states).items()}
    record.strikes, record.verdicts = [], {}
    record.boot = ThisBoot(
        began=boot.began, old_pods_until=boot.old_pods_until, reset=boot.reset, cards=boot.cards
    )


def clear_reported(
    record: NodeMemory, node: Node, symptoms: Mapping[str, Symptom], now: datetime
) -> None:
    """Times are compared once, and counts from then on, since the node's clock may be off."""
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


def note_resets(boot: ThisBoot, report: AgentReport, symptoms: Mapping[str, Symptom]) -> None:
    """Only the driver's word counts. A card that merely answers again has not been reset."""
    cards = {card.pci: card for card in report.cards}
    for device in {symptom.device for symptom in symptoms.values() if symptom.is_fault}:
        own = [symptom for symptom in symptoms.values() if symptom.device == device]
        episode = boot.episodes.setdefault(device, Episode())
        cured = _cured_by_log(report, device, own)
        if _probed_sound_since(report, cards.get(device), own):
            cured += [s for s in own if episode.recovery_asked or s.kind == "init-failed"]
        for symptom in cured:
            curable = symptom.logged and symptom.fault_class in ("confirm", "reset")
            if curable and symptom.count > boot.reset.get(symptom.key, 0):
                boot.reset[symptom.key] = symptom.count
                episode.was_reset = True


def asks_for_recovery(symptom: Symptom) -> bool:
    return symptom.is_fault and (symptom.kind == "recovery" or _is_recovery_xid(symptom))


def _is_recovery_xid(symptom: Symptom) -> bool:
    return symptom.kind == "xid" and symptom.code == RECOVERY_XID


def _cured_by_log(report: AgentReport, device: str, symptoms: list[Symptom]) -> list[Symptom]:
    # Events come in the order of their latest lines.
    cured: list[Symptom] = []
    so_far = set()
    for event in (event for event in report.events if (event.pci or "") == device):
        so_far.add((event.kind, event.code))
        earlier = [symptom for symptom in symptoms if (symptom.kind, symptom.code) in so_far]
        if event.recovery_action == 0:
            cured += earlier
        elif event.kind == "reset-succeeded":
            cured += [symptom for symptom in earlier if symptom.kind == "reset-failed"]
    return cured


def _probed_sound_since(report: AgentReport, card: GpuCard | None, symptoms: list[Symptom]) -> bool:
    if not card or card.recovery_action != 0 or card.probe_error or report.probe != "ok":
        return False
    at = report.probed_at
    return all(at and s.last_at and at > s.last_at for s in symptoms if s.logged and s.is_fault)


def note_clock(record: NodeMemory, now: datetime) -> None:
    """What we dated in the future was dated by a clock that has since been set back."""
    boot = record.boot
    boot.began = boot.began and min(boot.began, now)
    if boot.storm and boot.storm.seen_at:
        boot.storm.seen_at = min(boot.storm.seen_at, now)
