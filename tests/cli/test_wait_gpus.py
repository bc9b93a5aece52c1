"""`wait-gpus`, its wrapper script and its init container, on a real control plane."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from akash_ext.kube.configmaps import Document
from tests.agent.machine import A, add_device
from tests.rig import Product, eventually, free_port, objects, program
from tests.rig.product import EXECUTABLE

ROOT = Path(__file__).parents[2]
INIT = ROOT / "deploy/inventory-wait"
WRAPPER = ROOT / "examples/wait-then-start.sh"
NFD = {"feature.node.kubernetes.io/pci-10de.present": "true"}
NO_AKASH_LABELS = dict.fromkeys(objects.gpu_labels(8, "a100"))


def shell(command, kubeconfig, cwd, **env):
    env |= {"PATH": f"{EXECUTABLE.parent}:{os.environ['PATH']}", "KUBECONFIG": str(kubeconfig)}
    return subprocess.run(
        command, env=env | {"HOME": str(cwd)}, cwd=cwd, capture_output=True, text=True, timeout=90
    )


def stored_state(rig):
    shards = rig.api.list("configmaps", "akash-ext", "akash-ext.io/role=state")
    return str([Document(shard).content(dict) for shard in shards])


def init_command():
    patch = yaml.safe_load((INIT / "patch.yaml").read_text())
    return patch["spec"]["template"]["spec"]["initContainers"][0]["command"]


def test_it_waits_for_allocatable_gpus_with_no_provider_and_never_writes(rig):
    rig.add_node("cpu1")
    assert rig.command("wait-gpus").returncode == 0

    rig.add_node("nvidia", gpus=8, plugin=False, labels=NO_AKASH_LABELS | NFD)
    rig.add_node("amd", gpus=4, vendor="amd", model="mi100", plugin=False)
    rig.add_node("new", gpus=8, plugin=False, labels=NO_AKASH_LABELS)
    rig.add_node("cordoned", gpus=8, plugin=False)
    rig.cordon("cordoned")
    rig.add_device_plugin("gpu-operator", NFD)
    eventually(lambda: rig.api.list("pods", "gpu-operator", fields="status.phase=Running"))
    config = {"plugins": {"inventory-gate": {"enabled": False, "expected_gpus": {"new": 8}}}}

    late = rig.command("wait-gpus", "--timeout", "0", config=config)
    assert late.returncode == 1
    assert "waiting for GPUs on amd, new, nvidia." in late.stdout
    assert "gpu-operator/nvidia-device-plugin-daemonset-" in late.stdout

    rig.audit.mark()
    waiter = rig.start_product(config, "wait-gpus")
    eventually(lambda: "waiting: nvidia should have" in waiter.output())
    rig.kubelet.register_plugin("amd")
    rig.kubelet.register_plugin("new", unhealthy=1)
    rig.api.patch_status(rig.node("nvidia"), {"allocatable": {"nvidia.com/mig-1g.10gb": "56"}})
    eventually(lambda: "new should have at least 8 GPUs, and has 7" in waiter.output())
    assert waiter.is_running()
    rig.kubelet.register_plugin("new", advertised=32)
    assert waiter.wait() == 0
    assert "92 GPUs are allocatable on 3 of 5 nodes" in waiter.output()
    assert rig.audit.writes() == []
    assert len(rig.audit.requests(verb="list", resource="pods")) == 1


def test_it_uses_the_count_that_run_remembered_and_the_wrapper_obeys_it(rig):
    rig.add_node("node1", gpus=8, labels=NO_AKASH_LABELS)
    product = rig.start_product()
    eventually(lambda: "gpus/node1" in stored_state(rig))
    product.stop()

    def wrapped(**env):
        kubeconfig = rig.control_plane.kubeconfig()
        return shell([WRAPPER, "echo", "a  b"], kubeconfig, rig.folder, WAIT_SECONDS="0", **env)

    assert wrapped().stdout == "a  b\n"
    rig.kubelet.stop_plugin("node1", long_ago=True)
    refused = wrapped()
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "node1 should have at least 8 GPUs" in refused.stderr
    assert wrapped(START_ANYWAY="1").stdout == "a  b\n"


def test_it_waits_for_a_card_that_only_the_agent_has_seen(rig):
    rig.add_node("node1")
    agent = rig.product()
    add_device(agent.sysfs, A)
    agent.start("agent", "--node", "node1")
    eventually(lambda: rig.api.list("leases", "akash-ext"))
    eventually(lambda: rig.command("wait-gpus", "--timeout", "0").returncode, equals=1)


def test_the_init_container_applies_and_waits_only_where_waiting_helps(rig):
    def kubectl(*arguments):
        admin = f"--kubeconfig={rig.control_plane.admin_kubeconfig()}"
        subprocess.run([program("kubectl"), admin, "-n", "akash-services", *arguments], check=True)

    def pod_spec():
        deployment = rig.api.get("deployments", "operator-inventory", "akash-services")
        return deployment["spec"]["template"]["spec"]

    rig.add_node("needs-the-operator", gpus=8, plugin=False)
    rig.add_node("nfd", gpus=8, plugin=False, labels=NFD)
    rig.add_node("has-a-pod", gpus=8, plugin=False, labels={"plugin": "yes"})
    rig.add_device_plugin("nvdp", {"plugin": "yes"})
    for manifest in objects.akash_services():
        rig.api.ensure(manifest)
    before = pod_spec()
    kubectl("patch", "deployment", "operator-inventory", "--patch-file", INIT / "patch.yaml")
    assert pod_spec()["initContainers"][0]["command"] == init_command()
    assert pod_spec()["containers"] == before["containers"]
    kubectl("patch", "deployment", "operator-inventory", "--patch-file", INIT / "unpatch.yaml")
    assert pod_spec() == before

    rig.api.ensure(objects.manifest("ServiceAccount", "operator-inventory", "akash-services"))
    token = rig.control_plane.token_for("akash-services", "operator-inventory")
    kubeconfig = rig.control_plane.kubeconfig(token=token)
    kubectl("apply", "-f", INIT / "rbac.yaml")
    eventually(lambda: rig.api.list("pods", "nvidia-device-plugin"))
    product = rig.product(kubeconfig=kubeconfig)

    plain = product.command("wait-gpus", "--timeout", "0")
    assert "GPUs on has-a-pod, needs-the-operator, nfd." in plain.stdout
    assert "going without remembered counts" in plain.stderr

    rig.audit.mark()
    late = product.command("wait-gpus", "--init-container", "--timeout", "0")
    assert late.returncode == 0
    assert "GPUs on has-a-pod, nfd." in late.stdout

    rig.kubelet.register_plugin("nfd")
    rig.kubelet.register_plugin("has-a-pod", unhealthy=1)
    assert "No node to wait for" in shell(init_command(), kubeconfig, rig.folder).stdout
    assert rig.audit.requests(code=403) == []
    kubectl("delete", "-f", INIT / "rbac.yaml")


@pytest.fixture
def cut_off(tmp_path):
    """Its API server is a port of ours on which nothing listens."""
    cluster = {"name": "c", "cluster": {"server": f"https://127.0.0.1:{free_port()}"}}
    kubeconfig = {
        "clusters": [cluster],
        "users": [{"name": "u", "user": {}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    return Product(tmp_path / "product", kubeconfig=tmp_path / "kubeconfig")


def test_an_unreachable_cluster_is_not_a_cluster_without_gpus(cut_off):
    result = cut_off.command("wait-gpus", "--timeout", "0")
    assert (result.returncode, result.stdout) == (3, "")
    assert "cannot tell whether the GPUs are there" in result.stderr


@pytest.mark.parametrize(
    ("config", "alone"),
    [({}, 3), ({"provder": {"name": "x"}}, 2), ({"plugins": {"inventory-gat": {"a": 1}}}, 2)],
)
def test_the_init_container_gives_way_whatever_is_wrong(cut_off, config, alone):
    cut_off.configure(config)
    assert cut_off.command("wait-gpus", "--timeout", "0.1").returncode == alone
    result = cut_off.command("wait-gpus", "--timeout", "0.1", "--init-container")
    assert result.returncode == 0
    assert "letting the inventory operator start" in result.stderr


def test_the_init_container_gives_way_even_if_the_command_crashes(tmp_path):
    (tmp_path / "akash-ext").write_text("#!/bin/sh\necho ran; kill -KILL $$\n")
    (tmp_path / "akash-ext").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert (
        subprocess.run(init_command(), env=env, capture_output=True, check=True).stdout == b"ran\n"
    )


@pytest.mark.parametrize("timeout", ["-1", "nan"])
def test_a_timeout_that_is_no_duration_is_refused(cut_off, timeout):
    result = cut_off.command("wait-gpus", "--timeout", timeout)
    assert (result.returncode, "0 or more seconds" in result.stderr) == (2, True)
