import time
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from akash_ext import AgentReport, GpuCard, GpuEvent, GpuTelemetry
from akash_ext.agent.cards import FORGET_ABSENT_SECONDS, MAX_CARDS, Cards, ListedCard, PciBus
from akash_ext.agent.checkpoint import Checkpoint
from akash_ext.agent.memory import Memory
from akash_ext.sources.gpus.event_fold import EventFold
from tests.agent import machine
from tests.agent.machine import A, B, C, uuid

NOW = datetime(2030, 1, 1, 0, 0, 0, 1, tzinfo=UTC)


def listed(*addresses):
    return dict.fromkeys(addresses, ListedCard("nvidia", answers=True))


def answers(*cards):
    return [GpuCard(pci=pci, uuid=uuid(number)) for pci, number in cards]


def summary(cards):
    return {card.pci: (card.presence, card.uuid) for card in cards.report()}


@pytest.fixture
def cards():
    cards = Cards({})
    cards.note_scan(listed(A, B), NOW)
    cards.note_probe(answers((A, 1), (B, 2)), [])
    return cards.after_reboot()


def test_the_bus_scan_finds_gpus_only_and_tells_which_have_stopped_answering(tmp_path):
    machine.add_device(tmp_path, A)
    machine.add_device(tmp_path, A, kind="0x040300", function=1)
    machine.add_device(tmp_path, "0000:02:00", vendor="0x1a03", kind="0x030000")
    machine.add_device(tmp_path, "0000:07:00", kind="0x068000")
    (machine.add_device(tmp_path, "0000:3b:01") / "physfn").symlink_to(f"../{A}.0")
    machine.add_device(tmp_path, B, vendor="0x1002", kind="0x120000")
    asleep = machine.add_device(tmp_path, C) / "power"
    asleep.mkdir()
    (asleep / "runtime_status").write_text("suspended\n")
    bus = PciBus(str(tmp_path))
    assert bus.scan() == {A: ("nvidia", True), B: ("amd", True), C: ("nvidia", True)}
    machine.lose_card(tmp_path, B)
    machine.lose_card(tmp_path, C)
    assert bus.scan() == {A: ("nvidia", True), B: ("amd", False), C: ("nvidia", True)}


def test_a_card_that_does_not_come_back_is_absent_until_it_does(cards):
    assert cards.would_lose(listed(B))
    cards.note_scan(listed(B), NOW)
    assert summary(cards) == {A: ("absent", uuid(1)), B: ("present", uuid(2))}
    assert not cards.would_lose(listed(B))
    cards.note_scan(listed(A, B), NOW)
    assert summary(cards)[A] == ("present", uuid(1))


def test_a_card_taken_out_for_good_is_forgotten_after_a_week(cards, monkeypatch):
    def scan_at(seconds):
        monkeypatch.setattr(time, "monotonic", lambda: seconds)
        cards.note_scan(listed(B), NOW)
        return summary(cards)

    assert scan_at(0)[A][0] == scan_at(FORGET_ABSENT_SECONDS)[A][0] == "absent"
    assert list(scan_at(FORGET_ABSENT_SECONDS + 1)) == [B]


def test_a_clock_step_does_not_forget_an_absent_card(cards):
    for step in (0, 8):
        cards.note_scan(listed(B), NOW + timedelta(days=step))
        assert summary(cards)[A][0] == "absent"


@pytest.mark.parametrize(("days_absent", "days_left"), [(3, 4), (-100, 7)])
def test_the_week_continues_after_a_restart(cards, monkeypatch, days_absent, days_left):
    cards.note_scan(listed(B), datetime.now(UTC) - timedelta(days=days_absent))
    restarted, deadline = Cards(cards.known), time.monotonic() + days_left * 24 * 3600
    for offset, known in ((-60, [A, B]), (60, [B])):
        monkeypatch.setattr(time, "monotonic", lambda at=deadline + offset: at)
        restarted.note_scan(listed(B), NOW)
        assert list(summary(restarted)) == known


def test_a_card_moved_to_another_slot_is_not_absent(cards):
    cards.note_scan(listed(B, C), NOW)
    cards.note_probe(answers((B, 2), (C, 1)), [])
    assert summary(cards) == {B: ("present", uuid(2)), C: ("present", uuid(1))}


def test_when_a_loss_renumbers_the_bus_the_absent_uuid_is_the_lost_cards(cards):
    cards.note_scan(listed(A), NOW)
    cards.note_probe(answers((A, 2)), [])
    assert summary(cards) == {A: ("present", uuid(2)), B: ("absent", uuid(1))}


