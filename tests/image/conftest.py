"""The image, built by buildah into a store of the test's own, and run in a chroot."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.image.builder import Builder
from tests.project.sources import ROOT

_BASE = os.environ.get("BASE")


@pytest.fixture(scope="session")
def image():
    for tool in ("buildah", *(() if _BASE else ("mmdebstrap",))):
        if not shutil.which(tool):
            pytest.exit(f"{tool} is not on PATH. Debian's package has the same name.", 2)
    with tempfile.TemporaryDirectory(prefix="image-") as folder:
        yield Builder(Path(folder))


@pytest.fixture(scope="session")
def container(image):
    image.build("akash-ext", ROOT / "deploy/Dockerfile", ROOT, BASE=_BASE or image.make_base())
    return image.container("akash-ext")
