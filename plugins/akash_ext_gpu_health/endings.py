"""The three things that end a fault: a reboot, `clear-fault`, and a reset of the card."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from akash_ext import AgentReport, GpuCard, Node
from akash_ext_gpu_health.record import Episode, Record, ThisBoot
from akash_ext_gpu_health.signs import ABSENT, CONDITION, Sign
from akash_ext_gpu_health.xid_table import RECOVERY_XID


def note_reboot(record: Record, node: Node, undated: Mapping[str, Sign], now: datetime) -> None:
    """`undated` are the signs of a report without a boot id, which would never end by itself."""
    # Our clock may be behind the one that dated the old boot's dead pods.
    began = max([now, *(pod.created_at for pod in node.rejections if pod.created_at)])
    record.boot, record.clearing = ThisBoot(began=began), False
    record.states = {
        key: replace(sign, from_earlier_boot=True)
        for key, sign in record.states.items()
        if sign.kind in (ABSENT, CONDITION)
    }
    record.cleared = {key: count for key, count in record.cleared.items() if key in record.states}
    record.cleared |= {key: sign.count for key, sign in undated.items() if sign.logged}


def note_clear(record: Record, at: datetime) -> None:
    """All that is on record was seen before we heard of the command."""
    boot = record.boot
    record.cleared_at, record.clearing = at, True
    record.cleared |= {key: sign.count for key, sign in (boot.grave | record.states).items()}
    record.strikes, record.verdicts = [], {}
    record.boot = ThisBoot(began=boot.began, reset=boot.reset, cards=boot.cards)


def clear_reported(record: Record, node: Node, signs: Mapping[str, Sign], now: datetime) -> None:
    """Times are compared once, and counts from then on, since the node's clock may be off."""
    at = record.cleared_at or now
    booted_before = node.ready_since is not None and node.ready_since <= at
    for key, sign in signs.items():
        if sign.logged:
            earlier = not (sign.last_at and at < sign.last_at <= now)
        else:
            earlier = sign.kind == ABSENT and sign.device not in record.boot.cards and booted_before
        if earlier:
            record.cleared[key] = sign.count
    record.clearing = False


def note_resets(boot: ThisBoot, report: AgentReport, signs: Mapping[str, Sign]) -> None:
    """Only the driver's word counts. A card that merely answers again has not been reset."""
    cards = {card.pci: card for card in report.cards}
    for device in {sign.device for sign in signs.values() if sign.is_fault}:
        own = [sign for sign in signs.values() if sign.device == device]
        episode = boot.episodes.setdefault(device, Episode())
        cured = _cured_by_log(report, device, own)
        if _probed_sound_since(report, cards.get(device), own):
            cured += [s for s in own if episode.recovery_asked or s.kind == "init-failed"]
        for sign in cured:
            curable = sign.logged and sign.fault_class in ("confirm", "reset")
            if curable and sign.count > boot.reset.get(sign.key, 0):
                boot.reset[sign.key] = sign.count
                episode.was_reset = True


def asks_for_recovery(sign: Sign) -> bool:
    return sign.is_fault and (sign.kind == "recovery" or _is_recovery_xid(sign))


def _is_recovery_xid(sign: Sign) -> bool:
    return sign.kind == "xid" and sign.code == RECOVERY_XID


def _cured_by_log(report: AgentReport, device: str, signs: list[Sign]) -> list[Sign]:
    # Events come in the order of their latest lines.
    cured: list[Sign] = []
    so_far = set()
    for event in (event for event in report.events if (event.pci or "") == device):
        so_far.add((event.kind, event.code))
        earlier = [sign for sign in signs if (sign.kind, sign.code) in so_far]
        if event.recovery_action == 0:
            cured += earlier
        elif event.kind == "reset-succeeded":
            cured += [sign for sign in earlier if sign.kind == "reset-failed"]
    return cured


def _probed_sound_since(report: AgentReport, card: GpuCard | None, signs: list[Sign]) -> bool:
    if not card or card.recovery_action != 0 or card.probe_error or report.probe != "ok":
        return False
    at = report.probed_at
    return all(at and s.last_at and at > s.last_at for s in signs if s.logged and s.is_fault)
