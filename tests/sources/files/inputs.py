"""One clean input of each kind, and what the tests make more of."""

import json
from pathlib import Path

import yaml

SAMPLES = Path(__file__).parent / "samples"
NOW = "2025-01-15T12:00:00Z"
SECRET = "CANARY-NEVER-PRINT"
ORDER = "akash1" + "q" * 38 + "/77/1/1"

PODS = (SAMPLES / "pods.json").read_text()
PODS_YAML = yaml.safe_dump(json.loads(PODS))
STATUS = (SAMPLES / "status.json").read_text()
INVENTORY = json.dumps(
    {
        "nodes": [
            {
                "name": "node1",
                "resources": {
                    "cpu": {"quantity": {"allocatable": "32", "allocated": "1500m"}},
                    "gpu": {"quantity": {"allocatable": "2", "allocated": "1"}},
                },
            }
        ]
    }
)
XID_79 = "[ 9120.448811] NVRM: Xid (PCI:0000:c1:00): 79, pid=77, GPU has fallen off the bus.\n"
QUIET_LINE = "[    4.100200] usb 1-1: new high-speed USB device number 2 using xhci_hcd\n"
KERNEL_LOG = XID_79 + QUIET_LINE * 3
PROVIDER_LOG = "".join(
    f"I[2025-01-15|11:00:{second:06.3f}] {message:44} module=bidengine-order order={ORDER}\n"
    for second, message in (
        (1, "requesting reservation"),
        (1, "Reservation fulfilled"),
        (13.5, "order closed"),
        (13.5, "unreserve capacity complete"),
    )
)
NVIDIA_SMI = "Unable to determine the device handle for GPU0000:C1:00.0: Unknown Error\n"

EVERY_KIND = {
    "pods": PODS,
    "pods-yaml": PODS_YAML,
    "status": STATUS,
    "inventory": INVENTORY,
    "kernel-log": KERNEL_LOG,
    "provider-log": PROVIDER_LOG,
    "nvidia-smi": NVIDIA_SMI,
}


def listed(*items, kind="List"):
    return json.dumps({"apiVersion": "v1", "items": items, "kind": kind}, indent=4)


def kube(kind, name, labels=None, namespace="", **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


def node(name, **allocatable):
    ready = [{"type": "Ready", "status": "True"}]
    return kube("Node", name, status={"allocatable": allocatable, "conditions": ready})


def pod(name, namespace="lease1", service="web", *, requests=None, **status):
    labels = {"akash.network/manifest-service": service} if service else {}
    spec = {"nodeName": "node1", "containers": [{"resources": {"requests": requests}}]}
    healthy = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return kube("Pod", name, labels, namespace, spec=spec, status=status or healthy)
