"""The whole cluster: a real control plane outside the guest, the real node, and the stand-ins."""

import contextlib
import itertools
import tempfile
from pathlib import Path

from tests.node import network, real_node
from tests.node.journal import Journal
from tests.node.real_node import RealNode
from tests.node.release import Release
from tests.node.stand_ins import StandIns
from tests.node.tenant import Tenant
from tests.node.waiting import until
from tests.rig import ControlPlane, objects

_FLAGS = {
    "kube-apiserver": {
        "bind_address": "0.0.0.0",
        "service_cluster_ip_range": network.SERVICES,
        "authorization_mode": "Node,RBAC",
        "disable_admission_plugins": "",
    },
    # Kubernetes' defaults, which set the pace of a pod storm.
    "kube-controller-manager": {"kube_api_qps": 20, "kube_api_burst": 30},
}


class Cluster:
    def __init__(self):
        self._dseqs = itertools.count(1001)
        with contextlib.ExitStack() as stack:

            def own(part):
                return stack.enter_context(contextlib.closing(part))

            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="node-")))
            self.control_plane = own(_control_plane())
            self.api = self.control_plane.api
            self.api.create(objects.nvidia_runtime_class())
            self.journal = own(Journal(self.api))
            self.provider = own(StandIns(self.control_plane, folder)).provider
            self.node = own(RealNode(self.control_plane, folder))
            self.release = Release(self.control_plane, folder)
            self.close = stack.pop_all().close

    def deploy(self, *arguments, **options):
        """A new lease, once the real node is for rent. The arguments are those of `Tenant`."""
        label = objects.model_label(real_node.MODEL)
        until(lambda: label in self.node.read()["metadata"]["labels"])
        return Tenant(self.api, self.journal, next(self._dseqs), *arguments, **options)

    def reboot(self):
        """Reset the real node, and wait until its cards and akash-ext are back."""
        boot_id = self.node.guest.reboot()
        self.node.wait_for_gpus(boot_id)
        self.release.wait_until_working(boot_id)


def _control_plane():
    return ControlPlane(
        controllers="*",
        port=443,
        addresses=[network.API_SERVER],
        nodes=[real_node.NAME],
        flags=_FLAGS,
    )
