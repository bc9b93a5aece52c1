"""`akash-ext run` as a process: its start, its logs, its requests and its end."""

import json
import os
import pty
import socket
import subprocess
import sys

import pytest

from akash_ext.config import KubernetesConfig
from akash_ext.kube import watch
from akash_ext.kube.api import PODS
from akash_ext.kube.client import Kube
from tests.host.support import ask, crash, source, start_labelled, wait_until_stored
from tests.rig import CANARY, Product, consistently, eventually, free_port, objects
from tests.rig.product import EXECUTABLE


@pytest.fixture
def alone(tmp_path):
    """A product with no cluster and no provider."""
    product = Product(tmp_path / "product")
    yield product
    product.kill()


def test_without_a_cluster_it_says_so_once_and_keeps_serving(alone):
    alone.start()
    eventually(lambda: alone.logs("source unknown"))
    assert alone.get("/healthz").status_code == 200
    eventually(lambda: source(alone, "provider")["error"].startswith("no cluster"))
    ready = alone.get("/readyz")
    assert (ready.status_code, "no kubeconfig" in ready.text) == (503, True)

    assert alone.stop() == 0
    assert [entry["event"] for entry in alone.logs()] == ["starting", "source unknown", "stopped"]
    assert len(alone.output().splitlines()) == 3


def test_it_stops_although_the_api_server_never_answers(alone):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = f"https://127.0.0.1:{silent.getsockname()[1]}"
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (alone.folder / "no-kubeconfig").write_text(json.dumps(kubeconfig))
        alone.configure({"kubernetes": {"timeout_seconds": 3600}})
        alone.start()
        silent.settimeout(60)
        with silent.accept()[0]:
            assert alone.stop() == 0


def test_a_port_that_is_taken_is_named_before_anything_starts(alone):
    with socket.create_server(("127.0.0.1", port := free_port())):
        alone.configure({"http": {"operator_listen": f"127.0.0.1:{port}"}})
        result = alone.command("run")
    assert result.returncode == 2
    assert f"http.operator_listen: cannot listen on 127.0.0.1:{port}" in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_a_terminal_gets_lines_for_people(alone):
    screen, terminal = pty.openpty()
    command = [EXECUTABLE, "run", "--config", alone.config_file]
    with subprocess.Popen(command, stderr=terminal, env=alone.env) as process:
        first_line = os.read(screen, 4096).decode()
        process.terminate()
    for end in (screen, terminal):
        os.close(end)
    assert "starting" in first_line
    assert not first_line.startswith("{")


def test_it_starts_working_when_the_cluster_appears_and_makes_its_namespace(rig, tmp_path):
    rig.add_node("node1")
    lease = rig.add_lease()
    later = tmp_path / "kubeconfig"
    config = {"state": {"namespace": "elsewhere"}}
    product = rig.start_product(config, kubeconfig=later, wait=False)
    eventually(lambda: product.logs("source unknown"))

    later.write_bytes(rig.control_plane.kubeconfig().read_bytes())
    product.wait_ready()
    crash(rig, lease)
    eventually(lambda: rig.lease_events(lease, "web"))
    eventually(lambda: rig.api.list("configmaps", "elsewhere", "akash-ext.io/role=state"))


def test_a_quiet_cluster_is_only_watched(rig):
    rig.add_node("node1", gpus=8)
    rig.start_provider()
    rig.add_lease(gpu=1)
    product = rig.start_product({"kubernetes": {"watch_seconds": 1}})
    pod_watches = lambda: rig.audit.requests(verb="watch", resource="pods")  # noqa: E731
    eventually(lambda: len(pod_watches()) >= 4)
    rig.audit.mark()
    eventually(lambda: len(pod_watches()) >= 3)

    assert all("allowWatchBookmarks=true" in request.uri for request in pod_watches())
    others = {(r.verb, r.name) for r in rig.audit.requests() if r.verb != "watch"}
    assert others <= {("update", "akash-ext-leader")}
    assert [f for f in product.findings() if f["severity"] != "info"] == []


def test_lists_come_in_pages(rig, monkeypatch):
    for number in range(5):
        rig.api.create(objects.plain_pod(f"pod-{number}"))
    monkeypatch.setattr(watch, "PAGE_SIZE", 2)
    kube = Kube(KubernetesConfig(kubeconfig=str(rig.control_plane.kubeconfig())))
    assert len(list(watch.list_all(kube, PODS.path("default")))) == 5
    eventually(lambda: len(rig.audit.requests(verb="list", resource="pods")), equals=3)
    kube.close()


