"""Tells the cluster's own pods from tenants', where there is no Namespace object to ask."""

import re

from akash_ext.sources.redaction import LEASE_NAMESPACE

AKASH_POD = re.compile(r"akash-(provider|node|\w+-operator)-|operator-(inventory|hostname|ip)-")
_SYSTEM_NAME = re.compile(
    r"akash-|kube-|calico|cilium|coredns|nodelocaldns|etcd-|ingress-nginx|rook-|csi-|metallb"
    r"|cert-manager|local-path|longhorn|nvidia|nvdp|gpu-operator|gpu-feature|node-feature"
    rf"|.*-system$|monitoring$|{AKASH_POD.pattern}"
)
_SYSTEM_IMAGE = re.compile(r"(akash-network|ovrclk)/provider|k8s-device-plugin|registry\.k8s\.io/")
# The provider makes only Deployments and StatefulSets for a lease.
_SYSTEM_CONTROLLERS = ("DaemonSet", "Node", "Job")


def is_system(namespace: str, name: str, controller: str | None = None, image: str = "") -> bool:
    """A tenant chooses its pods' names and images, so a lease's namespace overrules them."""
    if LEASE_NAMESPACE.fullmatch(namespace):
        return False
    is_named = _SYSTEM_NAME.match(namespace) or _SYSTEM_NAME.match(name)
    return bool(is_named or controller in _SYSTEM_CONTROLLERS or _SYSTEM_IMAGE.search(image))
