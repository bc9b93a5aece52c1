"""Runs a Python module in network and mount namespaces of its own, with only loopback in them."""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path

_MARK = Path("/run/akash-ext-confined")


def is_confined():
    return _MARK.exists()


def command(set_up, module, *arguments):
    """The command that enters new namespaces, calls `set_up()` there, and then runs the module.

    `set_up` is the function's dotted name, since another process has to import it.
    """
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    inside = [sys.executable, "-c", f"import {__name__} as it; it._enter()"]
    return ["unshare", "--net", "--mount", *as_root, *inside, set_up, module, *arguments]


def ip(*arguments):
    subprocess.run(["ip", *map(str, arguments)], check=True)


def _enter():
    set_up, *module_and_arguments = sys.argv[1:]
    ip("link", "set", "lo", "up")
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    pkgutil.resolve_name(set_up)()
    _MARK.touch()
    os.execv(sys.executable, [sys.executable, "-m", *module_and_arguments])
