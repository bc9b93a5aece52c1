"""From a checkout to a fixed provider, and a stranger's plugins on top, as the docs have it."""

import json
import re
import secrets
import shlex
import subprocess
import tomllib
from base64 import b64decode

import pytest

from tests.deploy.chart import (
    ALL_ACTIONS,
    CHART,
    NAMESPACE,
    RELEASE,
    Release,
    config_text,
    helm,
    render,
    the,
)
from tests.examples.guides import EXAMPLES, ROOT, write_files_of
from tests.rig import eventually, free_port, objects, program
from tests.rig.web import Server


def test_the_readmes_five_commands_watch_first_and_then_allow_everything(rig, monkeypatch):
    section = (ROOT / "README.md").read_text().split("## Install")[1].split("\n## ")[0]
    commands = "".join(re.findall(r"(?s)```sh\n(.*?)```", section)).splitlines()
    programs = [re.match(r"(?:tag=\$\()?(\w+)", each)[1] for each in commands]
    assert programs == ["docker", "docker", "helm", "kubectl", "helm"]
    rig.add_node("node1", gpus=8)
    rig.start_provider()
    monkeypatch.chdir(ROOT)
    release, allowed = Release(rig), []
    for command in (commands[2], commands[4]):
        release.helm(*shlex.split(command.replace("$tag", "012345678901"))[1:])
        assert "akash-ext:012345678901" in json.dumps(release.manifests)
        allowed.append(tomllib.loads(config_text(release.manifests))["actions"]["allow"])
    assert allowed[0] == ["publish-event", "refresh-inventory"]
    assert sorted(allowed[1]) == sorted(ALL_ACTIONS)
    checked = release.start_controller().command(*commands[3].split(" -- ")[1].split()[1:])
    assert checked.returncode == 0
    assert re.search(r"^INFO .* \(agent-missing\)$", checked.stdout, re.MULTILINE)


def test_a_live_check_says_what_is_not_set_up_until_it_is(rig, webhook):
    for name in ("node1", "node2", "node3"):
        rig.add_node(name, gpus=8)
    rig.add_node("cpu1")
    provider = rig.start_provider()
    rules = {"plugins": {"reservation-release": {"deny": ["akash1spammer"]}}}

    def found():
        report = json.loads(rig.command("check", "--json", config=rules).stdout)
        return {each["code"]: (each["severity"], each["details"]) for each in report["findings"]}

    assert found() == {
        "agent-missing": ("info", {"nodes": ["node1", "node2", "node3"]}),
        "bid-screen-unused": ("info", {}),
        "nobody-to-notify": ("info", {}),
    }
    rig.start_agent("node1")
    product = rig.start_product(rules, env={"AKASH_EXT_NOTIFY_URLS": webhook.url})
    provider.order(cpu="0.1")
    partly = {"agent-missing": ("warning", {"nodes": ["node2", "node3"]})}
    eventually(found, equals=partly | {"bid-screen-unused": ("warning", {})})

    provider.price_script = lambda owner, order: product.request("POST", "/bid", json=order).ok
    provider.order(cpu="0.1")
    rig.start_agent("node2")
    rig.start_agent("node3")
    eventually(found, equals={})


