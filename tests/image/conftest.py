"""The image, built by buildah into a store of the test's own, and run in a chroot."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.project.sources import ROOT

_BASE_PACKAGES = "python3,python3-venv,python3-pip,ca-certificates"
# Tests move HOME. The build finds its packages as this machine does.
_ENV = dict(os.environ)


class Image:
    def __init__(self, folder):
        self.folder = folder
        store = ("--root", folder / "store", "--runroot", folder / "run")
        self._buildah = ("buildah", "--storage-driver", "vfs", *map(str, store))

    def buildah(self, *arguments):
        command = [*self._buildah, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=_ENV)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def make_base(self):
        """Debian's Python, for where no image can be pulled."""
        tar = self.folder / "base.tar"
        options = ("--variant=minbase", f"--include={_BASE_PACKAGES}")
        subprocess.run(["mmdebstrap", *options, "bookworm", tar], check=True, env=_ENV)
        container = self.buildah("from", "scratch")
        self.buildah("add", container, tar, "/")
        self.buildah("config", "--env", "PATH=/usr/local/bin:/usr/bin:/bin", container)
        self.buildah("commit", "--rm", container, "base")
        return "localhost/base"

    def build(self, name, dockerfile, context, **arguments):
        """Gives a container of it."""
        options = ["--isolation", "chroot", "--volume", "/etc/ssl/certs:/etc/ssl/certs:ro"]
        options += [f"--build-arg={key}={value}" for key, value in arguments.items()]
        self.buildah("build", *options, "--file", dockerfile, "--tag", name, context)
        return self.buildah("from", f"localhost/{name}")

    def run(self, container, *command):
        return self.buildah("run", "--isolation", "chroot", container, *command)

    def launcher(self, container, shared):
        """A program that is the image's `akash-ext`, as its user and with only `shared` to read."""
        options = ("--isolation", "chroot", "--volume", f"{shared}:{shared}:ro")
        command = shlex.join([*self._buildah, "run", *options])
        script = self.folder / f"akash-ext-in-{container}"
        script.write_text(f'#!/bin/sh\nexec {command} {container} akash-ext "$@"\n')
        script.chmod(0o755)
        return script


@pytest.fixture(scope="session")
def image():
    for tool in ("buildah", *(() if "BASE" in _ENV else ("mmdebstrap",))):
        if not shutil.which(tool):
            pytest.exit(f"{tool} is not on PATH. Debian's package has the same name.", 2)
    with tempfile.TemporaryDirectory(prefix="image-") as folder:
        yield Image(Path(folder))


@pytest.fixture(scope="session")
def container(image):
    base = _ENV.get("BASE") or image.make_base()
    return image.build("akash-ext", ROOT / "deploy/Dockerfile", ROOT, BASE=base)
