"""An error that we do not know is a warning that quotes it, and never a tenant's secret."""

import re
from hashlib import sha256
from pathlib import Path
from uuid import UUID

import pytest

from akash_ext.offline.limits import PASTE_BYTES
from tests.sources.files.inputs import ORDER, QUIET_LINE, SECRET, kube, listed, pod
from tests.sources.files.pastes import CASES, LEASE, PODS_HEADING, event, provider_error

OF_LEASE = f"lease={ORDER}/akash1p"
RECORDS = Path(__file__).parents[2] / "records"
NO_RUNTIME = {"reason": "CreateContainerError", "message": "no space left on device"}
DEADLOCK = {"type": "KernelDeadlock", "status": "True", "message": "task is stuck"}

UNKNOWN = {
    "provider": (provider_error("odd", 'err="never seen"'), r"line 1\): .odd: never seen"),
    "first-and-last": (
        "".join(provider_error(f"step {letter} broke") for letter in "abcdefgh"),
        "step a broke.*step h broke",
    ),
    "uncut": (provider_error("odd", f'err="{"so " * 300}the end"'), "the end"),
    "hostname-operator": (
        provider_error("observation stopped", 'operator=hostname err="no ingress class"'),
        "no ingress class.*restart deployment/operator-hostname",
    ),
    "teardown": (
        provider_error("lease query failed", f"{OF_LEASE} err=gone")
        + f"D[2025-01-15|11:00:01.000] teardown complete module=provider-cluster {OF_LEASE}\n",
        "query failed.*1 lease being torn down: 77",
    ),
    "panic-in-syslog": (
        "".join(
            f"Jan  5 11:00:00 host provider-services[7]: {line}\n"
            for line in ("panic: boom", "\truntime/panic.go:7 +0x1", "\tcluster/a.go:9 +0x1")
        ),
        "provider crashed.*boom.*in cluster/a.go:9",
    ),
    "kubelet": (
        'Jan 05 11:00:00 host kubelet[9]: E0105 11:00:00.1   9 a.go:1] "Oh" err="etcd is slow"',
        "kubelet.*etcd is slow",
    ),
    "driver": ("[ 9.1] NVRM: someCall: send failed with status 0xf\n", "status 0xf.*nvidia-smi"),
    "kernel": (QUIET_LINE + "[ 9.1] I/O error, dev sda, sector 8\n", "line 2.*dev sda"),
    "event": ("1m   Warning   Odd   node/gpu1   the fan stopped\n", "fan stopped.*node gpu1"),
    "condition": (
        listed(
            kube(
                "Node", "a", status={"conditions": [{"type": "Ready", "status": "True"}, DEADLOCK]}
            )
        ),
        "KernelDeadlock=True.*task is stuck",
    ),
    "system-pod-beside-a-tenants": (
        listed(
            pod("web-0"),
            pod("dns", "kube-system", "", containerStatuses=[{"state": {"waiting": NO_RUNTIME}}]),
        ),
        "no space left",
    ),
    "restarts": (
        PODS_HEADING + "akash-provider-0   1/1   Running   40 (2m ago)   5h\n",
        "40 times",
    ),
}
SECRETS = {
    "env": provider_error("applying", f'{OF_LEASE} err="bad env TOKEN {SECRET}"'),
    "value": provider_error(
        "applying", f'{OF_LEASE} err="Invalid value: \\"{SECRET}\\": too long"'
    ),
    "args": provider_error("exec failed", f'{OF_LEASE} err="cannot run [sh -c {SECRET}]"'),
    "field": provider_error("odd", f"data={SECRET}"),
    "url": provider_error("odd", f'err="get https://me:{SECRET}@a.test/{SECRET}?t={SECRET}: 500"'),
    "credential": provider_error("odd", f'err="refused Bearer {SECRET}"'),
    "hook": listed(event("FailedPostStartHook", f"Exec lifecycle hook ([{SECRET}]) {SECRET}")),
    "probe": listed(event("Unhealthy", f"Liveness probe failed: a\n{SECRET}", "akash-x", LEASE)),
    "kubelet": f"E0105 11:00:00.1  9 kubelet.go:1] &Container{{Command:[{SECRET}]}}",
    "tenants-log": f"$ kubectl -n {LEASE} logs akash-node-0\n" + provider_error(SECRET),
    "unnamed-log": f"ERROR {SECRET}\npanic: {SECRET}\n5:00PM ERR {SECRET} err=x\n",
    "process": f"{QUIET_LINE}[ 9.1] INFO: task {SECRET}:12 blocked for more than 120 seconds.\n",
}
PROVIDERS_QUIET_LINE = "D[2025-01-15|11:00:00.000] running check module=provider-cluster\n"
KERNEL_ERRORS = (
    "NVRM: someCall: send failed with status 0xf",
    "nvidia-uvm: channel timed out",
    "amdgpu 0000:03:00.0: init failed",
    "Kernel panic - not syncing",
    "watchdog: BUG: soft lockup",
    "Oops: 0002",
    "general protection fault",
    "rcu: INFO: rcu_sched self-detected stall",
    "NMI watchdog: hard LOCKUP",
    "NETDEV WATCHDOG: eno1",
    "mce: [Hardware Error]: Machine check",
    "EDAC MC0: 1 UE on DIMM",
    "I/O error, dev sda",
    "nf_conntrack: table full, dropping packet",
    "XFS (sda): Corruption detected",
    "EXT4-fs (sda): Remounting filesystem read-only",
    "nvme nvme0: controller is down",
)
PLACEHOLDER = re.compile(
    r"(?:kubectl|helm|akash-ext) (?:[^\s`]*[^\s`.,:] )*?"
    r"(?:unnamed-|None\b|[A-Z]{4,}\b|<\w+>|\{|(?<=-[nc] )[- ]|(?<=node )[`.]|(?<=pod )[`.])"
)


