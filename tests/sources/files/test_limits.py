"""Under a memory cap, a huge log streams and a bomb is refused."""

import gzip
import json
import re
import resource
from collections import Counter
from datetime import datetime

import pytest

from akash_ext.offline.limits import DOCUMENTS, MIB
from akash_ext.offline.merging import Saved
from akash_ext.offline.reading import read_file
from tests.cli.command import akash_ext
from tests.sources.files.inputs import (
    NOW,
    PODS,
    PROVIDER_LOG,
    QUIET_LINE,
    XID_79,
    kube,
    listed,
    pod,
)

CAP = 256 * MIB


def check_under_a_cap(path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    return akash_ext("check", path, preexec_fn=cap)


def gzipped(start, piece, times):
    return gzip.compress(start.encode()) + gzip.compress(piece.encode()) * times


def alias_bomb():
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    return "\n".join(["kind: Pod", "a0: &a0 lol", *levels])


BOMBS = {
    "gzip": (lambda: gzipped('{"items": [', " " * 8 * MIB, 1000), "over 500 times its size"),
    "gzipped-log": (lambda: gzipped(XID_79, "\n" * 8 * MIB, 1000), "over 500 times its size"),
    "yaml-size": (lambda: gzipped("kind: Pod\n", f"# {QUIET_LINE}" * 10**4, 200), "than 128 MiB"),
    "memory": (lambda: gzipped('{"items": [', f'"{QUIET_LINE}",' * 10**4, 600), "enough memory"),
    "yaml-aliases": (alias_bomb, "aliases for over 16 MiB"),
    "yaml-depth": (lambda: "kind: Pod\nspec: " + "[" * 200, "nested more than 100 deep"),
    "json-depth": (lambda: '{"items": ' + "[" * MIB, "nested too deeply"),
    "list-depth": (lambda: '{"kind": "List", "items": [[[[[]]]]]}', "nested too deeply"),
    "blocks": (lambda: "$ ls\nx\n" * 20_001, "20,000 blocks"),
    "containers": (lambda: "Reason: OOMKilled\n" * 50_000, "not recognised"),
    "objects": (
        lambda: '{"kind": "List", "items": [0' + ",0" * DOCUMENTS + "]}",
        "200,000 objects",
    ),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_bomb_is_refused_in_one_line(save, bomb):
    make, cause = BOMBS[bomb]
    result = check_under_a_cap(save(make()))
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in line


def test_json_has_a_size_limit(check, monkeypatch):
    monkeypatch.setattr("akash_ext.offline.reading.JSON_BYTES", 9 * MIB)
    with pytest.raises(ValueError, match="larger than 9 MiB, the limit for JSON"):
        check(gzipped('{"items": [', " " * MIB, 10))


@pytest.mark.parametrize(
    ("start", "limit"),
    [("Name: node1\n", "8 MiB"), ('{"items": [', "512 MiB"), ("kind: Pod\n", "128 MiB")],
)
def test_a_file_past_its_limit_is_refused_by_its_first_block(start, limit):
    chunks = iter([start.encode().ljust(MIB), None])
    with pytest.raises(ValueError, match=f"larger than {limit}, the limit"):
        read_file(Saved(datetime.fromisoformat(NOW)), "large", chunks, size=600 * MIB)
    assert list(chunks) == [None]


def test_a_log_larger_than_memory_streams(save):
    piece = QUIET_LINE * (MIB // len(QUIET_LINE))
    result = check_under_a_cap(save(gzipped("", piece, 300) + gzip.compress(XID_79.encode())))
    assert (result.returncode, result.stderr) == (1, "")
    assert "gpu-fault" in result.stdout


@pytest.mark.parametrize(
    ("before", "item", "after"),
    [("[{}, ", "0,", "0]"), ('{"kind": "Pod", "spec": {"containers": [', "{},", "{}]}}")],
)
def test_a_heap_of_tiny_values_is_refused_before_it_is_decoded(save, before, item, after):
    done = check_under_a_cap(save(before + item * (60 * MIB // len(item)) + after))
    assert (done.returncode, "tiny values" in done.stderr) == (2, True), done.stderr


def test_twenty_thousand_wrapped_nodes_are_findings(check):
    node = {"allocatable": {"gpu": 1}, "available": {"gpu": 2**64 - 1}}
    nodes = [{"name": f"node{number}", **node} for number in range(20_000)]
    report = check(json.dumps({"cluster": {"inventory": {"available": {"nodes": nodes}}}}))
    assert Counter(finding.code for finding in report.findings) == {"count-impossible": 20_000}


@pytest.mark.parametrize("date", ["9999-12-31T23:59:59", "0001-01-01T00:00:00"])
@pytest.mark.parametrize("zone", ["Z", "+14:00", "-12:00"])
def test_dates_at_the_ends_of_time_fail_no_plugin(check, date, zone):
    when = date + zone
    ready = [{"type": "Ready", "status": "True", "lastTransitionTime": when}]
    booted = kube(
        "Node",
        "node1",
        status={"capacity": {"nvidia.com/gpu": "1"}, "allocatable": {}, "conditions": ready},
    )
    refused = pod("llm-0", phase="Failed", reason="UnexpectedAdmissionError", message="GPU is lost")
    refused["metadata"]["creationTimestamp"] = when
    reserved = "".join(f"{when} {line}\n" for line in PROVIDER_LOG.splitlines()[:2])
    report = check(
        re.sub(r"\d{4}-\d\d-\d\dT[\d:]+Z", when, PODS),
        listed(booted, refused),
        f"{when} host kernel: {XID_79}",
        reserved,
    )
    codes = {finding.code for finding in report.findings}
    assert codes >= {"service-exited", "gpu-fault"} and "plugin-failed" not in codes
    assert report.as_dict()["pods"]
