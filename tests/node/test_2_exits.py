"""What tenants are told when containers really exit, or really cannot start."""

import pytest

from tests.node.release import TENANT_URL
from tests.node.tenant import STOPS, once
from tests.node.waiting import until
from tests.node.wording import assert_describes_the_exit, assert_explains

_LIVENESS_PROBE = {
    "exec": {"command": ["/bin/test", "!", "-e", "/sick"]},
    "timeoutSeconds": 120,
    "failureThreshold": 1,
    "terminationGracePeriodSeconds": 2,
}
_SERVICES = {
    "oom": {"script": once("exec hog")},
    "oom of a child": {"script": once("hog")},
    "exit 1": {"script": once("sleep 5; exit 1")},
    "bad command": {"command": ["/no/such/program"]},
    "arm64": {"command": ["/bin/arm64"]},
    # Process 1 has no handler for SIGTERM here, so the kubelet goes on to SIGKILL.
    "liveness": {"script": once("touch /sick; exec sleep 9999"), "livenessProbe": _LIVENESS_PROBE},
    "sigkill": {},
    "eviction": {},
    "failed pull": {"image": "localhost:1/absent:1"},
}
_STOPPING_ONCE = ("oom", "oom of a child", "exit 1", "liveness", "sigkill", "eviction")
_UNTRUE = {
    "oom": ("still running",),
    "oom of a child": ("still running",),
    "arm64": ("an error of its own",),
    "liveness": ("probably at the memory limit",),
    "sigkill": ("probably at the memory limit",),
    "bad command": ("1970",),
}


@pytest.fixture(scope="module")
def tenants(cluster, deploy):
    """All start at once. They stay deployed, so that the last tests see any late Event."""
    tenants = {case: deploy(**options) for case, options in _SERVICES.items()}
    cluster.node.fill_disk(tenants["eviction"].running_pod(), megabytes=20)
    cluster.node.send_sigkill(tenants["sigkill"].running_pod())
    return tenants


@pytest.mark.parametrize("case", ["oom", "oom of a child"])
def test_an_oom_kill_at_the_limit_is_the_tenants(tenants, case):
    facts = assert_explains(tenants[case].first_stop(), "memory limit of 64Mi", side="tenant")
    assert_describes_the_exit(facts, 137)


def test_exit_1_is_the_programs_own_error(tenants):
    facts = assert_explains(tenants["exit 1"].first_stop(), "an error of its own", side="tenant")
    assert_describes_the_exit(facts, 1)


def test_a_bad_command_is_named(tenants):
    note = tenants["bad command"].first_stop()
    facts = assert_explains(note, "command was not found", side="tenant")
    assert "exit code 128" in facts and "ran for" not in facts


def test_a_program_for_another_cpu_is_named(tenants):
    tenant, sign = tenants["arm64"], "exec format error"
    note = tenant.first_stop()
    facts = assert_explains(note, "another CPU architecture", side="tenant")
    assert_describes_the_exit(facts, 1)
    assert f"If they say '{sign}'" in note
    until(lambda: sign in tenant.logs())


def test_a_liveness_kill_is_named(tenants):
    tenant = tenants["liveness"]
    note = until(lambda: tenant.notes_with("liveness probe"))[0]
    facts = assert_explains(note, "liveness probe", side="unknown")
    # The kubelet may delete the container before it has reported the exit code.
    if "stopped before" not in tenant.first_stop():
        assert_describes_the_exit(facts, 137)


def test_a_sigkill_from_outside_is_not_put_down_to_memory(tenants):
    causes = ("SIGKILL", "no out-of-memory kill")
    facts = assert_explains(tenants["sigkill"].first_stop(), *causes, side="unknown")
    assert_describes_the_exit(facts, 137)


def test_a_disk_eviction_names_the_limit(tenants):
    assert_explains(tenants["eviction"].first_stop(), "disk limit of 10Mi", side="tenant")


def test_a_failed_pull_is_in_the_summary_with_the_historys_address(tenants):
    tenant = tenants["failed pull"]
    summary = until(lambda: tenant.notes_with("cannot be pulled", "ServiceSummary"))[0]
    rest = assert_explains(summary, "cannot be pulled", side="tenant")
    assert f"{TENANT_URL}/lease/{tenant.lease.dseq}/1/1/pods" in rest
    assert tenant.notes(*STOPS) == []


def test_a_limit_too_low_for_the_sandbox_is_the_tenants(deploy):
    tenant = deploy(memory="1Mi")

    summary = until(lambda: tenant.notes_with("sandbox", "ServiceSummary"))[0]

    assert_explains(summary, "too low", "sandbox", side="tenant")
    # The kubelet would try again for ever, which takes much of the guest's CPU.
    tenant.close()


def test_a_node_out_of_memory_is_the_providers(deploy):
    tenant = deploy(once("exec hog"), memory="6Gi", requests={"memory": "32Mi"})

    facts = assert_explains(tenant.first_stop(), "ran out of memory", side="provider")

    assert_describes_the_exit(facts, 137)
    assert tenant.notes("ProcessKilled") == []


@pytest.fixture(scope="module")
def settled(release, tenants):
    """Each service that stopped once runs again, and the agent has had time to report it all."""
    for case in _STOPPING_ONCE:
        tenants[case].running_pod()
    release.wait_for_heartbeat()
    release.wait_for_heartbeat()
    return tenants


@pytest.mark.parametrize("case", _STOPPING_ONCE)
def test_one_stop_is_told_and_counted_once(release, settled, case):
    tenant = settled[case]
    assert len(tenant.notes(*STOPS)) == 1, tenant.notes()
    assert len(release.history(tenant.lease)) == 1


def test_no_process_is_said_to_be_killed_in_a_container_that_died_with_it(settled):
    assert [note for tenant in settled.values() for note in tenant.notes("ProcessKilled")] == []


@pytest.mark.parametrize("case", _UNTRUE)
def test_no_later_event_says_what_is_untrue(settled, case):
    tenant = settled[case]
    assert tenant.notes()
    assert [note for text in _UNTRUE[case] for note in tenant.notes_with(text)] == []