def test_model_and_serial_go_with_the_card_and_outlast_it(cards):
    def named():
        return {card.pci: (card.model, card.serial) for card in cards.report()}

    cards.note_identity(GpuCard(pci=A, uuid=uuid(1), model="L40S", serial="1001"))
    cards.note_identity(GpuCard(pci=B, uuid=uuid(2), model="A10", serial="1002"))
    cards.note_scan(listed(A), NOW)
    cards.note_probe(answers((A, 2)), [])
    assert named() == {A: ("A10", "1002"), B: ("L40S", "1001")}
    cards.note_identity(GpuCard(pci=A, uuid=uuid(3)))
    assert named() == {A: (None, None), B: ("L40S", "1001")}


def test_the_memory_of_an_agent_that_knew_no_models_opens():
    stored = {"format": 1, "cursor": {}, "cards": {A: {"uuid": uuid(1), "listed": True}}}
    cards = Cards(msgspec.convert(stored, Memory).cards)
    assert cards.report() == (GpuCard(pci=A, uuid=uuid(1)),)


def test_a_smaller_machine_under_the_same_name_has_no_absent_cards(cards):
    cards.note_scan(listed(A), NOW)
    cards.note_probe(answers((A, 9)), [])
    assert summary(cards) == {A: ("present", uuid(9))}


def test_an_error_without_an_address_is_placed_only_where_there_is_no_doubt(cards):
    assert cards.note_probe(answers((A, 1)), [15])
    assert [card.probe_error for card in cards.report()] == [None, 15]
    assert not cards.note_probe([], [15])
    assert [card.probe_error for card in cards.report()] == [None, None]


@pytest.mark.parametrize(
    "devices", [[uuid(2)], {"1": [uuid(2)], "0": None}, [f"{uuid(2)}::3"], ["1"], [f"{B}.0"]]
)
def test_a_card_keeps_the_pods_that_had_it_at_its_fault(cards, tmp_path, devices):
    path = tmp_path / "checkpoint"
    checkpoint = Checkpoint(str(path))

    def pods_after(users, **options):
        machine.write_checkpoint(path, users, **options)
        cards.users = checkpoint.users()
        return [card.pod_uids for card in cards.report()]

    assert pods_after({"nic-user": devices}, resource="example.com/nic") == [(), ()]
    assert pods_after({"earlier": devices}) == [(), ("earlier",)]
    assert pods_after({"hurt": devices, "bystander": [uuid(1)]}) == [("bystander",), ("hurt",)]
    cards.note_scan(listed(A) | {B: ListedCard("nvidia", answers=False)}, NOW)
    assert pods_after({"later": devices}) == [(), ("hurt", "later")]


def test_the_largest_report_fits_in_an_objects_annotations():
    addresses = [f"0000:{n >> 4:02x}:{n & 15:02x}" for n in range(300)]
    fold, cards = EventFold(), Cards({})
    cards.note_scan(listed(*addresses), NOW)
    for number, pci in enumerate(addresses):
        for kind, code in (("xid", 79), ("xid", 154), ("xid", 999_999), ("sxid", 20034)):
            action = 4 if code == 154 else None
            line = GpuEvent(
                kind=kind, pci=pci, code=code, fatal=True, recovery_action=action, cause="pcie"
            )
            fold.add(line, NOW)
            fold.add(line, NOW)
        cards.note_identity(GpuCard(pci=pci, uuid=uuid(number), model="M" * 48, serial="1" * 24))
        cards.users[pci] = [f"{pod:036}" for pod in range(100)]
        cards.note_affected_pods(pci)
    worst = {"probe_error": 999, "recovery_action": 4, "uncorrected_errors": 2**63}
    worst |= dict.fromkeys(("remap_pending", "remap_failed", "sram_worn", "readings_failed"), True)
    reasons = ("power-cap", "sw-thermal", "hw-slowdown", "hw-thermal", "hw-power-brake")
    readings = dict.fromkeys(GpuTelemetry.__struct_fields__, 2**32)
    readings |= {"throttle_reasons": reasons, "slowdowns": dict.fromkeys(reasons[1:], 10)}
    worst["telemetry"] = GpuTelemetry(**readings)
    cards.note_probe([GpuCard(pci=pci, fabric="waiting", **worst) for pci in addresses[:64]], [])
    report = AgentReport(events=fold.events(), cards=cards.report(), problems=("x" * 400,) * 6)
    assert len(report.cards) == MAX_CARDS
    assert len(msgspec.json.encode([report, Memory(cards=cards.known)])) < 240 * 2**10
