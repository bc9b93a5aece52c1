"""The wrapper, the cron job, the guide's scripts, and what `Host` promises a script."""

import os
import signal
import subprocess
import sys

import pytest
import requests

from akash_ext import ConfigError, Finding, Host, Unavailable, hookimpl, load_config
from tests.rig import eventually
from tests.rig.processes import spawn
from tests.rig.product import EXECUTABLE, Product
from tests.sources.files.inputs import KERNEL_LOG, QUIET_LINE, SAMPLES

from .conftest import run
from .guides import EXAMPLES, write_files_of

WRAPPER = (sys.executable, EXAMPLES / "wrapper.py")
STAND_IN_PROVIDER = """
import signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
signal.signal(signal.SIGINT, signal.SIG_DFL)
print("up", flush=True)
sys.stdin.read()
"""
UNTOUCHED = """
import logging, signal, sys, structlog

def settings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    root, ours = logging.getLogger(), logging.getLogger("akash_ext")
    return handlers, root.handlers[:], root.level, ours.handlers[:], structlog.is_configured()

before = settings()
from akash_ext import Host, load_config
host = Host(load_config())
host.check()
with host:
    assert settings() == before
assert settings() == before
"""


def env_of(product):
    return product.env | {"AKASH_EXT_CONFIG": str(product.config_file)}


def answer(product, path):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(product.url + path, timeout=30)


@pytest.fixture
def clusterless(tmp_path):
    """Only its config and environment are used."""
    return Product(tmp_path / "product")


