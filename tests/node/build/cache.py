"""Build results in the rig's cache folder, each named by a hash of all that it is made from."""

import fcntl
import hashlib
import inspect
import shutil
import sys
import time
from pathlib import Path

from tests.rig.programs import CACHE

FOLDER = CACHE / "node"


def cached(name, build, *inputs):
    """The folder that `build(folder)` has filled. Only the latest of each name is kept.

    It is built anew when the source of `build` or an input changes. An input is a value, or a
    path that stands for its content. For another cached folder, give its `name`.
    """
    folder = FOLDER / f"{name}-{_digest(inspect.getsource(build), *inputs)}"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            for stale in FOLDER.glob(f"{name}-*"):
                shutil.rmtree(stale)
            folder.mkdir()
            print(f"Building {folder}", file=sys.stderr)
            started = time.monotonic()
            build(folder)
            (folder / ".complete").touch()
            print(f"Built {name} in {time.monotonic() - started:.0f} s", file=sys.stderr)
    return folder


def _digest(*inputs):
    parts = [_contents(each) if isinstance(each, Path) else each for each in inputs]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _contents(path):
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [
        (str(file.relative_to(path)), hashlib.sha256(file.read_bytes()).hexdigest())
        for file in files
        if file.is_file() and "__pycache__" not in file.parts
    ]
