"""Each kind of paste gives its diagnosis, however it is dressed, and what is not read is named."""

import re
import textwrap

import pytest

from akash_ext import InputError, Resources
from akash_ext.offline.limits import MIB, PASTE_BYTES
from tests.sources.files import pastes
from tests.sources.files.inputs import PODS, QUIET_LINE, SECRET, XID_79, kube, listed, pod
from tests.sources.files.pastes import CASES, WRAPPED, described_node, offered, status

DRESSES = {
    "plain": lambda text: text,
    "fenced": lambda text: f"### What happened\n\nI get this:\n\n```console\n{text}\n```\n\nWhy?",
    "unfenced": lambda text: f"Hello, can anyone help with this\n{text}\nThanks a lot",
    "indented": lambda text: "I get this:\n\n" + textwrap.indent(text, "    "),
    "quoted": lambda text: textwrap.indent(f"```\n{text}\n```", "> ", lambda line: True),
    "after-dmesg": lambda text: f"root@gpu1:~# dmesg\n{QUIET_LINE * 3}root@gpu1:~# cat x\n{text}",
}


def codes(report):
    return {finding.code for finding in report.findings}


@pytest.mark.parametrize("name", CASES)
def test_a_paste_gives_its_diagnosis_and_is_read_to_the_last_line(check, name):
    case = CASES[name]
    report = check(case.text)
    said = " ".join(f"{finding.message} {finding.advice}" for finding in report.findings)
    assert (codes(report), report.unread) == (case.codes, ())
    assert re.search(case.says, said), said
    assert SECRET not in repr(report) and "1970" not in said


@pytest.mark.parametrize("dress", list(DRESSES)[1:])
def test_what_stands_around_a_paste_changes_no_finding(check, dress):
    found = {name: codes(check(DRESSES[dress](case.text))) for name, case in CASES.items()}
    assert found == {name: case.codes for name, case in CASES.items()}


def test_a_description_gives_the_pod_that_its_object_would(check):
    [row] = check(CASES["pod-killed"].text).as_dict()["pods"]
    assert row == {
        "namespace": pastes.LEASE,
        "name": "api-6d5f8c7b9d-x2x4z",
        "service": "api",
        "restart_count": 0,
        "exit_code": 137,
        "reason": "Error",
        "oom": "maybe",
        "started_at": "2025-01-15T11:10:09Z",
        "finished_at": "2025-01-15T11:55:03Z",
        "running_seconds": 296,
    }


def test_a_described_node_has_what_its_pods_leave(check):
    free = check(described_node()).cluster.nodes["gpu1"].free
    assert free == Resources(cpu=55750, gpu=2, memory=256 * 2**30, storage=900 * 2**30)


def test_a_node_that_is_cut_off_above_its_gpus_is_not_said_to_have_none(check):
    text = described_node()
    assert codes(check(text[: text.rindex("  memory:  ")])) == set()


def test_a_table_and_events_tell_of_one_pod(check):
    table = f"{pastes.LEASE}   db-0   0/1   Error   0   9m\n"
    evicted = "2m   Warning   Evicted   pod/db-0   The node was low on resource: inodes.\n"
    report = check(table + evicted)
    assert [(p.namespace, p.reason) for p in report.pods] == [(pastes.LEASE, "Evicted")]


def test_scaled_figures_are_unwrapped_without_making_digits_up(check):
    text = pastes.provider_info("64/18446744073709548/0", "4/1/3").replace("200.5", "17179869180")
    [node] = check(text).cluster.status.nodes
    assert (node.signed_available("cpu"), node.signed_available("memory")) == (None, -4 * 2**30)
    assert node.is_impossible("cpu")


@pytest.mark.parametrize(
    "text",
    [
        f'It shows `"gpu":{WRAPPED}` since today.',
        status(offered("a"), offered(free=WRAPPED))[:-60],
        status(offered("a"), offered(free=WRAPPED))[150:],
        status(offered("a"), offered(free=WRAPPED)).replace('"name": "a",', "..."),
        status(offered(free=WRAPPED)) + "After a restart:\n" + status(offered()),
        QUIET_LINE * 20_000 + status(offered(free=WRAPPED)),
        QUIET_LINE * (PASTE_BYTES // 70) + status(offered(free=WRAPPED)),
    ],
    ids=["prose", "no-end", "no-start", "elided", "cured", "after-dmesg", "after-a-long-dmesg"],
)
def test_a_wrapped_count_is_found_wherever_it_stands(check, text):
    assert [(f.code, f.details["available"]) for f in check(text).findings] == [
        ("count-impossible", -1)
    ]


@pytest.mark.parametrize(
    ("block", "why"),
    [
        ("3b:00.0 3D controller: NVIDIA\n3c:00.0 Bridge", "not recognised"),
        ("NAME   READY   UP-TO-DATE\nweb    0/1     1", "a table of `kubectl get`"),
        ("Name:       web\nNamespace:  a", "kubectl describe"),
        ('{"hello":\n "world"}', "neither"),
        (PODS[: PODS.index(SECRET) + 30].rpartition("\n")[0], "not valid JSON"),
        (f"kind: Pod\nspec: [{SECRET}", "YAML is not valid"),
        (listed(pod("a"), kube("Deployment", "web")), "objects of kind Deployment"),
        ("Error from server (NotFound): pods\nnot found", "a command that failed"),
    ],
    ids=range(8),
)
def test_a_block_that_is_not_read_is_named_and_hides_no_other(check, block, why):
    report = check(f"```\n{QUIET_LINE}```\n```\n{block}\n```\n$ dmesg\n{XID_79}")
    [unread] = report.unread
    assert (unread.first_line, unread.last_line) == (5, 5 + block.count("\n"))
    assert why in unread.why and SECRET not in repr(report)
    assert codes(report) == {"gpu-fault"}


def test_a_log_that_is_too_long_for_a_paste_says_what_was_skipped(check):
    half = QUIET_LINE * (5 * MIB // len(QUIET_LINE))
    report = check(half + status(offered(free=WRAPPED)) + XID_79 + half)
    assert [event.count for event in report.cluster.nodes[""].agent.events] == [1]
    assert ["it was read only as a kernel log" in each.why for each in report.unread] == [True]


def test_a_command_that_failed_is_not_the_providers_crash(check):
    log = "9:00AM INF starting provider service\n\nThen the shell says\nError: lease shell failed\n"
    assert codes(check(log)) == {"logged-error"}


def test_a_file_with_nothing_to_read_is_still_refused(check):
    with pytest.raises(InputError, match="not recognised"):
        check("```\n3b:00.0 3D controller\n```")
