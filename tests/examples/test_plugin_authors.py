"""The example plugin and the guide's, installed as a stranger's would be."""

import json
import os
import re
import sys

from tests.rig import consistently, eventually
from tests.sources.files.inputs import XID_79, listed, node

from .conftest import run
from .guides import EXAMPLES, write_files_of

POWER_CYCLE = EXAMPLES / "akash-ext-power-cycle"
PYTEST = (sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider")


def described(environment, name, *options, status=0):
    listing = environment.run("akash-ext", "plugins", "--json", *options, status=status)
    return next(row for row in json.loads(listing)["plugins"] if row["name"] == name)


def test_the_examples_own_tests_pass():
    assert " passed" in run(*PYTEST, POWER_CYCLE, env=os.environ | {"PYTHONPATH": str(POWER_CYCLE)})


def test_the_example_is_off_until_its_table_enables_it(fresh, tmp_path):
    assert described(fresh, "power-cycle")["state"] == "disabled"
    write_files_of("examples/README.md", tmp_path)
    assert described(fresh, "power-cycle", "--config", tmp_path / "config.toml") == {
        "name": "power-cycle",
        "version": "1.0.0",
        "built_in": False,
        "state": "enabled",
        "error": None,
        "hooks": ["gpu_health"],
        "settings": {"command": "(hidden)", "xids": [79], "wait_seconds": 300},
        "sources": [],
        "actions": [{"name": "power-cycle/run", "allowed": True}],
    }


def test_the_examples_action_runs_behind_the_guard(fresh, rig, tmp_path, monkeypatch):
    rig.add_node("node1", gpus=8)
    rig.add_node("node2", gpus=8)
    agent = rig.start_agent("node1")
    monkeypatch.setattr("tests.rig.product.EXECUTABLE", fresh.bin / "akash-ext")
    table = {"enabled": True, "command": ["touch", f"{tmp_path}/{{node}}"], "wait_seconds": 0}
    config = {"actions": {"allow": ["cordon"]}, "plugins": {"power-cycle": table}}
    product = rig.start_product(config)

    agent.write_kernel_log(XID_79.strip())

    product.wait_for_finding("power-cycle-due", node="node1")
    eventually(lambda: "power-cycle/run is not in actions.allow" in product.output())
    consistently(lambda: not (tmp_path / "node1").exists(), 0.5)

    product.stop()
    product.configure({"actions": {"allow": ["cordon", "power-cycle/run"]}})
    product.start()
    eventually((tmp_path / "node1").exists)


def test_the_guide_and_the_examples_import_only_akash_ext_and_the_standard_library(tmp_path):
    write_files_of("docs/writing-plugins.md", tmp_path)
    files = (*tmp_path.glob("*.py"), *EXAMPLES.glob("*.py"), *POWER_CYCLE.glob("akash*/*.py"))
    imported = {n for f in files for n in re.findall(r"(?m)^(?:from|import) (\S+)", f.read_text())}
    others = {name for name in imported if name.split(".")[0] not in sys.stdlib_module_names}
    assert others == {"akash_ext", "akash_ext.testing", "disk_watch"}


def test_the_guide_can_be_followed(fresh, tmp_path):
    assert len(write_files_of("docs/writing-plugins.md", tmp_path)) == 5
    assert "1 passed" in run(*PYTEST, cwd=tmp_path)

    config = ("--config", tmp_path / "config.toml")
    assert described(fresh, "disk-watch", *config)["settings"] == {"confirm_seconds": 300}
    full = node("node1")
    full["status"]["conditions"].append({"type": "DiskPressure", "status": "True"})
    report = fresh.run("akash-ext", "check", *config, "-", input=listed(full), status=1)
    assert "WARNING disk-pressure on node1" in report
