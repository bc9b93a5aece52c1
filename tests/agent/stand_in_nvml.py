"""Installs the stand-in for NVML, stand_in_nvml.c, into a test's own driver root."""

import functools
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.rig.programs import ProgramUnavailableError

LIBRARY = "libnvidia-ml.so.1"
HOST = f"usr/lib/{platform.machine()}-linux-gnu"
OPERATOR = f"run/nvidia/driver/{HOST}"


def install(folder, *, old_driver=False, **plan):
    """Lays the library out as NVIDIA's packages do, and returns its file."""
    folder.mkdir(parents=True, exist_ok=True)
    write_plan(folder, **plan)
    if not (file := folder / "libnvidia-ml.so.570.86.15").exists():
        file.write_bytes(_compiled(old_driver))
        (folder / LIBRARY).symlink_to(file.name)
    return file


def write_plan(folder, cards=(), **of_node):
    values = {"count": len(cards), **of_node}
    values |= {f"{n}.{name}": value for n, card in enumerate(cards) for name, value in card.items()}
    (draft := folder / "draft").write_text("".join(f"{k} {v}\n" for k, v in values.items()))
    draft.replace(folder / "plan")


@functools.cache
def _compiled(old_driver):
    if not shutil.which("cc"):
        raise ProgramUnavailableError("the stand-in for NVML needs a C compiler, cc")
    with tempfile.TemporaryDirectory() as folder:
        options = ["-w", "-shared", "-fPIC", f"-Wl,-soname,{LIBRARY}", "-o", f"{folder}/library"]
        options += ["-DOLD_DRIVER"] if old_driver else []
        subprocess.run(["cc", *options, Path(__file__).with_suffix(".c"), "-ldl"], check=True)
        return Path(folder, "library").read_bytes()
