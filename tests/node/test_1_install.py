"""The README's install, with the controller and the agent as pods on the real kubelet."""

import http.client
import ssl

from tests.node import stand_ins
from tests.node.waiting import until
from tests.rig.pod_states import is_running


def test_the_controller_and_the_agent_start_at_the_first_try(installed):
    for component in ("controller", "agent"):
        (pod,) = installed.pods(component)
        assert is_running(pod)
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0


def test_the_agent_can_read_all_that_it_needs_of_the_node(installed):
    report = installed.agent_report()
    assert report.follows_kernel_log
    assert not report.problems


def test_check_in_the_controllers_pod_misses_only_the_stand_in_nodes_agent(installed):
    checked = installed.check()

    output = checked.stdout + checked.stderr
    warnings = [line for line in output.splitlines() if line.startswith(("WARNING", "CRITICAL"))]
    assert [line.split()[-1] for line in warnings] == ["(agent-missing)"], output
    assert f"from 1 of 2 GPU nodes: {stand_ins.NODE}." in " ".join(output.split())
    assert checked.returncode == 1


def test_after_the_upgrade_the_new_controller_reads_every_source(release):
    def states():
        return release.gauges("source_state", 1)

    def is_as_expected(state):
        # The stand-in provider names no RPC node.
        return ('state="absent"' if 'source="chain"' in state else 'state="ok"') in state

    until(lambda: [state for state in states() if not is_as_expected(state)], equals=[])
    assert any('source="provider"' in state for state in states())
    assert release.findings("permission-missing") == []


def test_the_tenants_endpoint_serves_the_mounted_certificate_and_asks_for_a_token(release):
    tls = ssl.create_default_context(cafile=release.tenant_key_pair.certificate)
    tls.check_hostname = False
    address = release.controller()["status"]["podIP"]
    connection = http.client.HTTPSConnection(address, 8471, context=tls, timeout=60)

    connection.request("GET", "/lease/1/1/1/pods")

    assert connection.getresponse().status == 401
    connection.close()
