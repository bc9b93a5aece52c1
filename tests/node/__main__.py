"""Fetches and builds all that the tests need, then runs pytest where there is no route out."""

import os
import sys

from tests.node import network
from tests.node.build import disk, images
from tests.rig import namespaces, program

if __name__ == "__main__":
    for name in ("etcd", "helm", "kubectl"):
        program(name)
    disk.disk()
    images.product()
    command = namespaces.command(f"{network.__name__}.set_up", "pytest", *sys.argv[1:])
    os.execvp(command[0], command)
