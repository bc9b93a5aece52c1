"""Runs a Python module in network and mount namespaces of its own.

    python -m tests.real.confinement pytest tests/real

Upstream's operators bind every interface, and its programs know addresses on the internet. In
here there is only loopback. The namespaces also let the run have what a pod has: cluster names in
/etc/hosts, a pod network, and a service account under /var/run.
"""

import ipaddress
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.real.releases import ReleaseError, releases
from tests.rig import namespaces, program
from tests.rig.programs import ProgramUnavailableError
from tests.web.tenant import js_client

POD_NETWORK = ipaddress.ip_network("10.244.0.0/16")
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PUBLIC_HOST = "provider.test"
_SERVICES = ("akash-provider", "operator-inventory")
_HOSTS = (
    "localhost",
    PUBLIC_HOST,
    *(f"{name}.akash-services.svc{end}" for name in _SERVICES for end in ("", ".cluster.local")),
)


def confined(module, *arguments):
    """The command that runs a module confined. What it needs is downloaded first."""
    releases()
    for tool, package in (("unshare", "util-linux"), ("ip", "iproute2"), ("curl", "curl")):
        if not shutil.which(tool):
            raise ReleaseError(f"{tool} is not on PATH. Install {package}.")
    for name in ("etcd", "helm", "node"):
        program(name)
    js_client.install()
    return namespaces.command(f"{__spec__.name}.set_up", module, *arguments)


def set_up():
    namespaces.ip("route", "add", "local", POD_NETWORK, "dev", "lo")
    # Where this exists, the provider dials its operator by name instead of forwarding a port.
    SERVICE_ACCOUNT.mkdir(parents=True)
    Path("/run/hosts").write_text(f"127.0.0.1 {' '.join(_HOSTS)}\n")
    subprocess.run(["mount", "--bind", "/run/hosts", "/etc/hosts"], check=True)


if __name__ == "__main__":
    try:
        os.execvp("unshare", confined(*sys.argv[1:]))
    except (ReleaseError, ProgramUnavailableError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)
