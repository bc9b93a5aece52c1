"""Counting faults by card and by slot, until the hardware should be replaced."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from akash_ext import AgentReport
from akash_ext_gpu_health.devices import Device
from akash_ext_gpu_health.memory import CountedFault, NodeMemory, Replacement
from akash_ext_gpu_health.settings import Settings
from akash_ext_gpu_health.storms import fault_id
from akash_ext_gpu_health.wording import ordinal, within


def note_hardware(record: NodeMemory, report: AgentReport | None) -> None:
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
    for device, replacement in list(record.verdicts.items()):
        gone, uuid = set(replacement.uuids) - listed, replacement.strikes[-1].uuid
        if uuids.difference(replacement.uuids) and (uuid in gone if uuid else gone):
            del record.verdicts[device]
            record.strikes = [each for each in record.strikes if each not in replacement.strikes]


def count_faults(
    record: NodeMemory, devices: Sequence[Device], settings: Settings, now: datetime
) -> None:
    grave = [device for device in devices if device.is_grave]
    present = {CountedFault(_id(record, d), now, d.pci, d.uuid): d for d in grave}
    owners = {fault: tuple(device.episode.owners) for fault, device in present.items()}
    if storm := record.boot.storm:
        storm.explained |= bool(grave)
        fault = CountedFault(fault_id(storm), now, "")
        if storm.explained or storm.common:
            record.strikes = [each for each in record.strikes if each.id != fault.id]
        else:
            owners[fault] = ()
    # A fault that is still open stays on the list, or it would be counted again.
    horizon, open_ids = now - timedelta(days=settings.replace_within_days), {s.id for s in owners}
    record.strikes = [s for s in record.strikes if s.at > horizon or s.id in open_ids]
    for fault, tenants in owners.items():
        if all(fault.id != each.id for each in record.strikes):
            record.strikes.append(fault)
            _judge(record, fault, tenants, settings.replace_after_faults, horizon)


def recurrence(record: NodeMemory, device: Device) -> str:
    """As in "It is the second fault of this card in 3 days." Empty for a first one."""
    latest = next((fault for fault in record.strikes if fault.id == _id(record, device)), None)
    if not latest or len(faults := _like(latest, record.strikes)) < 2:
        return ""
    one_card = len({fault.uuid for fault in faults if fault.uuid}) <= 1
    part = "on this node" if not device.pci else "of this card" if one_card else "in this slot"
    return f"It is the {ordinal(len(faults))} fault {part} {within(latest.at - faults[0].at)}."


def _id(record: NodeMemory, device: Device) -> str:
    return f"{record.boots.name}/{device.pci}/{device.episode.number}"


def _like(latest: CountedFault, faults: Sequence[CountedFault]) -> list[CountedFault]:
    """Those of its slot or those of its card, whichever are more."""
    of_slot = [fault for fault in faults if fault.device == latest.device]
    of_card = [fault for fault in faults if latest.uuid and fault.uuid == latest.uuid]
    return max(of_slot, of_card, key=len)


def _judge(
    record: NodeMemory, latest: CountedFault, owners: tuple[str, ...], limit: int, horizon: datetime
) -> None:
    recent = [fault for fault in record.strikes if fault.at > horizon]
    if len(strikes := _like(latest, recent)) >= limit:
        # A card that has moved is still the one to replace.
        for device, replacement in list(record.verdicts.items()):
            if latest.uuid and replacement.strikes[-1].uuid == latest.uuid:
                del record.verdicts[device]
        record.verdicts[latest.device] = Replacement(tuple(strikes), tuple(record.uuids), owners)