def said(report):
    return " ".join(f"{finding.message} {finding.advice}" for finding in report.findings)


@pytest.mark.parametrize("name", UNKNOWN)
def test_an_unknown_error_is_a_warning_with_its_detail(check, name):
    text, detail = UNKNOWN[name]
    report = check(text)
    assert report.exit_status == 1
    assert re.search(detail, said(report)), said(report)


@pytest.mark.parametrize("name", SECRETS)
def test_an_error_is_reported_without_the_secret_in_it(check, name):
    report = check(SECRETS[name])
    assert report.exit_status == 1
    assert SECRET not in repr(report)


def in_a_long_log(text, quiet):
    """Returns the log, and the number of the line at which the text starts."""
    lines = PASTE_BYTES // 2 // len(quiet) + 1
    return quiet * lines + text + quiet * lines, lines + 1


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        (provider_error("odd", 'err="never seen"'), "odd: never seen"),
        ("9:00AM \x1b[31mERR\x1b[0m odd err=new module=provider-cluster\n", "odd: new"),
        ('{"level":"error","module":"provider","message":"odd","err":"new"}\n', "odd: new"),
        ("panic: boom\n\ngoroutine 1:\n\tcluster/a.go:9 +0x1\n", "boom.*in cluster/a.go:9"),
        ("Error: client is not running\n", "client is not running"),
    ],
    ids=range(5),
)
def test_an_error_in_the_middle_of_a_long_provider_log_is_found(check, text, detail):
    log, line = in_a_long_log(text, PROVIDERS_QUIET_LINE)
    report = check(log)
    assert report.exit_status == 1
    assert re.search(f"provider .*line {line}\\).*{detail}", said(report)), said(report)


def test_a_long_kernel_log_gives_the_errors_that_a_short_one_gives(check):
    text = "".join(f"[ 9.1] {message}\n{QUIET_LINE * 2}" for message in KERNEL_ERRORS)
    log, _ = in_a_long_log(text, QUIET_LINE)
    short, long = (check(each).cluster.paste.errors for each in (text, log))
    assert len(short) == len(KERNEL_ERRORS)
    assert [(each.text, each.count) for each in long] == [(each.text, 1) for each in short]


def test_each_error_of_a_long_log_counts_once(check):
    part = PROVIDERS_QUIET_LINE * 100 + provider_error("odd")
    count = PASTE_BYTES // len(part) + 1
    [error] = check(part * count).cluster.paste.errors
    assert error.count == count


def test_errors_that_differ_only_in_a_hash_or_an_id_count_as_one(check):
    hashes = [sha256(bytes(n)).hexdigest() for n in range(50)]
    ids = [f"{h.upper()} 0x{h} {UUID(h[:32])} ip-10-0-{3**n}-7" for n, h in enumerate(hashes)]
    errors = [provider_error("odd", f'err="tx {each} failed"') for each in ids]
    text = "".join([*errors, provider_error("odd", f'err="tx {ids[0]} faded"')])
    assert [error.count for error in check(text).cluster.paste.errors] == [50, 1]


def test_a_long_log_shows_no_secret(check):
    log, _ = in_a_long_log("".join(SECRETS[name] for name in ("env", "url")), PROVIDERS_QUIET_LINE)
    report = check(log)
    assert report.exit_status == 1 and SECRET not in repr(report)


@pytest.mark.parametrize(
    "text",
    [
        *(path.read_text() for path in sorted(RECORDS.glob("*.log"))),
        "[ 0.1] ACPI Error: no handler\n[ 0.2] nvidia: module verification failed: no key\n",
        "[ 9.1] NVRM: Xid (PCI:0000:c1:00): 31, pid=7, name=error, MMU Fault: FAULT_PDE\n",
        provider_error("lease logs", 'err="context canceled"'),
    ],
    ids=lambda text: str(len(text)),
)
def test_a_healthy_provider_stays_quiet(check, text):
    assert check(text).exit_status == 0


def test_the_cause_comes_before_what_waits_for_it(check):
    rows = "akash-provider-0  0/1  Init:0/1  0  1h\nakash-node-1-0  0/1  CrashLoopBackOff  9  1h\n"
    assert [f.code for f in check(rows).findings] == ["pod-not-ready", "provider-down"]
    waits = provider_error("not yet ready", "cmp=waiter")
    first, second = check(waits, UNKNOWN["hostname-operator"][0]).findings
    assert "no ingress class" in first.message and "not yet ready" in second.message


def test_no_command_has_a_placeholder_or_an_empty_argument(check):
    texts = [*(case.text for case in CASES.values()), *(text for text, _ in UNKNOWN.values())]
    advice = (finding.advice for text in texts for finding in check(text).findings)
    assert [each for each in advice if PLACEHOLDER.search(each)] == []


def test_a_process_name_with_a_line_break_is_not_quoted(check):
    message = f"INFO: task {SECRET}\\nname:123 blocked for more than 120 seconds."
    entry = f'{{"_TRANSPORT":"kernel","MESSAGE":"{message}"}}\n'
    [error] = check(QUIET_LINE + entry).cluster.paste.errors
    assert error.text == "INFO: task ...:123 blocked for more than 120 seconds."
