"""Real programs for tests, installed from conda-forge into the user's cache on first use.

    program("kube-apiserver")  ->  ~/.cache/akash-ext-tests/<package set>/bin/kube-apiserver

Also: etcd, kube-scheduler, kube-controller-manager, kubelet, kubectl, helm, prometheus, node, npm,
actionlint, and as python3 the newest Python.
"""

import asyncio
import fcntl
import functools
import os
import re
import shutil
from pathlib import Path

CONTROL_PLANE = ("kubernetes-server=1.34.3", "etcd=3.4.16")
NODE = ("nodejs=22.22.3",)
PACKAGES = {
    "etcd": CONTROL_PLANE,
    "kube-apiserver": CONTROL_PLANE,
    "kube-scheduler": CONTROL_PLANE,
    "kube-controller-manager": CONTROL_PLANE,
    "kubelet": CONTROL_PLANE,
    "kubectl": ("kubernetes-client=1.34.3",),
    "helm": ("kubernetes-helm=3.19.0",),
    "prometheus": ("prometheus=2.34.0",),
    "actionlint": ("actionlint=1.7.12",),
    "python3": ("python 3.15.* *_cp315",),
    "node": NODE,
    "npm": NODE,
}

# Read at import, because every test runs with HOME pointing at an empty folder.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "akash-ext-tests"


class ProgramUnavailableError(Exception):
    """The program could not be installed. Under pytest, this skips the test."""


def program(name):
    """The path of a program in PACKAGES."""
    prefix = _installed(PACKAGES[name])
    if isinstance(prefix, Exception):
        raise ProgramUnavailableError(f"cannot install {name} from conda-forge: {prefix}")
    return prefix / "bin" / name


@functools.cache
def _installed(specs):
    """The prefix that holds these packages, or the error, so that a failure is waited for once."""
    prefix = CACHE / re.sub(r"[^\w.-]+", "-", "_".join(specs))
    complete = prefix / ".complete"
    try:
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(specs, prefix))
                complete.touch()
    except Exception as error:  # rattler's errors share no base class
        return error
    return prefix


async def _install(specs, prefix):
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        list(specs),
        gateway=rattler.Gateway(cache_dir=CACHE / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=CACHE / "packages", show_progress=False)
