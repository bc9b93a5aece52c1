"""The chart through real helm. No container runs here, so its pods are run as processes."""

import subprocess
import tomllib
from base64 import b64decode
from pathlib import Path

import yaml

from tests.rig import program

CHART = Path(__file__).parents[2] / "deploy/akash-ext"
RELEASE, NAMESPACE = "akash-ext", "watchers"
AGENT = f"{RELEASE}-agent"
ALL_ACTIONS = [
    "publish-event",
    "refresh-inventory",
    "restart-inventory",
    "cordon",
    "delete-dead-pods",
]


def helm(*arguments, values=None, kubeconfig="/nonexistent", namespace=NAMESPACE):
    command = [program("helm"), *arguments, "--namespace", namespace, "--kubeconfig", kubeconfig]
    if values is not None:
        command += ["--values", "-"]
        values = yaml.dump({"image": {"repository": "registry.invalid/akash-ext"}} | values)
    return subprocess.run(command, input=values or "", capture_output=True, text=True)


def render(values, *arguments):
    result = helm("template", RELEASE, CHART, *arguments, values=values)
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.safe_load_all(result.stdout) if each]


def the(manifests, kind, name=None):
    (found,) = (m for m in manifests if m["kind"] == kind and name in (None, m["metadata"]["name"]))
    return found


def config_text(manifests):
    return the(manifests, "ConfigMap")["data"]["config.toml"]


def permissions(manifests, account):
    """Each as (verb, group, resource, namespace, name)."""
    granted = set()
    for binding in (m for m in manifests if m["kind"].endswith("RoleBinding")):
        if [(s["namespace"], s["name"]) for s in binding["subjects"]] != [(NAMESPACE, account)]:
            continue
        namespace, role = binding["metadata"].get("namespace"), binding["roleRef"]
        beside = [m for m in manifests if m["metadata"].get("namespace") == namespace]
        granted |= {
            (verb, group, resource, namespace, name)
            for rule in the(beside, role["kind"], role["name"])["rules"]
            for verb in rule["verbs"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [None])
        }
    return granted


class Release:
    def __init__(self, rig):
        self._rig = rig
        self._admin = rig.control_plane.admin_kubeconfig()

    def install(self, values):
        self.helm("upgrade", "--install", "--create-namespace", RELEASE, CHART, values=values)
        return self

    def helm(self, *arguments, **options):
        result = helm(*arguments, kubeconfig=self._admin, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    @property
    def manifests(self):
        return [each for each in yaml.safe_load_all(self.helm("get", "manifest", RELEASE)) if each]

    def process(self, plural, name, changes=None, node=None, **options):
        """A `Product` with that workload's account and config, but on a loopback port."""
        pod = self._rig.api.get(plural, name, NAMESPACE)["spec"]["template"]["spec"]
        (mounted,) = (volume["configMap"] for volume in pod["volumes"] if "configMap" in volume)
        data = self._rig.api.get("configmaps", mounted["name"], NAMESPACE)["data"]
        config = tomllib.loads(data["config.toml"])
        del config["http"]["operator_listen"], config["agent"]["driver_root"]
        plane = self._rig.control_plane
        token = plane.token_for(NAMESPACE, pod["serviceAccountName"], node)
        kubeconfig = plane.kubeconfig(token=token)
        product = self._rig.product(config, kubeconfig=kubeconfig, **options)
        product.configure(changes or {})
        for file in data.keys() - {"config.toml"}:
            (product.folder / file).write_text(data[file])
        for source in pod["containers"][0].get("envFrom", ()):
            secret = self._rig.api.get("secrets", source["secretRef"]["name"], NAMESPACE)
            product.env |= {key: b64decode(value).decode() for key, value in secret["data"].items()}
        product.arguments = pod["containers"][0]["command"][1:]
        return product

    def start_controller(self, changes=None, **options):
        product = self.process("deployments", RELEASE, changes, **options)
        return product.start(*product.arguments).wait_ready()

    def agent(self, node):
        agent = self.process("daemonsets", AGENT, node=node, env={"NODE_NAME": node})
        agent.set_boot_id(self._rig.kubelet.machines[node].boot_id)
        return agent
