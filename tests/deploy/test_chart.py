"""What the chart renders. test_installed.py puts it on a cluster."""

import re
import shutil
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from akash_ext import Config, Host, load_config
from akash_ext.api.findings import BUILT_IN_ACTIONS
from akash_ext.config_reader import config_from
from akash_ext.daemon import needed_permissions
from tests.deploy.chart import (
    AGENT,
    ALL_ACTIONS,
    CHART,
    NAMESPACE,
    RELEASE,
    config_text,
    helm,
    permissions,
    render,
    the,
)

TENANTS = {"tenant": {"enabled": True, "tlsSecretName": "tls"}}


def pod_of(manifests, kind):
    return the(manifests, kind)["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"actions": {"allow": None}},
        {"actions": {"allow": []}, "provider": {"follow_log": False}},
        *({"actions": {"allow": [action]}} for action in BUILT_IN_ACTIONS),
        {"actions": {"allow": ALL_ACTIONS}, "provider": {"namespace": "p", "name": "mine"}},
    ],
    ids=str,
)
def test_it_grants_exactly_the_permissions_that_the_code_asks_for(config):
    manifests = render({"config": config})

    loaded = config_from(tomllib.loads(config_text(manifests)), "the chart")
    assert permissions(manifests, RELEASE) == {
        (
            permission.verb,
            permission.kind.group,
            "/".join(filter(None, (permission.kind.plural, permission.subresource))),
            permission.namespace,
            permission.name,
        )
        for permission in needed_permissions(loaded)
    }


def test_its_defaults_and_version_are_the_products():
    manifests = render({})
    loaded = config_from(tomllib.loads(config_text(manifests)), "the chart")

    assert loaded.actions == Config().actions
    assert loaded.state.namespace == NAMESPACE
    assert pod_of(manifests, "Deployment")["containers"][0]["image"].endswith(version("akash-ext"))
    assert set(ALL_ACTIONS) == set(BUILT_IN_ACTIONS) - {"reboot-node"}


def pod_templates(manifests):
    return [the(manifests, kind)["spec"]["template"] for kind in ("Deployment", "DaemonSet")]


def images(template):
    return [each["image"] for each in template["spec"]["containers"]]


@pytest.mark.parametrize(
    ("tag", "rolls"), [("", True), (7, True), (f"0.2.0@sha256:{'a' * 64}", False)]
)
def test_every_upgrade_rolls_the_pods_unless_the_image_has_a_digest(tag, rolls):
    manifests = render({"image": {"repository": "registry.invalid/a", "tag": tag}})

    for template in pod_templates(manifests):
        assert images(template) == [f"registry.invalid/a:{tag or version('akash-ext')}"]
        revision = template["metadata"]["annotations"].get("akash-ext.io/revision")
        assert revision == ("1" if rolls else None)


