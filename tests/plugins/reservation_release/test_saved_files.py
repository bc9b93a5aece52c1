"""What `check` says of ghosts and reservations in saved files."""

import json

import pytest

from tests.rig import Product
from tests.sources.provider_logs import OWNER, Log

ORDER = f"{OWNER}/1/1/1"
INVENTORY = {"nodes": [{"name": "node1", "resources": {"gpu": {"quantity": {"allocatable": "8"}}}}]}


def status(available, **reservations):
    nodes = [{"name": "node1", "allocatable": {"gpu": 8}, "available": {"gpu": available}}]
    return {"cluster": {"inventory": {"available": {"nodes": nodes}, **reservations}}}


def check(folder, *contents, options=()):
    files = [folder / f"saved{number}" for number in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        file.write_text(content if isinstance(content, str) else json.dumps(content))
    report = json.loads(Product(folder).command("check", "--json", *options, *files).stdout)
    return [each for each in report["findings"] if each["plugin"] == "reservation-release"]


@pytest.mark.parametrize("others", [[], [INVENTORY]], ids=["alone", "with the inventory"])
def test_gpus_that_are_taken_without_a_reservation(tmp_path, others):
    (finding,) = check(tmp_path, status(0, pending=[{"gpu": 2}]), *others)
    assert (finding["code"], finding["severity"]) == ("ghost-capacity", "warning")
    assert finding["details"]["gpu"] == 6


@pytest.mark.parametrize("saved", [status(0, active=[{"gpu": 8}]), status(2**64 - 1)])
def test_leased_or_wrapped_gpus_are_no_leak(tmp_path, saved):
    assert check(tmp_path, saved) == []


@pytest.mark.parametrize(("now", "codes"), [("09:09", []), ("09:11", ["reservation-held"])])
def test_a_log_tells_of_a_bid_held_too_long_but_not_of_a_lease(tmp_path, now, codes):
    log = Log(colour=True)
    log.reserve(ORDER)
    log.reserve(lease := f"{OWNER}/2/1/1")
    log.end(lease, "won")
    text = "".join(f"2026-03-02T09:00:00Z {line}\n" for line in log.lines)

    findings = check(tmp_path, text, options=["--now", f"2026-03-02T{now}:00Z"])

    assert [(each["code"], each["details"]["order"]) for each in findings] == [
        (code, ORDER) for code in codes
    ]