def test_a_dry_run_says_what_it_would_do_and_writes_nothing(rig):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    rig.start_provider()
    lease = rig.add_lease()
    product = start_labelled(rig, None, "--dry-run")
    crash(rig, lease)
    ask(rig, "node1", "restart")
    ask(rig, "node2", "cordon")

    def would():
        return {entry["action"] for entry in product.logs(reason="this is a dry run")}

    eventually(would, equals={"publish-event", "restart-inventory", "cordon"})
    assert product.stop() == 0
    assert len(product.logs("would restart the inventory operator")) == 1
    assert rig.audit.writes() == []


def test_pause_holds_every_action_across_a_restart_until_resume(rig):
    for name in ("node1", "node2"):
        rig.add_node(name, gpus=8)
    lease = rig.add_lease()
    paused = rig.command("pause", "--reason", "driver upgrade")
    assert (paused.returncode, "no akash-ext is running" in paused.stderr) == (0, True)
    product = start_labelled(rig)
    crash(rig, lease)
    ask(rig, "node2", "cordon")
    eventually(lambda: len(product.logs(reason="akash-ext is paused")) >= 2)
    wait_until_stored(rig, lease, [137])
    consistently(lambda: not rig.is_cordoned("node2") and not rig.lease_events(lease, "web"))

    assert product.command("resume").returncode == 0
    eventually(lambda: rig.is_cordoned("node2") and rig.lease_events(lease, "web"))


def test_cleanup_takes_off_our_taint_although_its_record_is_gone(rig):
    rig.add_node("node1", gpus=8)
    theirs = {"key": "theirs", "effect": "NoSchedule"}
    ours = {"key": "akash-ext.io/hold", "effect": "NoSchedule"}
    rig.api.patch(rig.node("node1"), {"spec": {"taints": [theirs, ours]}})
    product = rig.product()

    assert "taint on node node1" in product.command("cleanup", "--dry-run").stdout
    assert product.command("cleanup").returncode == 0

    assert rig.node("node1")["spec"]["taints"] == [theirs]
    assert "left nothing" in product.command("cleanup").stdout


def test_cleanup_removes_what_we_left_and_nothing_else(rig):
    for name in ("node1", "node2", "node3"):
        rig.add_node(name, gpus=8)
    lease = rig.add_lease(prefer="node1")
    theirs = rig.api.create(objects.manifest("ConfigMap", "theirs", "akash-ext"))
    rig.cordon("node3")
    product = start_labelled(rig)
    crash(rig, lease)
    ask(rig, "node2", "cordon")
    eventually(lambda: rig.is_cordoned("node2") and rig.lease_events(lease, "web"))
    refused = product.command("cleanup")
    assert (refused.returncode, "is running" in refused.stderr) == (1, True)
    product.stop()
    assert CANARY not in product.output() + json.dumps(rig.api.list("configmaps", "akash-ext"))

    listed = product.command("cleanup", "--dry-run").stdout
    assert "cordon on node node2: the test says so" in listed
    assert "configmap akash-ext/akash-ext-budgets" in listed
    assert rig.is_cordoned("node2")

    assert product.command("cleanup").returncode == 0
    assert (rig.is_cordoned("node2"), rig.is_cordoned("node3")) == (False, True)
    node = rig.node("node2")
    del node["metadata"]["managedFields"]
    assert "akash-ext" not in json.dumps(node)
    assert "AkashExt" not in json.dumps(node)
    assert rig.api.list("configmaps", "akash-ext") == [theirs]
    assert "left nothing" in product.command("cleanup").stdout


def test_clear_fault_names_the_nearest_node(rig):
    rig.add_node("node1")
    result = rig.command("clear-fault", "nod1")
    assert (result.returncode, "'node1'" in result.stderr) == (2, True)
    assert rig.audit.writes() == []


@pytest.mark.parametrize("command", ["pause", "resume", "cleanup", "clear-fault node1"])
def test_a_command_without_a_cluster_says_so_in_one_line(alone, command):
    result = alone.command(*command.split())
    assert result.returncode == 3
    assert result.stderr.startswith("akash-ext: no cluster")
    assert len(result.stderr.splitlines()) == 1


SIGNAL_TO_A_SIDE_THREAD = """
import signal, threading, time
from akash_ext import Host, load_config
from akash_ext.cli.common import stop_on_signals

def signal_myself():
    while not any(thread.name == "akash-ext http" for thread in threading.enumerate()):
        time.sleep(0.05)
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

stop = stop_on_signals()
threading.Thread(target=signal_myself, daemon=True).start()
Host(load_config()).run(stop)
"""


def test_sigterm_stops_it_whichever_thread_the_kernel_hands_it_to(alone):
    command = [sys.executable, "-c", SIGNAL_TO_A_SIDE_THREAD]
    assert subprocess.run(command, cwd=alone.folder, env=alone.env, timeout=60).returncode == 0
