"""Counts faults by card and by slot, to decide when hardware should be replaced."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta

from akash_ext import AgentReport, counted
from akash_ext_gpu_health.devices import Device
from akash_ext_gpu_health.memory import CountedFault, NodeMemory, Replacement
from akash_ext_gpu_health.settings import Settings


def forget_replaced_hardware(record: NodeMemory, report: AgentReport | None) -> None:
    """Forgets the faults of cards that have been replaced."""
    cards = report.cards if report else ()
    uuids = {card.uuid for card in cards if card.uuid and card.presence != "absent"}
    if not uuids:
        return
    if len(record.uuids) > 1 and uuids.isdisjoint(record.uuids):
        # All cards are new, so this is another machine, and its slots are new too.
        record.faults, record.replacements = [], {}
    record.uuids = sorted(uuids)
    # A card whose slot is still empty has not been replaced.
    listed = {card.uuid for card in cards}
    for device, replacement in list(record.replacements.items()):
        gone, uuid = set(replacement.uuids) - listed, replacement.faults[-1].uuid
        if uuids.difference(replacement.uuids) and (uuid in gone if uuid else gone):
            del record.replacements[device]
            record.faults = [each for each in record.faults if each not in replacement.faults]


def count_faults(
    record: NodeMemory, devices: Sequence[Device], settings: Settings, now: datetime
) -> None:
    for device in devices:
        if device.episode.has_recovered and not (device.is_faulty or device.episode.was_reset):
            record.forget_fault(_id(record, device))
    severe = [device for device in devices if device.is_severe]
    blamed = (device for device in severe if not device.only_asks_for_recovery)
    present = {CountedFault(_id(record, d), now, d.pci, d.uuid): d for d in blamed}
    owners = {fault: tuple(device.episode.owners) for fault, device in present.items()}
    if storm := record.boot.storm:
        storm.explained |= bool(severe)
        fault = CountedFault(storm.fault_id, now, "")
        if storm.explained or storm.common or storm.is_untested:
            record.faults = [each for each in record.faults if each.id != fault.id]
        else:
            owners[fault] = ()
    # A fault that is still open stays on the list, or it would be counted again.
    horizon, open_ids = now - timedelta(days=settings.replace_within_days), {s.id for s in owners}
    record.faults = [s for s in record.faults if s.at > horizon or s.id in open_ids]
    for fault, tenants in owners.items():
        if all(fault.id != each.id for each in record.faults):
            record.faults.append(fault)
            _check_limit(record, fault, tenants, settings.replace_after_faults, horizon)


def recurrence(record: NodeMemory, device: Device) -> str:
    """Returns a sentence such as "It is the second fault of this card in 3 days.", if any."""
    latest = next((fault for fault in record.faults if fault.id == _id(record, device)), None)
    if not latest or len(faults := _related(latest, record.faults)) < 2:
        return ""
    one_card = len({fault.uuid for fault in faults if fault.uuid}) <= 1
    part = "on this node" if not device.pci else "of this card" if one_card else "in this slot"
    return f"It is the {ordinal(len(faults))} fault {part} {within(latest.at - faults[0].at)}."


def _id(record: NodeMemory, device: Device) -> str:
    return f"{record.boots.name}/{device.pci}/{device.episode.number}"


def _related(latest: CountedFault, faults: Sequence[CountedFault]) -> list[CountedFault]:
    """Returns the faults in the same slot or those of the same card, whichever are more."""
    of_slot = [fault for fault in faults if fault.device == latest.device]
    of_card = [fault for fault in faults if latest.uuid and fault.uuid == latest.uuid]
    return max(of_slot, of_card, key=len)


def _check_limit(
    record: NodeMemory, latest: CountedFault, owners: tuple[str, ...], limit: int, horizon: datetime
) -> None:
    recent = [fault for fault in record.faults if fault.at > horizon]
    if len(faults := _related(latest, recent)) >= limit:
        # A card that has moved to another slot is still the one to replace.
        for device, replacement in list(record.replacements.items()):
            if latest.uuid and replacement.faults[-1].uuid == latest.uuid:
                del record.replacements[device]
        record.replacements[latest.device] = Replacement(tuple(faults), tuple(record.uuids), owners)


_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


def ordinal(number: int) -> str:
    if number <= len(_ORDINALS):
        return _ORDINALS[number - 1]
    endings = {} if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"


def within(span: timedelta) -> str:
    """Returns a phrase such as "in 3 days". The span is rounded up, so that it stays true."""
    hours = max(1, math.ceil(span / timedelta(hours=1)))
    return f"in {counted(hours, 'hour') if hours <= 48 else counted(math.ceil(hours / 24), 'day')}"
