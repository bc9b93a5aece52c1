"""What the real programs answered and logged, through our decoders and `check`."""

import json

import pytest

from akash_ext import Resources
from akash_ext.sources.provider.log_lines import parse_line
from akash_ext.sources.provider.orders import OrderLedger
from tests.cli.command import akash_ext
from tests.records import story

GI = 2**30
pytestmark = pytest.mark.parametrize("version", story.versions())


def check(folder, version, step):
    """The findings' details by code."""
    files = []
    for name, document in story.recorded_answers(version)[step].items():
        files.append(folder / f"{name}.json")
        files[-1].write_text(json.dumps(document))
    report = json.loads(akash_ext("check", "--json", *files).stdout)
    return {finding["code"]: finding["details"] for finding in report["findings"]}


@pytest.mark.parametrize("step", ["idle", "bid", "a pod asks for 0.1Gi", "lease active"])
def test_a_sound_provider_has_no_findings(tmp_path, version, step):
    assert check(tmp_path, version, step) == {}


@pytest.mark.parametrize(
    ("step", "cpu", "gpu"), [("bid timed out", 1000, 2), ("order refused", 4000, 0)]
)
def test_a_ghost_is_measured_to_the_byte(tmp_path, version, step, cpu, gpu):
    ghost = {"cpu": cpu, "gpu": gpu, "memory": GI, "storage": GI}
    assert check(tmp_path, version, step) == {"ghost-capacity": ghost}


def test_a_count_below_zero_is_decoded(tmp_path, version):
    found = check(tmp_path, version, "operator restarted without the plugin")
    assert (found.get("count-impossible") or found["count-clamped"])["available"] == -1


def test_the_log_gives_each_orders_outcome(version):
    report = json.loads(akash_ext("check", "--json", story.FOLDER / f"{version}.log").stdout)
    outcomes = sorted(order["outcome"] for order in report["orders"])
    assert outcomes == ["declined", "timeout", "won"]


def test_the_log_shows_each_ghost_come_and_go(version):
    ledger, dropped = OrderLedger(), []
    for line in filter(None, map(parse_line, story.recorded_log(version).splitlines())):
        ledger.note(line)
        if [ledger.dropped] != dropped[-1:]:
            dropped.append(ledger.dropped)

    timed_out = Resources(cpu=1000, gpu=2, memory=GI, storage=GI)
    refused, nothing = Resources(cpu=4000, memory=GI, storage=GI), Resources()
    assert dropped == [None, nothing, timed_out, nothing, refused, nothing]
