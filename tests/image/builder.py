"""Builds and runs images with buildah, in a store of its own and with no daemon."""

import os
import shlex
import subprocess

_BASE_PACKAGES = ("python3", "python3-venv", "python3-pip", "ca-certificates")
# Tests move HOME. The build finds its packages as this machine does.
_ENV = dict(os.environ)


class Builder:
    def __init__(self, folder):
        self.folder = folder
        store = ("--root", folder / "store", "--runroot", folder / "run")
        self._buildah = ("buildah", "--storage-driver", "vfs", *map(str, store))

    def buildah(self, *arguments):
        command = [*self._buildah, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=_ENV)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def make_base(self, *extra_packages):
        """Debian's Python, for where no image can be pulled."""
        tar = self.folder / "base.tar"
        packages = ",".join((*_BASE_PACKAGES, *extra_packages))
        options = ("--variant=minbase", f"--include={packages}")
        subprocess.run(["mmdebstrap", *options, "bookworm", tar], check=True, env=_ENV)
        self.from_files("base", tar, "--env", "PATH=/usr/local/bin:/usr/bin:/bin")
        tar.unlink()
        return "localhost/base"

    def from_files(self, name, files, *config, base="scratch"):
        """An image of a folder or a tar file. `config` are options of `buildah config`."""
        container = self.buildah("from", base)
        self.buildah("add", container, files, "/")
        self.buildah("config", *config, container)
        self.buildah("commit", "--rm", container, name)

    def build(self, name, dockerfile, context, **arguments):
        options = ["--isolation", "chroot", "--volume", "/etc/ssl/certs:/etc/ssl/certs:ro"]
        options += [f"--build-arg={key}={value}" for key, value in arguments.items()]
        self.buildah("build", *options, "--file", dockerfile, "--tag", name, context)

    def container(self, name):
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
