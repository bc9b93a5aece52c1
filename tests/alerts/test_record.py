"""What is kept: incidents, cards, GPU-hours and orders; and the daily digest."""

from datetime import timedelta

import pytest

from akash_ext import Bidding, ConfigError
from akash_ext.alerts import record
from akash_ext.reporting.period import gpu_lines, order_lines
from tests.alerts.night import PCI, Night


def fail_and_reboot(night, seconds=3600):
    night.lose_card()
    night.wait(seconds)
    night.boot()
    night.wait(1)


def test_three_faults_outlast_clear_fault_and_a_restart():
    night = Night()
    for _ in range(3):
        fail_and_reboot(night)
        night.wait(3599)
    night.clear_fault("node2")
    night.wait(60)
    night.restart()
    report = night.period().as_dict()

    assert [(each["code"], each["node"]) for each in report["incidents"]] == [
        ("gpu-fault", "node2")
    ] * 3
    first = report["incidents"][0]
    assert (first["opened_at"], first["closed_at"]) == (
        "2030-01-01T12:00:00Z",
        "2030-01-01T13:00:00Z",
    )
    assert (first["gpu_hours_off_sale"], first["leases_hit"]) == (5, 2)
    [card] = report["cards"]
    faults = card.pop("faults")
    assert card == {
        "node": "node2", "pci": PCI, "model": "A100", "uuid": "GPU-1", "serial": "1321",
        "driver": "570.86.15",
    }  # fmt: skip
    assert [each["xids"] for each in faults] == [
        [{"xid": 79, "at": f"2030-01-01T{hour}:00:00Z"}] for hour in (12, 14, 16)
    ]


def test_gpu_hours_add_up_and_time_that_was_not_seen_is_unknown():
    night = Night()
    night.wait(3600)
    fail_and_reboot(night)
    night.wait(3599)
    night.set_source("kubernetes", "unknown")
    night.advance(1800)
    night.set_source("kubernetes", "ok")
    night.now += timedelta(seconds=1800)
    night.restart()
    period = night.period(hours=4)

    assert period.as_dict()["gpu_hours"] == {
        "since": "2030-01-01T12:00:00Z",
        "leased": 9,
        "reserved": 0,
        "on_sale": 3 * 37 - 5,
        "off_sale": 5,
        "off_sale_by_cause": [{"cause": "gpu-fault", "gpu_hours": 5}],
        "unknown": 40,
        "unseen_hours": 1,
    }
    assert list(gpu_lines(period)) == [
        "GPU-hours: 9 leased, 0 reserved, 106 for rent, 5 unavailable, 40 unknown.",
        "Unavailable: 5 through gpu-fault.",
        "akash-ext did not observe 1 h of this time.",
        "There is no record of the 30 min from 2030-01-01 15:30 UTC: akash-ext ended abruptly in "
        "that time.",
    ]


def test_orders_are_counted_once_although_a_restart_reads_the_log_again():
    night = Night()
    assert "unknown" in next(order_lines(night.period()))
    night.put(bidding=Bidding(seen=500, bid=400))
    night.put(bidding=Bidding(seen=510, bid=403, won=1, declined={"capacity": 7}))
    night.advance(60)
    night.restart()
    night.put(bidding=Bidding(seen=511, bid=403, won=1, declined={"capacity": 8}))

    assert list(order_lines(night.period()))[:2] == [
        "Orders: 11 seen, 3 bid on, 1 won.",
        "Declined: 8 capacity.",
    ]


def test_incidents_go_after_90_days_and_faults_after_a_year():
    fail_and_reboot(night := Night())

    def kept_after(days):
        night.now += timedelta(days=days)
        night.restart()
        return [len(night._store.read(prefix)) for prefix in ("story", "fault", "hour")]

    assert kept_after(89)[:2] == [1, 1]
    assert kept_after(2) == [0, 1, 0]
    assert kept_after(275) == [0, 0, 0]


def test_the_record_is_bounded(monkeypatch):
    monkeypatch.setattr(record, "_MOST_INCIDENTS", 3)
    monkeypatch.setattr("akash_ext.reporting.cards._FAULTS_PER_CARD", 4)
    night = Night()
    for _ in range(6):
        fail_and_reboot(night, 60)
        night.clear_fault("node2")
        night.wait(1000)

    assert [len(night._store.read(prefix)) for prefix in ("story", "fault")] == [3, 4]


def test_the_sums_are_stored_a_few_hundred_times_a_day_at_most():
    night, stored = Night(), set()
    night.put(bidding=Bidding())
    for seen in range(1, 721):
        night.put(bidding=Bidding(seen=seen))
        night.advance(10)
        stored.add(night._store.read("hours-latest")[""].at)

    assert 24 <= len(stored) <= 24 + 21


def test_the_digest_comes_once_a_day_also_after_a_restart():
    night = Night(report={"digest_at": "07:00"})
    fail_and_reboot(night)
    night.wait(18 * 3600)
    night.restart()
    night.wait(3600)

    [digest] = (each for each in night.chat.notices if each.title == "daily report")
    assert digest.lines[:3] == (
        "1 incident since 2030-01-01 07:00 UTC.",
        "gpu-fault on node2: 1 h, 5.0 GPU-hours unavailable, 2 leases affected.",
        "GPU-hours: 57 leased, 0 reserved, 698 for rent, 5 unavailable, 0 unknown.",
    )
    night.now += timedelta(days=3)
    night.restart()
    assert night.chat.titles.count("daily report") == 2


@pytest.mark.parametrize("at", ["7", "24:00", "07:00Z", "seven"])
def test_a_wrong_time_for_the_digest_is_refused(at):
    with pytest.raises(ConfigError, match=r"report\.digest_at: expected a time of day"):
        Night(report={"digest_at": at})
