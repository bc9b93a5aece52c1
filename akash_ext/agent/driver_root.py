"""Finds NVML among the node's files: in the GPU Operator's driver container, or on the host."""

import os
import platform
from typing import NamedTuple

LIBRARY = "libnvidia-ml.so.1"
# The operator's root comes first, since a host may keep the files of a driver that it once had.
ROOTS = ("/run/nvidia/driver", "/")
_MULTIARCH = f"lib/{platform.machine()}-linux-gnu"
_FOLDERS = (
    f"usr/{_MULTIARCH}",
    # Debian's link to this folder leads through /etc/alternatives, which the chart does not mount.
    f"usr/{_MULTIARCH}/nvidia/current",
    "usr/lib64",
    "usr/lib",
    _MULTIARCH,
    "lib64",
)
_MAX_LINKS = 8


class Nvml(NamedTuple):
    root: str
    """One of `ROOTS`."""
    library: str
    """The path at which this process can open the library."""


def find_nvml(mounted_at: str) -> Nvml | None:
    """Searches the node's files under `mounted_at`. A driver can appear or go at any time."""
    for root in ROOTS:
        base = os.path.join(mounted_at, root.lstrip("/"))
        for folder in _FOLDERS:
            if library := _file_within(base, os.path.join(base, folder, LIBRARY)):
                return Nvml(root, library)
    return None


def _file_within(root: str, path: str) -> str | None:
    """Follows links to a file, taking absolute ones as relative to `root`."""
    for _ in range(_MAX_LINKS):
        try:
            target = os.readlink(path)
        except OSError:
            return path if os.path.isfile(path) else None
        folder = root if os.path.isabs(target) else os.path.dirname(path)
        path = os.path.join(folder, target.lstrip("/"))
    return None
