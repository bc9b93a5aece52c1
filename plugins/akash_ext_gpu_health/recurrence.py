"""Counting faults by card and by slot, until the hardware should be replaced."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from akash_ext import AgentReport
from akash_ext_gpu_health.devices import Device
from akash_ext_gpu_health.record import Record, Strike, Verdict
from akash_ext_gpu_health.settings import Settings


def note_hardware(record: Record, report: AgentReport | None) -> None:
    """Forget what was held against cards that have been replaced."""
    cards = report.cards if report else ()
    uuids = {card.uuid for card in cards if card.uuid and card.presence != "absent"}
    if not uuids:
        return
    if len(record.uuids) > 1 and uuids.isdisjoint(record.uuids):
        # Another machine: its slots are new too.
        record.strikes, record.verdicts = [], {}
    record.uuids = sorted(uuids)
    # A card whose slot is still empty has not been replaced.
    listed = {card.uuid for card in cards}
    for device, verdict in list(record.verdicts.items()):
        gone, uuid = set(verdict.uuids) - listed, verdict.strikes[-1].uuid
        if uuids.difference(verdict.uuids) and (uuid in gone if uuid else gone):
            del record.verdicts[device]
            record.strikes = [each for each in record.strikes if each not in verdict.strikes]


def count_faults(
    record: Record, devices: Sequence[Device], settings: Settings, now: datetime
) -> None:
    grave = [device for device in devices if device.is_grave]
    present = {
        Strike(f"{record.boots.name}/{d.pci}/{d.episode.number}", now, d.pci, d.uuid): d
        for d in grave
    }
    owners = {strike: tuple(device.episode.owners) for strike, device in present.items()}
    if storm := record.boot.storm:
        storm.explained |= bool(grave)
        strike = Strike(f"storm/{storm.since.isoformat()}", now, "")
        if storm.explained:
            record.strikes = [each for each in record.strikes if each.id != strike.id]
        else:
            owners[strike] = ()
    # A fault that is still open stays on the list, or it would be counted again.
    horizon, open_ids = now - timedelta(days=settings.replace_within_days), {s.id for s in owners}
    record.strikes = [s for s in record.strikes if s.at > horizon or s.id in open_ids]
    for strike, tenants in owners.items():
        if all(strike.id != each.id for each in record.strikes):
            record.strikes.append(strike)
            _judge(record, strike, tenants, settings.replace_after_faults, horizon)


def _judge(
    record: Record, latest: Strike, owners: tuple[str, ...], limit: int, horizon: datetime
) -> None:
    recent = [strike for strike in record.strikes if strike.at > horizon]
    of_slot = [strike for strike in recent if strike.device == latest.device]
    of_card = [strike for strike in recent if latest.uuid and strike.uuid == latest.uuid]
    if len(strikes := max(of_slot, of_card, key=len)) >= limit:
        # A card that has moved takes its verdict along.
        for device, verdict in list(record.verdicts.items()):
            if latest.uuid and verdict.strikes[-1].uuid == latest.uuid:
                del record.verdicts[device]
        record.verdicts[latest.device] = Verdict(tuple(strikes), tuple(record.uuids), owners)
