"""`check` on the real control plane, and on what the real kubectl saves of it."""

import json
import subprocess

from tests.rig import eventually, objects, program


def test_a_live_check_sees_what_saved_files_show_and_never_writes(rig):
    rig.add_node("node1", gpus=8)
    provider = rig.start_provider("0.6.7")
    lease = rig.add_lease("vllm", gpu=1)
    rig.kubelet.exit_container(rig.pod(lease), 137)
    eventually(lambda: provider.available("gpu"), equals=7)
    provider.operator.settle()
    provider.order(gpu=2).close()
    eventually(lambda: provider.available("gpu"), equals=5)
    product = rig.product({"actions": {"allow": ["publish-event", "refresh-inventory", "cordon"]}})
    rig.audit.mark()

    result = product.command("check", "--json")

    live = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (1, "")
    assert "ghost-capacity" in [finding["code"] for finding in live["findings"]]
    assert [(pod["service"], pod["exit_code"]) for pod in live["pods"]] == [("vllm", 137)]
    assert " 8/5/3 " in product.command("check").stdout
    assert rig.audit.requests(verb="list", resource="pods")
    assert rig.audit.writes() == []

    for form in ("json", "yaml"):
        command = [program("kubectl"), "get", "-A", "pods,nodes,ns,sc,leases,deploy", "-o", form]
        saved = subprocess.run(command, env=product.env, capture_output=True, text=True, check=True)
        report = json.loads(product.command("check", "--json", "-", stdin=saved.stdout).stdout)
        assert without_age(report["pods"]) == without_age(live["pods"])


def test_what_the_real_kubectl_prints_for_people_is_read_whole(rig):
    rig.add_node("node1", gpus=8)
    lease = rig.add_lease("vllm", gpu=1)
    rig.kubelet.exit_container(rig.pod(lease), 137)
    rig.kubelet.register_plugin("node1", unhealthy=1)
    unplaced = rig.add_lease("large", cpu=4000, wait=False)
    eventually(lambda: rig.api.list("events", unplaced.namespace))
    eventually(lambda: "Unschedulable" in str(rig.pods(unplaced)))
    product = rig.product()

    def checked(arguments):
        command = [program("kubectl"), *arguments.split()]
        saved = subprocess.run(command, env=product.env, capture_output=True, text=True, check=True)
        printed = product.command("check", "--json", "-", stdin=saved.stdout).stdout
        assert objects.CANARY not in printed and json.loads(printed)["unread"] == []
        return json.loads(printed)

    def codes(arguments):
        return {finding["code"] for finding in checked(arguments)["findings"]}

    pods = without_age(checked("get pods -A -o json")["pods"])
    assert without_age(checked("describe pods -A")["pods"]) == pods
    assert codes("describe nodes") == {"gpus-not-allocatable"}
    assert codes("get pods,nodes -A -o wide") == {"service-exited"}
    for form in ("", "-o wide", "-o json"):
        assert codes(f"get events -A {form}") == {"service-cannot-start"}


def without_age(pods):
    return [pod | {"running_seconds": None} for pod in pods]


def test_an_unknown_source_is_named_and_exits_3(rig):
    rig.add_node("node1", gpus=0)

    result = rig.command("check")

    assert (result.returncode, result.stderr) == (3, "")
    assert "Capacity as Kubernetes has it" in result.stdout
    assert "Unknown: provider" in result.stdout
