"""Installed outside the checkout, it is whole and holds nothing else."""

import json
import tomllib
import zipfile

import pytest

from tests.sources.files.inputs import KERNEL_LOG, PODS_YAML, STATUS

from .guides import ROOT

FOLDERS = sorted(path.parent.name for path in ROOT.glob("plugins/*/__init__.py"))


def test_the_folders_in_plugins_agree_with_both_lists():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    points = project["project"]["entry-points"]["akash_ext"]
    assert sorted(packages) == ["akash_ext", *(f"plugins/{folder}" for folder in FOLDERS)]
    assert sorted(target.partition(":")[0] for target in points.values()) == FOLDERS
    assert sorted(f"akash_ext_{name.replace('-', '_')}" for name in points) == FOLDERS


def test_the_wheel_holds_every_file_of_the_typed_packages_and_no_other(wheel, source):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = [*source.glob("akash_ext/**/*.*"), *source.glob("plugins/*/**/*.*")]
    assert names == {str(path.relative_to(source)).removeprefix("plugins/") for path in files}
    assert names >= {f"{package}/py.typed" for package in ("akash_ext", *FOLDERS)}


@pytest.mark.parametrize("install", ["fresh", "from_git"])
def test_demo_and_check_work(install, fresh, from_git):
    environment = {"fresh": fresh, "from_git": from_git}[install]
    where = environment.run("python", "-c", "import akash_ext; print(akash_ext.__file__)")
    assert where.startswith(str(environment.packages))
    assert not (environment.packages / "plugins").exists()

    assert "cordon node1" in environment.run("akash-ext", "demo")
    files = KERNEL_LOG + STATUS + PODS_YAML
    report = json.loads(environment.run("akash-ext", "check", "--json", "-", input=files, status=1))
    codes = {finding["code"] for finding in report["findings"]}
    assert codes >= {"gpu-fault", "count-impossible"}
    assert "plugin-failed" not in codes
    assert "no kubeconfig" in environment.run("akash-ext", "check", status=3)