@pytest.fixture
def wrapper(clusterless):
    """Its process, once the stand-in provider is up."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [*WRAPPER, sys.executable, "-c", STAND_IN_PROVIDER]
    with spawn(command, env=env_of(clusterless), **pipes) as process:
        assert process.stdout.readline() == b"up\n"
        yield process


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 42), (signal.SIGINT, 130)])
def test_the_wrapper_runs_both_and_passes_on_a_signal(clusterless, wrapper, number, status):
    eventually(lambda: answer(clusterless, "/healthz").status_code, equals=200)
    wrapper.send_signal(number)
    assert wrapper.wait(60) == status


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives a thread a process id")
def test_the_wrapper_passes_on_a_signal_that_reached_one_of_the_hosts_threads(clusterless, wrapper):
    eventually(lambda: answer(clusterless, "/findings").json()["sources"])
    _main, first_reader, *_ = os.listdir(f"/proc/{wrapper.pid}/task")
    os.kill(int(first_reader), signal.SIGTERM)
    assert wrapper.wait(60) == 42


def test_the_wrapper_runs_the_provider_even_if_the_config_is_wrong(clusterless):
    clusterless.configure({"provider": {"namespce": "x"}})
    command = [*WRAPPER, "sh", "-c", "exit 7"]
    result = subprocess.run(command, env=env_of(clusterless), capture_output=True, text=True)
    assert result.returncode == 7
    assert "runs without akash-ext" in result.stderr


def test_the_wrapper_without_a_provider(clusterless):
    run(*WRAPPER, env=env_of(clusterless), status=2)
    run(*WRAPPER, clusterless.folder / "missing", env=env_of(clusterless), status=127)


@pytest.mark.parametrize(
    ("stdin", "status", "said"),
    [(KERNEL_LOG, 1, "gpu-fault"), ("?", 2, "not recognised"), (None, 3, "no kubeconfig")],
)
def test_the_cron_job_reports_trouble(stdin, status, said):
    command = [EXAMPLES / "cron-check.sh", *(["-"] if stdin else [])]
    env = os.environ | {"AKASH_EXT": str(EXECUTABLE)}
    assert said in run(*command, input=stdin, env=env, status=status)


def test_the_cron_job_is_silent_while_all_is_well():
    env = os.environ | {"PATH": f"{EXECUTABLE.parent}:{os.environ['PATH']}"}
    assert run(EXAMPLES / "cron-check.sh", "-", input=QUIET_LINE, env=env) == ""


def test_a_host_leaves_signals_logging_and_stdout_alone(clusterless):
    assert run(sys.executable, "-c", UNTOUCHED, env=env_of(clusterless)) == ""


def test_the_guides_scripts_work(rig, tmp_path):
    assert write_files_of("docs/embedding.md", tmp_path) == ["report.py", "watch.py", "wait.py"]
    said = run(sys.executable, tmp_path / "report.py", SAMPLES / "status.json", status=1)
    assert said == "critical count-impossible node2\n"

    rig.add_node("node1")
    rig.kubelet.exit_container(rig.pod(rig.add_lease()), 137)
    with (tmp_path / "said").open("w") as output:
        options = {"env": env_of(rig.product()), "stdin": subprocess.PIPE, "stdout": output}
        with spawn([sys.executable, tmp_path / "watch.py"], **options) as script:
            eventually(lambda: "opened service-exited" in (tmp_path / "said").read_text())
    assert script.returncode == 0

    waiting = (sys.executable, tmp_path / "wait.py")
    run(*waiting, "0", env=rig.product().env, status=1)
    rig.kubelet.machines["node1"].gpus = 8
    rig.kubelet.register_plugin("node1")
    run(*waiting, "60", env=rig.product().env)


def test_a_script_configures_from_code_and_reads_the_open_findings(rig):
    rig.add_node("node1")
    tables = {"kubernetes": {"kubeconfig": str(rig.control_plane.kubeconfig())}}
    host = Host(load_config(tables | {"http": {"operator_listen": ""}}), {"greeter": Greeter("hi")})
    with pytest.raises(RuntimeError, match="not running"):
        host.findings()
    with host:
        eventually(lambda: [(f.code, f.node) for f in host.findings()], equals=[("hi", "node1")])


def test_without_a_cluster_a_script_gets_no_good_news():
    tables = {"http": {"operator_listen": ""}, "plugins": {"notify2": {"enabled": True}}}
    host = Host(load_config(tables), {"notify2": Greeter("hi")})
    with pytest.raises(Unavailable, match="no kubeconfig"):
        host.wait_gpus(timeout=0)
    with host, pytest.raises(Unavailable, match="no kubeconfig"):
        host.findings()
    with pytest.raises(ConfigError, match=r"the given configuration: unknown key 'http\.lisen'"):
        load_config({"http": {"lisen": ""}})


def test_the_commands_go_without_a_plugin_that_only_the_wrapper_has(rig):
    rig.add_node("node1")
    rig.start_provider()
    dseq = str(rig.add_lease().dseq)
    tables = {"plugins": {"gpu-heat": {"file": "its.log"}}, "actions": {"allow": ["pager/call"]}}
    product = rig.product(tables)
    done = [product.command(*each) for each in (["check"], ["lease", dseq], ["wait-gpus"], ["run"])]
    assert [each.returncode for each in done] == [0, 0, 0, 2]
    assert "going without the plugin gpu-heat" in done[0].stderr

    misspelt = rig.command("check", config={"plugins": {"gpu_helth": {"enabled": False}}})
    assert (misspelt.returncode, "'gpu-health'" in misspelt.stderr) == (2, True)


class Greeter:
    def __init__(self, code):
        self._code = code

    @hookimpl
    def gpu_health(self, node):
        yield Finding(code=self._code, severity="info", message="Hello", node=node.name)


def test_two_hosts_share_a_process_and_nothing_else(rig):
    def host(product, code):
        product.configure({"kubernetes": {"kubeconfig": product.env["KUBECONFIG"]}})
        return Host(load_config(product.config_file), {"greeter": Greeter(code)}, dry_run=True)

    def greetings(product):
        findings = answer(product, "/findings").json()["findings"]
        return [(f["code"], f["node"]) for f in findings if f["plugin"] == "greeter"]

    rig.add_node("node1")
    first, second = rig.product(), rig.product()
    with host(first, "one"):
        with host(second, "two"):
            eventually(lambda: greetings(first), equals=[("one", "node1")])
            eventually(lambda: greetings(second), equals=[("two", "node1")])
        rig.add_node("node2")
        eventually(lambda: greetings(first), equals=[("one", "node1"), ("one", "node2")])
