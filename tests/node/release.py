"""The chart on the real node, installed by the commands in the README."""

import json
import os
import re
import shlex
import subprocess

import msgspec

from akash_ext import AgentReport
from tests.node import real_node
from tests.node.build import images
from tests.node.waiting import until
from tests.project.sources import ROOT
from tests.rig import Product, objects, program
from tests.rig.certificates import self_signed
from tests.rig.pod_states import is_running

NAME = NAMESPACE = "akash-ext"
TENANT_URL = "https://status.provider.invalid"
_README_IMAGE = "registry.example.com/akash-ext"
# The scheduler could otherwise choose the stand-in node, where nothing runs.
_ON_THE_REAL_NODE = {"controller": {"nodeSelector": {"kubernetes.io/hostname": real_node.NAME}}}
_TENANT_ENDPOINT = {
    "tenant": {"enabled": True, "tlsSecretName": "tenant-tls"},
    "config": {"http": {"tenant_public_url": TENANT_URL}},
}


class Release:
    def __init__(self, control_plane, folder):
        self._api, self._folder = control_plane.api, folder
        self._kubeconfig = control_plane.admin_kubeconfig()
        self._checkout = Product(folder / "checkout", kubeconfig=self._kubeconfig)
        self._install, self._check, self._mend_all = _readme_commands()
        self.tenant_key_pair = self_signed(folder, "tenants")

    def install(self):
        self._helm(*self._install[1:], values=_ON_THE_REAL_NODE)

    def check(self):
        """Runs inside the controller's pod."""
        return self._run(*self._check)

    def mend_all(self):
        """The same upgrade also opens the tenants' endpoint."""
        certificate, key = (path.read_text() for path in self.tenant_key_pair)
        fields = {
            "type": "kubernetes.io/tls",
            "stringData": {"tls.crt": certificate, "tls.key": key},
        }
        self._api.create(objects.manifest("Secret", "tenant-tls", NAMESPACE, **fields))
        self._helm(*self._mend_all[1:], values=_TENANT_ENDPOINT)
        self._wait_for_rollout()

    def allow_reboots(self, alert_url, config):
        """On top of `mend_all`, whose actions `config` must list again."""
        fields = {"stringData": {"urls": alert_url}}
        self._api.create(objects.manifest("Secret", "alerts", NAMESPACE, **fields))
        values = {"config": config, "notify": {"secretName": "alerts"}}
        chart = ROOT / "deploy/akash-ext"
        self._helm("upgrade", NAME, chart, "-n", NAMESPACE, "--reuse-values", values=values)
        self._wait_for_rollout()

    def scale(self, controllers):
        self._api.patch(
            self._api.get("deployments", NAME, NAMESPACE), {"spec": {"replicas": controllers}}
        )
        until(lambda: len(self.pods("controller")), equals=controllers)

    def _wait_for_rollout(self):
        for workload in (f"deployment/{NAME}", f"daemonset/{NAME}-agent"):
            arguments = ("rollout", "status", workload, "-n", NAMESPACE, "--timeout=10m")
            _must_succeed(self._run("kubectl", *arguments))

    def uninstall(self):
        self._helm("uninstall", NAME, "-n", NAMESPACE)

    def command(self, *arguments):
        """Run `akash-ext` outside the cluster, as an admin does from a checkout."""
        return _must_succeed(self._checkout.command(*arguments, timeout=120)).stdout

    def history(self, lease):
        """The exits that are stored."""
        return json.loads(self.command("lease", str(lease.dseq), "--json"))["history"]

    def pods(self, component):
        """Those on the real node."""
        labels, fields = (
            f"app.kubernetes.io/component={component}",
            f"spec.nodeName={real_node.NAME}",
        )
        return self._api.list("pods", NAMESPACE, labels, fields)

    def controller(self):
        running = list(filter(is_running, self.pods("controller")))
        assert len(running) == 1, f"{len(running)} controllers are ready"
        return running[0]

    def get(self, path):
        """Ask the controller's listener for operators."""
        pod = self.controller()["metadata"]["name"]
        return self._api.request(
            "GET", f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}:8470/proxy{path}"
        )

    def gauges(self, name, value):
        """The labels of each series of this metric that has this value."""
        series = re.findall(rf"(?m)^akash_ext_{name}(\{{.*\}})? (\S+)$", self.get("/metrics"))
        assert series, f"there is no metric akash_ext_{name}"
        return [labels for labels, each in series if float(each) == value]

    def findings(self, code):
        return [each for each in self.get("/findings")["findings"] if each["code"] == code]

    def agent_report(self):
        stored = json.loads(self._agent_lease()["metadata"]["annotations"]["akash-ext.io/report"])
        return msgspec.convert(stored["report"], AgentReport)

    def wait_until_working(self, boot_id):
        """Until the controller leads, and an agent that runs now has reported on this boot."""
        until(lambda: self.gauges("leader", 1))
        assert self.gauges("plugin_up", 0) == []
        until(lambda: self.agent_report().boot_id, equals=boot_id)
        self.wait_for_heartbeat()

    def wait_for_heartbeat(self):
        """Until the agent's next report, which covers all that the kernel has logged by now."""
        before = self._agent_lease()["spec"]["renewTime"]
        until(lambda: self._agent_lease()["spec"]["renewTime"] != before)

    def _agent_lease(self):
        return self._api.get("leases", f"agent-{real_node.NAME}", NAMESPACE)

    def _helm(self, *arguments, values=None):
        more = ("--values", "-") if values else ()
        _must_succeed(self._run("helm", *arguments, *more, stdin=json.dumps(values)))

    def _run(self, name, *arguments, stdin=""):
        env = {"PATH": os.environ["PATH"], "HOME": self._folder, "KUBECONFIG": self._kubeconfig}
        command = [program(name), *arguments]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, cwd=ROOT, env=env
        )


def _readme_commands():
    """Its helm and kubectl lines. The image is imported, in place of its docker lines."""
    section = (ROOT / "README.md").read_text().split("## Install")[1].split("\n## ")[0]
    section = section.replace(_README_IMAGE, images.PRODUCT).replace("$tag", images.TAG)
    lines = re.findall(r"(?m)^(?:helm|kubectl) .*", section)
    return [shlex.split(line) for line in lines]


def _must_succeed(done):
    assert done.returncode == 0, f"{done.args}:\n{done.stdout}{done.stderr}"
    return done
