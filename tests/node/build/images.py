"""The images that the guest runs, as OCI archives for `ctr import`.

Importing is slow under emulation. So deploy/Dockerfile is built only when it or the dependencies
change, and is imported into the cached disk. A run imports one small layer with the source.
"""

import inspect
import shutil
import tarfile
import tempfile
import tomllib
from pathlib import Path

from tests.image.builder import Builder
from tests.node.build import debian
from tests.node.build.cache import cached
from tests.node.build.debian import FILES
from tests.project.sources import ROOT

PRODUCT, TAG = "localhost/akash-ext", "source"
BUSYBOX = "localhost/busybox:1"
DEVICE_PLUGIN = "localhost/device-plugin:1"
_PAUSE = "localhost/pause:1"
_DEPENDENCIES = "localhost/dependencies:1"


def lasting():
    """An archive of all but the product's present source."""
    tools = debian.tools()

    def build(folder):
        builder = Builder(folder)
        base = builder.make_base("python3-grpcio")
        builder.build(_DEPENDENCIES, ROOT / "deploy/Dockerfile", ROOT, BASE=base)
        plugin = ("--cmd", "python3 /device_plugin.py")
        builder.from_files(DEVICE_PLUGIN, FILES / "device-plugin", *plugin, base=base)
        with tempfile.TemporaryDirectory() as files:
            shutil.copytree(tools / "bin", Path(files, "bin"), symlinks=True)
            builder.from_files(BUSYBOX, files, "--env", "PATH=/bin")
            builder.from_files(_PAUSE, files, "--cmd", "/bin/sleep 1000000")
        _export(builder, (_DEPENDENCIES, DEVICE_PLUGIN, BUSYBOX, _PAUSE), folder / "images.tar")

    recipe = (ROOT / "deploy/Dockerfile", ROOT / ".dockerignore", _dependencies())
    inputs = (*recipe, FILES / "device-plugin", inspect.getsource(Builder), tools.name)
    return cached("images", build, *inputs) / "images.tar"


def product():
    """An archive of the product's image, without the layers that `lasting` has."""
    older = lasting()
    name = f"{PRODUCT}:{TAG}"

    def build(folder):
        builder = Builder(older.parent)
        builder.build(name, FILES / "source.Dockerfile", ROOT, IMAGE=_DEPENDENCIES)
        with tarfile.open(older) as archive:
            imported = {each for each in archive.getnames() if each.startswith("./blobs/sha256/")}
        _export(builder, [name], folder / "product.tar", without=imported)
        builder.buildah("rmi", name)

    source = (ROOT / "akash_ext", ROOT / "plugins", ROOT / "pyproject.toml")
    inputs = (*source, FILES / "source.Dockerfile", name, older.parent.name)
    return cached("product", build, *inputs) / "product.tar"


def _dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    return project["dependencies"], extras["notify"], extras["nvml"]


def _export(builder, names, path, without=()):
    with tempfile.TemporaryDirectory() as layout, tarfile.open(path, "w") as archive:
        for name in names:
            builder.buildah("push", "--disable-compression", name, f"oci:{layout}:{name}")
        archive.add(layout, ".", filter=lambda entry: None if entry.name in without else entry)
