"""Upstream's releases in the folder `AKASH_EXT_REAL`."""

import dataclasses
import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

FILES = {
    "provider-services": "the program of a release of akash-network/provider",
    "crd.yaml": "pkg/apis/akash.network/crd.yaml of the same release",
    "akash": "the program of the akash-network/node release that its go.mod names",
}


class ReleaseError(Exception):
    """What is missing, and where to put it."""


@dataclasses.dataclass(frozen=True)
class Release:
    folder: Path
    version: str

    def since(self, version):
        return _number(self.version) >= _number(version)


@functools.cache
def releases():
    """Oldest first. The folder holds one release, or one in each of its subfolders."""
    if not (named := os.environ.get("AKASH_EXT_REAL")):
        raise ReleaseError(f"AKASH_EXT_REAL is not set. Name a folder with:{_listed(FILES)}")
    top = Path(named).resolve()
    folders = [each for each in (top, *top.glob("*/")) if any((each / f).is_file() for f in FILES)]
    return sorted(map(_release, folders or [top]), key=lambda release: _number(release.version))


def _release(folder):
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise ReleaseError(f"{folder} lacks:{_listed(missing)}")
    for name in ("provider-services", "akash"):
        if not os.access(folder / name, os.X_OK):
            raise ReleaseError(f"{folder / name} is not executable. Run chmod +x on it.")
    # The program makes a folder in its home, even for this.
    command = [folder / "provider-services", "version"]
    with tempfile.TemporaryDirectory() as home:
        said = subprocess.run(command, env={"HOME": home}, capture_output=True, text=True)
    if not (version := re.search(r"\d+\.\d+\.\d+", said.stdout + said.stderr)):
        raise ReleaseError(f"{command[0]} does not say its version: {said.stderr.strip()[-300:]}")
    return Release(folder, version[0])


def _listed(names):
    return "".join(f"\n  {name}: {FILES[name]}" for name in names)


def _number(version):
    return tuple(map(int, version.split(".")))
