"""Rates and lasting slowdowns, from one probe to the next."""

from akash_ext import GpuCard, GpuTelemetry
from akash_ext.agent.trends import Trends
from tests.agent.machine import A


def add(trends, at, **readings):
    return trends.add([GpuCard(pci=A, telemetry=GpuTelemetry(**readings))], at)[0].telemetry


def test_a_rate_is_of_new_errors_only_and_a_restarted_counter_has_none():
    trends = Trends(300)
    counts = [(0, 9000), (300, 9000), (600, 9500), (900, 3)]
    seen = [add(trends, at, pcie_replays=n, nvlink_errors=n // 100) for at, n in counts]
    assert [each.pcie_replays_per_minute for each in seen] == [None, 0, 50, None]
    assert [each.nvlink_errors_per_minute for each in seen] == [None, 0, 0.5, None]


def test_slowdowns_are_counted_over_ten_samples_and_power_capping_is_none():
    trends = Trends(300)
    for minute in range(12):
        seen = add(trends, 60 * minute, throttle_reasons=("power-cap", "hw-thermal"))
    assert seen.slowdowns == {"hw-thermal": 10}
    later = [add(trends, 60 * minute).slowdowns for minute in range(12, 22)]
    assert (later[0], later[-1]) == ({"hw-thermal": 9}, {})


def test_a_burst_of_probes_is_one_sample():
    trends = Trends(300)
    for second in range(0, 58, 2):
        seen = add(trends, second, throttle_reasons=("hw-slowdown",), pcie_replays=second)
    assert (seen.slowdowns, seen.pcie_replays_per_minute) == ({"hw-slowdown": 1}, None)
