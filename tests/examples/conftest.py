"""One wheel, built from a copy of the checkout, and one fresh environment that has it."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from .guides import EXAMPLES, ROOT

UNBUILT = shutil.ignore_patterns("__pycache__")


def run(*command, status=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=500, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


class Environment:
    """A virtual environment that cannot see the checkout."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.bin = folder, folder / "bin"
        [self.packages] = folder.glob("lib/python*/site-packages")
        # Tests move HOME, and with it pip's own settings.
        self._pip_env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}

    def pip(self, *arguments):
        python = self.bin / "python"
        run(sys.executable, "-m", "pip", "--python", python, *arguments, env=self._pip_env)

    def run(self, program, *arguments, cwd=None, **options):
        # Bytecode is written on first use, since nothing was compiled on installing.
        env = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        return run(self.bin / program, *arguments, cwd=cwd or self.folder, env=env, **options)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """The working tree as a git repository, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("akash_ext", "plugins", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=UNBUILT)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *step, cwd=folder, env=env)
    return folder


@pytest.fixture(scope="session")
def builder(tmp_path_factory):
    """It has the build backend, which spares every build an isolated environment of its own."""
    environment = Environment(tmp_path_factory.mktemp("builder"))
    environment.pip("install", "--no-compile", "hatchling")
    return environment


@pytest.fixture(scope="session")
def build(builder, tmp_path_factory):
    def build(project):
        folder = tmp_path_factory.mktemp("wheel")
        builder.pip("wheel", "--no-deps", "--no-build-isolation", "-w", folder, project)
        [wheel] = folder.iterdir()
        return wheel

    return build


@pytest.fixture(scope="session")
def wheel(build, source):
    return build(source)


@pytest.fixture(scope="session")
def fresh(wheel, build, tmp_path_factory):
    """akash-ext with the dependencies that it declares, and the example plugin."""
    environment = Environment(tmp_path_factory.mktemp("fresh"))
    environment.pip("install", "--no-compile", wheel, build(EXAMPLES / "akash-ext-power-cycle"))
    return environment


@pytest.fixture(scope="session")
def from_git(source, builder, fresh, tmp_path_factory):
    """Its own akash-ext comes first on the path; the libraries are borrowed."""
    environment = Environment(tmp_path_factory.mktemp("from-git"))
    borrowed = environment.packages / "borrowed.pth"
    borrowed.write_text(f"{builder.packages}\n")
    environment.pip("install", "--no-deps", "--no-build-isolation", f"git+file://{source}")
    borrowed.write_text(f"{fresh.packages}\n")
    return environment