def test_the_values_of_0_1_0_pull_the_new_image(tmp_path):
    """`helm upgrade --reuse-values` puts the old chart's defaults in place of the new chart's."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(Path(__file__).with_name("values_0.1.0.yaml"), chart / "values.yaml")
    result = helm("template", RELEASE, chart, values={})
    assert result.returncode == 0, result.stderr

    controller, agent = pod_templates(list(filter(None, yaml.safe_load_all(result.stdout))))
    name = f"registry.invalid/akash-ext:{version('akash-ext')}"
    for template in (controller, agent):
        assert images(template) == [name]
        assert template["metadata"]["annotations"]["akash-ext.io/revision"] == "1"
    assert controller["metadata"]["annotations"]["prometheus.io/port"] == "8470"


def test_values_reach_config_toml_with_their_types(tmp_path):
    config = {
        "actions": {"allow": ["cordon"], "deletes_per_minute": 1_000_000, "cordon_share": 0.25},
        "provider": {"follow_log": False, "poll_seconds": 2},
        "plugins": {"inventory-gate": {"expected_gpus": {"gpu-1.example.com": 8}}},
    }
    (tmp_path / "config.toml").write_text(config_text(render({"config": config})))
    loaded = load_config(tmp_path / "config.toml")
    Host(loaded)

    assert (loaded.actions.deletes_per_minute, loaded.actions.cordon_share) == (1_000_000, 0.25)
    assert loaded.plugins == config["plugins"]

    odd = {"text": 'a "b" \\ <c>\n é 🙂', "list": [{"x y": [1, 2.5]}, {}], "none": {}, "i": -3}
    rendered = tomllib.loads(config_text(render({"config": {"plugins": {"odd": odd}}})))
    assert repr(sorted(rendered["plugins"]["odd"].items())) == repr(sorted(odd.items()))


def test_an_empty_list_on_the_command_line_allows_nothing():
    manifests = render({}, "--set", "config.actions.allow={}")

    assert tomllib.loads(config_text(manifests))["actions"]["allow"] == []


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {}}, "image.repository is required"),
        ({"config": {"actions": {"allow": ["cordons"]}}}, 'unknown action "cordons"'),
        ({"config": {"provider": {"namespace": NAMESPACE}}}, "a namespace of its own"),
        ({"config": {"state": {"namespace": "other"}}}, "state.namespace is the chart's"),
        ({"config": {"http": {"tenant_listen": ":1"}}}, "tenant_listen is the chart's"),
        ({"config": {"plugins": {"notify": {"urls": ["x"]}}}}, "use notify.secretName"),
        ({"tenant": {"enabled": True}}, "needs tenant.tlsSecretName"),
        ({"agent": {"nodeSelector": {"nvidia.com/gpu.present": "true"}}}, "loses the label"),
        ({"actions": {"allow": []}}, "'actions' not allowed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_the_values_is_refused_with_its_cause(values, cause):
    result = helm("template", RELEASE, CHART, values=values)

    assert result.returncode != 0
    assert cause in result.stderr


def test_secrets_reach_the_controller_alone():
    manifests = render(TENANTS | {"notify": {"secretName": "alerts"}})
    controller = pod_of(manifests, "Deployment")
    (container,) = controller["containers"]
    http = config_from(tomllib.loads(config_text(manifests)), "the chart").http

    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert http.tenant_key_file == f"{mounts['tls']}/tls.key"
    assert http.tenant_listen.endswith(f":{container['ports'][1]['containerPort']}")
    source = {"secretKeyRef": {"name": "alerts", "key": "urls"}}
    assert {"name": "AKASH_EXT_NOTIFY_URLS", "valueFrom": source} in container["env"]
    assert "secret" not in yaml.dump(pod_of(manifests, "DaemonSet"))
    assert container["securityContext"]["readOnlyRootFilesystem"]


def test_the_network_policy_admits_the_price_script_and_tenants():
    operator, tenant = the(render(TENANTS), "NetworkPolicy", RELEASE)["spec"]["ingress"]

    assert operator["ports"] == [{"port": 8470}]
    assert operator["from"][0] == {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "akash-services"}},
        "podSelector": {"matchLabels": {"app": "akash-provider"}},
    }
    assert tenant == {"ports": [{"port": 8471}]}


@pytest.mark.parametrize(
    ("log", "mounted", "privileged"),
    [(None, "/dev/kmsg", True), ("/var/log/kern.log", "/var/log", None)],
)
def test_the_agent_gets_only_what_its_readers_need(log, mounted, privileged):
    manifests = render({"config": {"agent": {"kernel_log": log}}})
    pod = pod_of(manifests, "DaemonSet")
    (container,) = pod["containers"]

    paths = [volume["hostPath"]["path"] for volume in pod["volumes"] if "hostPath" in volume]
    driver = ["/usr", "/run/nvidia"] if privileged else []
    assert paths == [mounted, Config().agent.kubelet_checkpoint.rpartition("/")[0], *driver]
    assert all(mount["readOnly"] for mount in container["volumeMounts"])
    assert container["securityContext"].get("privileged") == privileged
    assert permissions(manifests, AGENT) == {
        (verb, "coordination.k8s.io", "leases", NAMESPACE, None)
        for verb in ("get", "create", "patch")
    }


@pytest.mark.parametrize(
    ("values", "is_mounted"),
    [
        ({}, True),
        ({"config": {"agent": {"probe": "off"}}}, False),
        ({"config": {"agent": {"kernel_log": "/a/b"}}, "agent": {"runtimeClassName": "x"}}, True),
    ],
)
def test_both_driver_roots_are_mounted_where_the_agent_looks(values, is_mounted):
    manifests = render(values)
    pod, root = (
        pod_of(manifests, "DaemonSet"),
        tomllib.loads(config_text(manifests))["agent"]["driver_root"],
    )
    on_host = {each["name"]: each.get("hostPath") for each in pod["volumes"]}
    mounted = [
        (mount["mountPath"], on_host[mount["name"]], mount.get("mountPropagation"))
        for mount in pod["containers"][0]["volumeMounts"]
        if mount["mountPath"].startswith(root)
    ]

    operator = {"path": "/run/nvidia", "type": "DirectoryOrCreate"}
    both = [
        (f"{root}/usr", {"path": "/usr"}, None),
        (f"{root}/run/nvidia", operator, "HostToContainer"),
    ]
    assert mounted == (both if is_mounted else [])


def test_each_example_in_the_guide_renders_a_config_that_loads():
    guide = (CHART.parents[1] / "docs/install.md").read_text()
    examples = re.findall(r"```yaml\n(?!apiVersion)(.*?)```", guide, re.DOTALL)

    assert len(examples) >= 5
    for example in examples:
        Host(config_from(tomllib.loads(config_text(render(yaml.safe_load(example)))), example))


@pytest.mark.parametrize("runtime_class", ["", "nvidia"])
def test_an_agent_that_probes_asks_for_the_cards_by_a_mount_too(runtime_class):
    manifests = render({"agent": {"runtimeClassName": runtime_class}})
    pod = the(manifests, "DaemonSet")["spec"]["template"]["spec"]
    on_host = {each["name"]: each.get("hostPath", {}).get("path") for each in pod["volumes"]}
    mounted = {m["mountPath"]: on_host[m["name"]] for m in pod["containers"][0]["volumeMounts"]}

    source = mounted.get("/var/run/nvidia-container-devices/all")
    assert source == ("/dev/null" if runtime_class else None)