def test_the_one_file_examples_reach_a_helm_install_and_the_secret_no_config_map(rig, tmp_path):
    token, degrees = secrets.token_hex(16), {"now": 60}

    def answer(exchange):
        if exchange.route == "/metrics":
            exchange.reply(b'DCGM_FI_DEV_GPU_TEMP{gpu="0"} %d\n' % degrees["now"])
        else:
            exchange.reply({"akash-network": {"usd": 2.5}}, 200 if token in exchange.route else 403)

    server = rig.enter(Server(answer))
    rig.add_node("node1", gpus=8)
    rig.add_node("node2", gpus=8)
    rig.start_provider()
    write_files_of("examples/README.md", tmp_path)
    tables = tomllib.loads((tmp_path / "one-file.toml").read_text())["plugins"]
    tables["heat"] |= {"url": f"http://{{address}}:{server.port}/metrics"}
    tables["heat"] |= {"for_seconds": 0, "every_seconds": 0.2}
    tables["night"] |= {"start": "00:00:00", "end": "23:59:59.999999"}
    values = {
        "config": {"actions": {"allow": ALL_ACTIONS}, "plugins": tables},
        "pluginFiles": {t["file"]: (EXAMPLES / t["file"]).read_text() for t in tables.values()},
        "controller": {"envFrom": [{"secretRef": {"name": "chain"}}]},
    }
    release = Release(rig).install(values)
    url = {"AKT_PRICE_URL": f"{server.url}/{token}"}
    rig.api.create(objects.manifest("Secret", "chain", NAMESPACE, stringData=url))
    product = release.start_controller()

    eventually(lambda: "akash_ext_income_akt_usd 2.5" in product.get("/metrics").text)

    degrees["now"] = 95
    eventually(lambda: "night: it is the quiet window" in product.get("/").text)
    assert not rig.is_cordoned("node1") and not rig.is_cordoned("node2")

    lease = rig.add_lease("llm", image="vllm/vllm-openai:v0.6.3")
    rig.kubelet.exit_container(rig.pod(lease), 137, "OOMKilled")
    (event,) = eventually(lambda: rig.lease_events(lease, "llm", reason="ContainerExited"))
    shown = json.loads(product.command("lease", str(lease.dseq), "--json").stdout)
    rows = [json.dumps(row) for row in (*shown["pods"], *shown["history"])]
    places = (event["note"], product.get("/").text, *rows)
    assert ["vLLM ran out of host memory" in each for each in places] == [True] * 4

    stored = json.dumps(rig.api.list("configmaps", NAMESPACE))
    assert token not in stored + product.output() + product.command("plugins").stdout


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"pluginFiles": {"config.toml": ""}}, "plain file name"),
        ({"pluginFiles": {"../x.py": ""}}, "plain file name"),
        ({"config": {"plugins": {"x": {"file": "x.py:X"}}}}, "x.py, which is not in pluginFiles"),
    ],
)
def test_the_chart_refuses_a_plugin_file_that_could_not_work(values, cause):
    assert cause in helm("template", RELEASE, CHART, values=values).stderr


def test_the_guides_plugin_reaches_the_chart_whole_and_a_change_rolls_the_pods(tmp_path):
    write_files_of("docs/writing-plugins.md", tmp_path)
    file, maps = tmp_path / "disk_watch.py", []
    for ending in ("", '\n\n  # "é" <{{ x }}>\t\r\n'):
        file.write_bytes(text := file.read_bytes() + ending.encode())
        options = (
            "-f",
            tmp_path / "values.yaml",
            "--set-file",
            rf"pluginFiles.disk_watch\.py={file}",
        )
        maps.append(the(render({}, *options), "ConfigMap"))
        assert maps[-1]["data"]["disk_watch.py"].encode() == text
    assert maps[0]["metadata"]["name"] != maps[1]["metadata"]["name"]


def test_one_command_puts_the_wrapper_before_the_price_script(rig, tmp_path):
    """A chart of one ConfigMap stands in for the provider's."""
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("apiVersion: v2\nname: provider\nversion: 11.0.0\n")
    shown = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: shown}\ndata: {{ toJson .Values }}"
    (tmp_path / "chart/templates/shown.yaml").write_text(shown)
    price, admin = tmp_path / "price.sh", rig.control_plane.admin_kubeconfig()
    env = {"PATH": f"{program('helm').parent}:/usr/bin:/bin", "KUBECONFIG": admin, "HOME": tmp_path}
    env |= {"PROVIDER_CHART": tmp_path / "chart"}

    def install(text):
        price.write_text(text)
        command = [ROOT / "scripts/install-bid-screen", price]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    assert "helm has no provider named akash-provider" in install("#!/bin/bash\n").stderr
    first = (
        "install",
        "akash-provider",
        tmp_path / "chart",
        "--create-namespace",
        "--set=kept=yes",
    )
    Release(rig).helm(*first, namespace="akash-services")
    assert "does not start with" in install("#!/usr/bin/env python3\n").stderr
    assert install("#!/bin/bash\necho 42\n").returncode == 0

    values = rig.api.get("configmaps", "shown", "akash-services")["data"]
    screened = b64decode(values["bidpricescript"]).decode()
    assert "has the wrapper in it" in install(screened).stderr
    nobody = {"PATH": "/usr/bin:/bin", "AKASH_EXT_URL": f"http://127.0.0.1:{free_port()}"}
    priced = subprocess.run(["bash", price], env=nobody, input=b"{}", capture_output=True)
    assert (values["kept"], priced.stdout) == ("yes", b"42\n")


def test_actionlint_passes_the_release_workflow():
    command = [program("actionlint"), ROOT / ".github/workflows/release.yml"]
    linted = subprocess.run(command, capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")
